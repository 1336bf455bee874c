"""The cells of an array that a mask picks, as in `A[A < 0] *= 2`.

Their number depends on the batch, but they can be computed on and written back through that mask.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlflow_export.tracing.blockers import OtherRows
from mlflow_export.tracing.following.batch_values import BatchValue
from mlflow_export.tracing.following.values import Array, Scalar, blocked, traced_in


@dataclass(eq=False, repr=False)
class Picked(BatchValue):
    mask: Any = None
    values: Any = None
    """An array of the mask's shape; None for the numbers of the rows, which np.where gives."""
    place: int | None = None
    """Which of np.where's results it is."""

    def is_by(self, mask: Array) -> bool:
        ours = self.mask.exprs
        return bool(ours.shape == mask.exprs.shape and (ours == mask.exprs).all())


def picked(mask: Array, values: Array | None, place: int | None = None) -> Picked:
    error = OtherRows("The number of cells that a mask picks", "Use np.where(mask, new, old).")
    return Picked(blocked(error), mask=mask.clone(), values=values, place=place)


def as_mask(key: Any) -> Any:
    """The mask that `key` comes from, if it is all that `np.where(mask)` gave."""
    parts = key if isinstance(key, tuple) else (key,)
    if not parts or not all(isinstance(own, Picked) for own in parts):
        return key
    mask = parts[0].mask
    is_whole = [own.place for own in parts] == list(range(mask.exprs.ndim))
    return mask if is_whole and all(own.is_by(mask) for own in parts) else key


def on_picked(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a rule that treats each value alike serve for picked cells too."""

    @functools.wraps(rule)
    def lifted(first: Any, *operands: Any, **settings: Any) -> Any:
        found = [own for own in operands if isinstance(own, Picked)]
        others = [own for own in operands if not isinstance(own, Picked | Scalar)]
        is_alike = all(own.values is not None and own.is_by(found[0].mask) for own in found)
        if not found or not is_alike or traced_in(others) or any(map(np.ndim, others)):
            return rule(first, *operands, **settings)
        whole = (own.values if isinstance(own, Picked) else own for own in operands)
        return replace(found[0], values=rule(first, *whole, **settings), place=None)

    return lifted
