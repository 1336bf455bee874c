"""The signature's params, whose defaults a graph has built in."""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def as_stored(value: Any) -> Any:
    """A param's value as JSON can hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_stored(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_stored(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return str(value) if isinstance(value, datetime.date | bytes) else value


def require_built_in(built_in: Mapping[str, Any], given: Mapping[str, Any] | None) -> None:
    for name, value in (given or {}).items():
        if name in built_in and as_stored(value) != built_in[name]:
            raise ValueError(
                f"This export has {name}={built_in[name]!r} built in, and cannot answer for "
                f"{name}={value!r}. Log the model with that default in its signature, and export "
                "it again."
            )
