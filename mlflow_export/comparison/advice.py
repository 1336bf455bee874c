"""What a mismatch's message says of its cause, and of a tolerance that would let it pass."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mlflow_export.runtime.batching import join_rows
from mlflow_export.samples.cases import Case

_MOST_ADVISED = 0.03
_MOST_FEATURES = 4096
_LEAST_ROWS = 3


def tolerance_advice(needed: float, decides: bool) -> str:
    """`needed` is the `atol` that would pass; `decides` says that labels hang on the output."""
    if not math.isfinite(needed):
        return "No tolerance would let that pass."
    if decides:
        return "A tolerance that wide would let labels change."
    if needed > _MOST_ADVISED:
        return "That is too much to be rounding."
    return f"These rows would pass with the tolerance check.atol={round_up(needed)}."


def round_up(value: float) -> str:
    """Two digits, never below `value`."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return f"{(math.floor(value / step) + 1) * step:.3g}"


def are_probabilities(rows: np.ndarray) -> bool:
    """Whether each row sums to one, as it stands or as logarithms."""
    if rows.ndim < 2 or rows.shape[-1] < 2:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        shares = rows if (rows >= 0).all() else np.exp(rows)
        return bool(np.allclose(shares.sum(axis=-1), 1, atol=1e-3))


def shared_input(cases: Sequence[Case], wrong: np.ndarray) -> str:
    """A sentence on the input column that sets the `wrong` rows apart, or nothing."""
    shapes = {tuple(array.shape[1:] for array in case.inputs.values()) for case in cases}
    width = sum(array.size for array in cases[0].inputs.values()) // cases[0].rows
    if len(shapes) > 1 or width > _MOST_FEATURES or len(wrong) != sum(c.rows for c in cases):
        return ""
    if not _LEAST_ROWS <= wrong.sum() < len(wrong):
        return ""
    if any(a.shape[:1] != (case.rows,) for case in cases for a in case.inputs.values()):
        return ""
    for name, array in join_rows([case.inputs for case in cases]).items():
        cells = array.reshape(len(array), -1)
        first = cells[wrong.argmax()]
        same = (cells == first) | ((cells != cells) & (first != first))
        for column in np.flatnonzero(same[wrong].all(axis=0) & (same[~wrong].mean(axis=0) < 0.2)):
            where = f"'{name}'" if cells.shape[1] == 1 else f"column {column} of '{name}'"
            return f"All of these rows have {_unrevealing(first[column])} in {where}. "
    return ""


def _unrevealing(value: np.generic) -> str:
    """The value may be from a private sample, so only the special ones are named."""
    if value != value or value.item() == "":
        return "a missing value"
    return {0: "zero", math.inf: "infinity", -math.inf: "infinity"}.get(value.item(), "one value")
