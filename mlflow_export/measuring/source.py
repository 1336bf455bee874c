"""Times the source, through its own framework."""

from __future__ import annotations

from mlflow_export.measuring.timing import Timing, measure
from mlflow_export.sources import normalized, step
from mlflow_export.sources.given_rows import bind_inputs
from mlflow_export.sources.jobs import SourceJob
from mlflow_export.sources.recorder import Recorder


def time_source(job: SourceJob) -> Timing:
    """It runs on the rows that an export of it has first in its golden data."""
    adapter = step.load(job)
    given = bind_inputs(adapter, job, normalized.find_metadata(adapter, job))
    recorder = Recorder(adapter, given.samples, given.example)
    recorder.record(())
    cases = recorder.golden(from_samples=False) or recorder.cases
    case = next((case for case in cases if case.rows > 1), cases[0])
    return measure(recorder.call, case.inputs, recorder.batched)
