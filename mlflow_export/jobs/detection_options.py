from __future__ import annotations

from pydantic import Field

from mlflow_export.records.options import Scope


class DetectionOptions(Scope):
    """Which boxes `embed=postprocess` keeps. What is not set is as in the framework's `predict`."""

    score: float | None = Field(default=None, ge=0, lt=1)
    """A box's score must be above this."""
    overlap: float | None = Field(default=None, gt=0, le=1)
    """A box goes if its IoU with a better one of its class is above this. 1 suppresses none."""
    most: int | None = Field(default=None, ge=1, le=10_000)
