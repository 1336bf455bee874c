"""The golden data that needs no NumPy: its files, and how JSON holds a tensor's values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mlflow_export.records.manifest import Calling

ROWS_FILE = "golden/rows.json"
REQUEST_FILE = "golden/request.json"
RESPONSE_FILE = "golden/response.json"
MOST_VALUES = 200_000
"""In one file. An RGB image of 224 by 224 pixels fits."""

_MOST_EXACT = 2**53 - 1


def holds_prepared_items(calling: Calling) -> bool:
    """The pyfunc takes texts or image files, and golden rows are their tokens or pixels."""
    return "light" in calling.settings


def json_values(array: np.ndarray) -> list[Any]:
    """The values in row-major order. A number that a JSON parser would lose is a string."""
    flat = array.ravel()
    if flat.dtype.kind == "f":
        return [n if math.isfinite(n) else _spelled(n) for n in with_few_digits(flat).tolist()]
    if flat.dtype.kind in "iu":
        return [n if abs(n) <= _MOST_EXACT else str(n) for n in flat.tolist()]
    return list(flat.tolist())


def with_few_digits(array: np.ndarray) -> np.ndarray:
    """As float64: a float32 as the shortest decimal that gives it back, and other types exactly."""
    exact = array.astype(np.float64)
    if array.dtype != np.float32:
        return exact
    short = array.astype(str).astype(np.float64)
    return np.where(short.astype(np.float32) == array, short, exact)


def _spelled(number: float) -> str:
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
