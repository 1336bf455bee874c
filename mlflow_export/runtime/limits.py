"""Raises for inputs that an export cannot answer, or that its source would not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .runner import Tensors

Limit = Mapping[str, Any]


def outside(limit: Limit, array: np.ndarray) -> np.ndarray:
    """Where `array`, or the part of it that `limit` is about, breaks it."""
    if (axis := limit["axis"]) is not None:
        array = np.full(len(array) if axis else max(len(array), 1), _size(limit, array.shape))
    elif limit["columns"] is not None:
        array = array[..., list(limit["columns"])]
    found = np.zeros(array.shape, bool)
    with np.errstate(over="ignore"):
        if limit["low"] is not None:
            found |= array < limit["low"]
        if limit["high"] is not None:
            found |= array > limit["high"]
    if limit["values"] is not None:
        found |= ~np.isin(array, limit["values"]) & (array == array)
    for value in limit["excluded"]:
        found |= array == value
    if not limit["nan"]:
        found |= np.isnan(array)
    if not limit["infinity"]:
        found |= np.isinf(array)
    return found


def _size(limit: Limit, shape: Sequence[int]) -> float:
    size: int = shape[limit["axis"]]
    if period := limit.get("period"):
        return size % int(period)
    if (other := limit.get("times_axis")) is not None:
        return size * int(shape[other])
    return size if (other := limit.get("over_axis")) is None else size / max(shape[other], 1)


def require_within(limits: Sequence[Limit], tensors: Tensors) -> None:
    for limit in limits:
        if limit["input"] in tensors and (found := outside(limit, tensors[limit["input"]])).any():
            row = f" in row {np.argwhere(found)[0][0]}" if found.ndim else ""
            raise ValueError(f"Input '{limit['input']}' cannot be answered{row}. {limit['reason']}")
