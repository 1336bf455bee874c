"""Times a model in a worker that runs nothing else."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from mlflow_export.comparison.golden import read_golden
from mlflow_export.errors import ExportError
from mlflow_export.jobs.bench import TimeExportJob, Timing
from mlflow_export.records.manifest import Manifest
from mlflow_export.runtime.batching import count_rows, take_rows
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import Session
from mlflow_export.targets.runners import open_runners

_WARM_UP_CALLS = 3
_MIN_CALLS, _MAX_CALLS = 20, 2000
_SECONDS = 1.0
_MAX_BATCH = 256
_VALUES_A_BATCH = 1 << 20


def time_export(job: TimeExportJob) -> Timing:
    manifest = Manifest.read(job.folder)
    runner = open_runners(job.folder, manifest)[-1]
    if runner.executed_on != "host":
        machine = manifest.details["machine"]
        raise ExportError(f"Only Linux on {machine} can time it: run `bench` there.")
    inputs = read_golden(job.folder).inputs
    return measure(Session(runner, manifest.model_dump()).run, inputs, manifest.calling.batched)


def measure(call: Callable[[Tensors], object], inputs: Tensors, batched: bool) -> Timing:
    """Latency is that of one row; throughput is that of a batch of up to 256."""
    one = many = inputs
    if batched:
        one = take_rows(inputs, slice(1))
        values = sum(array.size for array in one.values())
        batch = max(1, min(_MAX_BATCH, _VALUES_A_BATCH // values))
        many = take_rows(inputs, np.arange(batch) % count_rows(inputs))
    median, p95 = np.percentile(_times(call, one, _MIN_CALLS), [50, 95])
    return Timing(
        latency_median_ms=1000 * median,
        latency_p95_ms=1000 * p95,
        throughput_rows_per_s=count_rows(many) / np.median(_times(call, many, _WARM_UP_CALLS)),
    )


def _times(call: Callable[[Tensors], object], inputs: Tensors, at_least: int) -> list[float]:
    for _ in range(_WARM_UP_CALLS):
        call(inputs)
    times: list[float] = []
    deadline = time.perf_counter() + _SECONDS
    while len(times) < at_least or (len(times) < _MAX_CALLS and time.perf_counter() < deadline):
        started = time.perf_counter()
        call(inputs)
        times.append(time.perf_counter() - started)
    return times
