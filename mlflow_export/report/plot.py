"""The geometry of the plot of error against tolerance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlflow_export.records.manifest import OutputCheck

LEFT, RIGHT, TOP, BOTTOM = 64, 540, 12, 152
_LOWEST, _HIGHEST = -6, 6  # powers of ten; values beyond them are drawn at the edge
_MAX_LINES = 6


@dataclass(frozen=True)
class Plot:
    """Each row's error over the error allowed, worst row first, on a logarithmic scale."""

    lines: tuple[tuple[str, str], ...]
    """An output's name, and the points of its line."""
    ticks: tuple[tuple[str, float], ...]
    limit: float
    """Where the tolerance lies."""


def plot(outputs: Sequence[OutputCheck]) -> Plot | None:
    drawn = sorted((o for o in outputs if o.row_errors), key=lambda o: -o.row_errors[0])
    if not drawn:
        return None
    top = max(1, math.ceil(_power(drawn[0].row_errors[0])))

    def height(power: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (power - _LOWEST) / (top - _LOWEST), 1)

    def points(errors: Sequence[float]) -> str:
        errors = errors if len(errors) > 1 else [errors[0]] * 2
        step = (RIGHT - LEFT) / (len(errors) - 1)
        return " ".join(f"{LEFT + i * step:.1f},{height(_power(e))}" for i, e in enumerate(errors))

    ticks = [(f"1e{power}" if power else "1", height(power)) for power in range(-4, top + 1, 2)]
    return Plot(
        lines=tuple((output.name, points(output.row_errors)) for output in drawn[:_MAX_LINES]),
        ticks=((f"≤1e{_LOWEST}", height(_LOWEST)), *ticks),
        limit=height(0),
    )


def _power(error: float) -> float:
    return min(_HIGHEST, max(_LOWEST, math.log10(error))) if error > 0 else _LOWEST
