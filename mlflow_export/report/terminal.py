"""Progress on standard error, and results as a table on standard output."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mlflow_export.records.results import Export
from mlflow_export.redaction import redact
from mlflow_export.report import units

_STYLES = {"verified": "green", "reused": "green", "mismatch": "red", "failed": "red"}
_STYLES["unsupported"] = "yellow"


def plain(text: str, style: str = "") -> Text:
    """Names come from users, so neither markup nor control characters in them take effect."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", redact(text)), style=style)


def say(text: str, style: str = "") -> None:
    """Print a diagnostic, unwrapped, so that commands in it can be copied."""
    Console(stderr=True).print(plain(text, style), soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print at the table's own width, so that no URI is cut."""
    table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(plain(cell, _STYLES.get(cell, "")) for cell in row))
    Console(width=10_000).print(table)


class StageLines:
    """Prints a line whenever a target reaches a new stage."""

    def __init__(self) -> None:
        self._started = time.monotonic()

    def __call__(self, label: str, stage: str) -> None:
        say(f"[{time.monotonic() - self._started:5.1f} s] {label}: {stage}", _STYLES.get(stage, ""))


def print_exports(exports: Sequence[Export], with_revision: bool = False) -> None:
    headings = ["export", "status", "checked on", "rows", "max error", "model"]
    rows = [list(_cells(export)) for export in exports]
    optional = {
        "accuracy": [_accuracy(export) for export in exports],
        "library size": [", ".join(map(units.library, export.libraries)) for export in exports],
        "registered as": [export.registered_as or "" for export in exports],
    }
    optional = {heading: cells for heading, cells in optional.items() if any(cells)}
    if with_revision:
        optional["check revision"] = [str(e.check.revision) if e.check else "" for e in exports]
    for heading, cells in optional.items():
        headings.insert(-1, heading)
        for row, cell in zip(rows, cells, strict=True):
            row.insert(-1, cell or "-")
    print_table(headings, rows)


def print_diagnostics(exports: Sequence[Export]) -> None:
    for warning in dict.fromkeys(text for export in exports for text in export.warnings):
        say(f"warning: {warning}", "yellow")
    for export in exports:
        for note in export.notes:
            say(f"{export.label}: {note}")
        if export.error:
            say(export.error)


def _accuracy(export: Export) -> str:
    accuracy = export.check.accuracy if export.check else None
    return f"{accuracy.export:.1%} (source {accuracy.source:.1%})" if accuracy else ""


def _cells(export: Export) -> tuple[str, ...]:
    check = export.check
    error = None if check is None else check.max_abs_error
    return (
        export.label,
        export.status,
        "-" if check is None else check.executed_on,
        "-" if check is None else str(check.rows),
        "-" if error is None else f"{error:.1e}",
        (export.model_uri or "-") + (" (reused)" if export.reused else ""),
    )
