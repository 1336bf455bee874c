"""Finds a source's inputs and outputs by running it, as an export does."""

from __future__ import annotations

from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs.inspect import InspectJob, Interface
from mlflow_export.sources.contract import Adapter
from mlflow_export.workers.inspect.golden import filled, write_golden
from mlflow_export.workers.record import step
from mlflow_export.workers.record.given_rows import bind_inputs
from mlflow_export.workers.record.metadata import (
    find_metadata,
)
from mlflow_export.workers.record.recorder import Recorder


def run(job: InspectJob) -> Interface:
    adapter = step.load(job)
    try:
        return _by_running(adapter, job)
    except UnsupportedError:
        # A TFLite file says what it takes and gives, even if it has operators that LiteRT lacks.
        if job.fill is not None or (written := adapter.written_interface()) is None:
            raise
        inputs, outputs = written
        return Interface(inputs=inputs, outputs=outputs)


def _by_running(adapter: Adapter, job: InspectJob) -> Interface:
    given = bind_inputs(adapter, job, find_metadata(adapter, job), job.fill is not None)
    recorder = Recorder(adapter, given.samples, given.example)
    seeded = recorder.record(())
    if job.fill is not None:
        write_golden(job.output, given.samples or filled(seeded, job.fill), recorder.call)
    quantization = adapter.output_quantization()
    outputs = step.describe_outputs(recorder.cases, adapter.inputs, recorder.batched)
    return Interface(
        inputs=adapter.inputs,
        outputs=tuple(
            spec.model_copy(update={"quantization": quantization.get(spec.name)})
            for spec in outputs
        ),
    )
