"""What a model costs, for comparing a source with its frozen form."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from pathlib import Path

from mlflow_export.records.manifest import Record

# In the SavedModel that a source hands to a target: its figures, and the rows it was timed on.
SOURCE_FIGURES = "assets.extra/source.json"
TIMED_ROWS = "assets.extra/rows.npz"


class Footprint(Record):
    nodes: int
    size_bytes: int
    load_ms: float
    latency_ms: float


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def median_ms(call: Callable[[], object], seconds: float = 0.25) -> float:
    """Time at least three calls, after one in which TensorFlow prepares the graph."""
    call()
    times: list[float] = []
    while len(times) < 3 or (sum(times) < seconds and len(times) < 50):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
