"""What the calling process and the workers of `bench` exchange."""

from __future__ import annotations

from pathlib import Path

from mlflow_export.records.manifest import Record


class Timing(Record):
    latency_median_ms: float
    latency_p95_ms: float
    throughput_rows_per_s: float


class TimeExportJob(Record):
    folder: Path
