"""Columns of types that no graph has: dates travel as int64, and nullable types as floats."""

from __future__ import annotations

import datetime
import re
from typing import Any

import numpy as np

from .blanks import is_missing
from .dates import NOT_A_TIME, PER_SECOND

_SAFE = 2**53 - 1  # 2^53 may be what pandas has already made of the number after it
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?")


def as_ticks(values: Any, unit: str) -> np.ndarray:
    """Dates as int64. Raises for a time zone, a number, and text that is not ISO 8601."""
    array = np.asarray(values)
    if array.dtype.kind == "M":
        ticks = array.astype(f"datetime64[{unit}]")
        if np.array_equal(ticks.astype(array.dtype), array, equal_nan=True):
            return ticks.view(np.int64)
    items = array.flat if array.dtype.kind in "mM" else array.ravel().tolist()
    return np.array([ticks_of(item, unit) for item in items], np.int64).reshape(array.shape)


def ticks_of(item: Any, unit: str) -> int:
    import pandas as pd  # not at the top: a session alone needs none, and it is slow to import

    if is_missing(item) or (isinstance(item, str) and item in ("", "NaT")):
        return NOT_A_TIME
    if not isinstance(item, str | datetime.date | np.datetime64):
        raise ValueError(f"{item!r} is not a date")
    if isinstance(item, str) and not _ISO.fullmatch(item):
        raise ValueError(f"{item!r} is not a date in the form 2024-12-31 or 2024-12-31T23:59:59")
    moment = pd.Timestamp(str(item) if isinstance(item, str) else item)
    if moment.tzinfo is not None:
        raise ValueError(f"{item} has a time zone, and the model takes dates without one")
    own = np.datetime_data(moment.asm8.dtype)[0]
    ticks, rest = divmod(int(moment.asm8.view(np.int64)) * PER_SECOND[unit], PER_SECOND[own])
    if rest or abs(ticks) >= -NOT_A_TIME:
        raise ValueError(f"{item} does not fit datetime64[{unit}]")
    return ticks


def whole_range(nullable: str | None) -> tuple[int, int] | None:
    """The lowest and highest value of a nullable type of whole numbers; None for other types."""
    if nullable is None or nullable.startswith("Float"):
        return None
    if nullable == "boolean":
        return 0, 1
    limits = np.iinfo(nullable.lower())
    return max(int(limits.min), -_SAFE), min(int(limits.max), _SAFE)


def require_held(array: np.ndarray, nullable: str | None) -> None:
    """Raise unless each float is NaN, or stands for exactly one value of the type."""
    if (ends := whole_range(nullable)) is None:
        return
    wrong = ~np.isnan(array) & (np.clip(array.round(), *ends) != array)
    if wrong.any():
        raise ValueError(
            f"{array[wrong][0]:.17g} is not a whole number from {ends[0]} to {ends[1]}"
        )
