"""Moments and durations."""

from __future__ import annotations

from mlflow_export.tracing.following.values import Cell
from mlflow_export.tracing.symbols.emit import Place
from mlflow_export.tracing.symbols.expressions import INT, make


def date_at(place: Place, unit: str) -> Cell:
    """The cell of an input that counts `unit` since 1970."""
    count = make("input", INT, data=place)
    steps = (
        {"op": "date", "part": part, "unit": unit}
        for part in ("days", "second", "nanosecond", "status")
    )
    *parts, status = (make("recipe", INT, count, data=(step,)) for step in steps)
    expr = make("time", f"datetime64[{unit}]", *parts, status.equals(1))
    return Cell(expr, expr.dtype)
