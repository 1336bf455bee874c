"""Prints Markdown tables, a row at a time."""

from __future__ import annotations

from collections.abc import Sequence


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(columns: Sequence[str]) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
