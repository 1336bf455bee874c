"""Rows: counting them, slicing them, and feeding any number to a model with a fixed batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .runner import Tensors


def count_rows(tensors: Tensors) -> int:
    first = next(iter(tensors.values()))
    return len(first) if first.ndim else 1


def take_rows(tensors: Tensors, rows: slice | np.ndarray) -> Tensors:
    return {name: array[rows] for name, array in tensors.items()}


def join_rows(parts: Sequence[Tensors]) -> Tensors:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def run_in_batches(run: Callable[[Tensors], Tensors], inputs: Tensors, batch: int) -> Tensors:
    """Call `run` on exactly `batch` rows at a time.

    The last call is padded with copies of the last row, which is valid input where zeros may
    not be.
    """
    rows = count_rows(inputs)
    if rows == batch:
        return run(inputs)
    parts = [
        run(take_rows(inputs, np.minimum(np.arange(start, start + batch), rows - 1)))
        for start in range(0, rows, batch)
    ]
    return take_rows(join_rows(parts), slice(rows))
