"""An image with a detector's boxes on it, as the report draws it."""

from __future__ import annotations

from mlflow_export.records.manifest import Record


class Box(Record):
    corners: tuple[float, float, float, float]
    name: str
    score: float


class Picture(Record):
    jpeg: str
    """In base64. It may be smaller than the image."""
    height: int
    width: int
    source: tuple[Box, ...]
    export: tuple[Box, ...]
    """The best of each."""
