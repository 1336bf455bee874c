"""Raises for the rows that one of the graph's guards refuses."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .recipes import Unanswerable
from .runner import GUARD_OUTPUT as GUARD_OUTPUT

Guard = Mapping[str, Any]


class Rejected(ValueError):
    """The source raises for such a row."""


def node_name(number: int, reason: str) -> str:
    """Of the node at which ONNX Runtime fails."""
    return f"guard {number}: {reason}"


def require_passed(guards: Sequence[Guard], numbers: np.ndarray) -> None:
    if len(rows := np.flatnonzero(numbers)):
        raise _error(guards[int(numbers.flat[rows[0]]) - 1], f"Row {rows[0]}")


def explained(guards: Sequence[Guard], error: Exception) -> ValueError | None:
    """The guard's own error, if `error` is ONNX Runtime's for a guard's node."""
    found = re.search(r"Name:'guard (\d+): ", str(error))
    return _error(guards[int(found[1]) - 1], "A row") if found and guards else None


def _error(guard: Guard, row: str) -> ValueError:
    kind = Unanswerable if guard["is_limit"] else Rejected
    return kind(f"{row} cannot be answered. {guard['reason']}")
