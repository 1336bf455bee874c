"""Figures as people read them. A figure that was not taken is a dash."""

from __future__ import annotations

from mlflow_export.records.manifest import LibrarySize


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def milliseconds(value: float | None) -> str:
    return "-" if value is None else f"{number(value)} ms"


def size(count: float | None) -> str:
    if count is None:
        return "-"
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{number(count / factor)} {unit}"
    return f"{count:.0f} B"


def points(share: float) -> str:
    """A difference between two accuracies, in percentage points."""
    return f"{100 * share:z.2f}"


def library(own: LibrarySize) -> str:
    grown = f" ({own.growth:.1f}x by Winograd)" if own.growth else ""
    return f"{own.abi} {size(own.size_bytes)}{grown}"
