"""What the calling process and the diagnosing worker exchange."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.records.manifest import Record
from mlflow_export.runtime.runner import Tensors


class DiagnosisJob(Record):
    target: str
    conversion: ConvertJob
    """The job that made the export, whose folder holds the files that failed."""
    row: str | None
    """The worst row, such as `samples[12]`."""


class Diagnosis(Record):
    finding: str


Agrees = Callable[[str, np.ndarray], bool]
Probe = Callable[[ConvertJob, Tensors, Tensors, Agrees], str | None]
"""Given the ONNX graph's inner values in order, and the inputs that gave them: the name of the
first value for which what the target computes does not agree."""
