"""Times the source, through its own framework."""

from __future__ import annotations

from mlflow_export.jobs.bench import Timing
from mlflow_export.jobs.record import SourceJob
from mlflow_export.workers.bench.timing import measure
from mlflow_export.workers.record import step
from mlflow_export.workers.record.given_rows import bind_inputs
from mlflow_export.workers.record.metadata import (
    find_metadata,
)
from mlflow_export.workers.record.recorder import Recorder


def time_source(job: SourceJob) -> Timing:
    """It runs on the rows that an export of it has first in its golden data."""
    adapter = step.load(job)
    given = bind_inputs(adapter, job, find_metadata(adapter, job))
    recorder = Recorder(adapter, given.samples, given.example)
    recorder.record(())
    cases = recorder.golden(from_samples=False) or recorder.cases
    case = next((case for case in cases if case.rows > 1), cases[0])
    return measure(recorder.call, case.inputs, recorder.batched)
