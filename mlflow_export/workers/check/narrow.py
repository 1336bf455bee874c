"""Rows that the source rejects for digits that a float32 runtime never gets to see."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mlflow_export.comparison.edges import Trial
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case


def without_unseen_rejections(
    trials: Sequence[Trial], onnx: Path, ordinary: Case, batched: bool
) -> list[Trial]:
    """Leave out aimed rows such as 2.0000000001 for a column that must be whole.

    The float64 graph must reject the row, as the source does, and answer its float32 neighbour.
    """

    def is_suspect(trial: Trial) -> bool:
        return (trial.state, trial.case.origin, trial.case.outputs) == ("differing", "boundary", {})

    if not any(map(is_suspect, trials)):
        return list(trials)
    from mlflow_export.graphs.onnx.inner_values import graph_as_source  # slow to import

    graph = graph_as_source(onnx, ordinary, batched)

    def answers(inputs: Tensors) -> bool:
        with contextlib.suppress(Exception):
            return bool(graph(inputs))
        return False

    def is_unseen(inputs: Tensors) -> bool:
        sides = ({n: _beside(a, side) for n, a in inputs.items()} for side in (-np.inf, np.inf))
        return not answers(inputs) and any(map(answers, sides))

    return [
        replace(t, state="left_out") if is_suspect(t) and is_unseen(t.case.inputs) else t
        for t in trials
    ]


def _beside(array: np.ndarray, side: float) -> np.ndarray:
    """The nearest float32 towards `side`. A value that float32 holds stays."""
    if array.dtype != np.float64:
        return array
    with np.errstate(over="ignore"):
        near = array.astype(np.float32)
    is_short = near < array if side > 0 else near > array
    return np.where(is_short, np.nextafter(near, np.float32(side)), near).astype(np.float64)
