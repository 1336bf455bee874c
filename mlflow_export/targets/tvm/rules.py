"""A limit on an input's values as ranges of the integers that front.c makes of those values."""

from __future__ import annotations

import math

import numpy as np

from mlflow_export.records.manifest import Limit

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_NAN = _LOWEST


def allowed_ranges(limit: Limit, dtype: str) -> list[tuple[int, int]]:
    """What `runtime.limits.outside` lets through. The ranges rise, and include both ends."""
    is_float = np.dtype(dtype).kind == "f"
    low, high = _LOWEST, _HIGHEST
    if is_float:
        high = _key(math.inf) - (not limit.infinity)
        low = -high

    def keys(value: float, like: str = dtype) -> tuple[int, int]:
        """Of the nearest values at or above, and at or below. NumPy rounds to `like` first."""
        if not is_float:
            value = max(_LOWEST - 1, min(value, _HIGHEST + 1))
            return math.ceil(value), math.floor(value)
        with np.errstate(over="ignore"):
            key = _key(float(np.dtype(like).type(value)))
        return key, key

    low = low if limit.low is None else max(low, keys(limit.low)[0])
    high = high if limit.high is None else min(high, keys(limit.high)[1])
    ranges = [(low, high)]
    if limit.values is not None:
        listed = sorted({keys(v, "float64") for v in limit.values if not isinstance(v, str)})
        ranges = [(max(first, low), min(last, high)) for first, last in listed]
    for above, below in map(keys, limit.excluded):
        ranges = [
            own
            for first, last in ranges
            for own in ((first, min(last, above - 1)), (max(first, below + 1), last))
            if own[0] <= own[1]
        ]
    nan = [(_NAN, _NAN)] if is_float and limit.nan else []
    return nan + [(first, last) for first, last in ranges if first <= last]


def _key(value: float) -> int:
    size = int(np.float64(abs(value)).view(np.int64))
    return -size if value < 0 else size
