"""What the calling process and an inspecting worker exchange."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from mlflow_export.jobs.record import SourceJob
from mlflow_export.records.manifest import Record, TensorSpec

Fill = Literal["seeded", "ones"]
GOLDEN_FILES = ("inputs.npz", "outputs.npz")


class InspectJob(SourceJob):
    """With `fill`, the worker writes `GOLDEN_FILES` to `output`: from the samples, if any."""

    fill: Fill | None = None


class ExportJob(Record):
    folder: Path
    samples: Path | None
    fill: Fill
    output: Path


class Interface(Record):
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
