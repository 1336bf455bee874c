"""A rough latency, cheap enough to take during every export. `bench` measures properly."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case


def rough_latency_ms(call: Callable[[Tensors], object], cases: Sequence[Case]) -> float:
    """The median time of up to five calls on the case with the fewest rows."""
    smallest = min(cases, key=lambda case: case.rows)
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.1:
        started = time.perf_counter()
        call(smallest.inputs)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)
