"""What the calling process and the diagnosing worker exchange."""

from __future__ import annotations

from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.records.manifest import Record


class DiagnosisJob(Record):
    target: str
    conversion: ConvertJob
    """The job that made the export, whose folder holds the files that failed."""
    row: str | None
    """The worst row, such as `samples[12]`."""


class Diagnosis(Record):
    finding: str
