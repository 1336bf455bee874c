"""Pulls apart the values of a table that float32 cannot tell from each other, for trees to split.

`sin(2 * pi * month / 12)` has 0.5 in two spellings a last bit apart, and LightGBM splits between
them. So the trees get a value in which each of the table's has a stretch of its own.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mlflow_export.tracing.symbols.expressions import FLOAT, Expr, where
from mlflow_export.tracing.symbols.numbers import count_below

_MOST_VALUES = 2000


def stretched(expr: Expr) -> tuple[Expr, Callable[[np.ndarray], np.ndarray]] | None:
    """For a table, or a choice of one: such a value, and the rising function that gives `expr`."""
    table = expr.args[1] if expr.op == "Where" else expr
    if table.op != "lookup" or table.dtype != FLOAT or len(table.data) > _MOST_VALUES:
        return None
    values = np.unique(table.data[np.isfinite(table.data)])
    width = 1e-5 * np.abs(values).max(initial=0)
    if len(values) < 2 or np.diff(values).min() > width / 10:
        return None
    starts = values + width * np.arange(len(values))

    def restored(own: np.ndarray) -> np.ndarray:
        passed = np.searchsorted(starts, own, "right")
        low, high = np.append(-np.inf, values)[passed], np.append(values, np.inf)[passed]
        return np.where(np.isnan(own), own, np.clip(own - width * passed, low, high))

    wide = table.args[0].look_up(table.data + width * (np.searchsorted(values, table.data) + 0.5))
    if expr is table:
        return wide, restored
    other = expr.args[2]
    below, at = (count_below(other, values, inclusive) for inclusive in (False, True))
    return where(expr.args[0], wide, other + (below + at).cast(FLOAT) * (width / 2)), restored
