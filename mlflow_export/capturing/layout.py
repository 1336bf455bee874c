"""What the script's process leaves for the caller."""

from __future__ import annotations

from pathlib import Path

from mlflow_export.records.manifest import Record

ARRAYS_FILE = "arrays.h5"
ARRAYS_MARK = "mlflow_export_variables"
"""A root attribute with the number of keys. A later call replaces the file only if it matches."""


class SavedModel(Record):
    name: str
    folder: Path | None = None
    """An MLflow model; or None, and `error` says why."""
    error: str | None = None
    flavor: str = ""
    has_input: bool = False
    predicts: bool = True
    """False for a transformer."""
    samples: Path | None = None
    warnings: tuple[str, ...] = ()


class Collected(Record):
    models: list[SavedModel] = []
    arrays: list[str] = []
    metrics: dict[str, str] = {}
    """As text, because JSON has no NaN."""
    skipped: dict[str, str] = {}
    warnings: list[str] = []
