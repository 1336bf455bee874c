from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from mlflow_export.cli.shared import json_option, print_json

if TYPE_CHECKING:
    from mlflow_export.tools.prune import PruneItem

_PAST = {"delete": "deleted", "close": "closed"}


@click.command("prune")
@click.argument("pattern", required=False)
@click.option(
    "--older-than",
    default="30",
    metavar="DAYS",
    help="Only exports that were superseded over this many days ago; 30 by default.",
)
@click.option("--yes", is_flag=True, help="Delete and close. Without it, nothing is written.")
@json_option
def command(pattern: str | None, older_than: str, yes: bool, as_json: bool) -> None:
    """List, and with --yes delete, superseded exports that nothing points to.

    It also closes the runs and uploads of calls that were killed. PATTERN, such as 'fraud-*',
    limits it to the exports of the registered models that match.
    """
    from mlflow_export.report import terminal
    from mlflow_export.tools.prune import PruneResult, Survey

    items = []
    try:
        survey = Survey(pattern, _number(older_than))
        for warning in survey.warnings:
            terminal.say(f"warning: {warning}", "yellow")
        with contextlib.redirect_stdout(sys.stderr):
            for item in survey.items(yes):
                items.append(item)
                if item.done or item.error:
                    terminal.say(item.error or f"{_PAST[item.action]} {item.uri}")
    except KeyboardInterrupt:
        state = (
            "What is listed above is done, and perhaps one more" if yes else "Nothing is changed"
        )
        terminal.say(f"error: interrupted. {state}; repeat the call to go on.")
        sys.exit(130)
    result = PruneResult(items=tuple(items), warnings=survey.warnings)
    if as_json:
        print_json(result.to_dict())
    else:
        _print_table(items)
    terminal.say(_summary(items, yes))
    sys.exit(0 if result.ok else 1)


def _number(text: str) -> float:
    from mlflow_export.errors import UsageError

    try:
        return float(text)
    except ValueError:
        raise UsageError(
            f"Cannot use '{text}' for --older-than. Write a number of days, such as 30."
        ) from None


def _print_table(items: Sequence[PruneItem]) -> None:
    """Of what is kept, only that which may go later."""
    from mlflow_export.report import terminal, units

    rows = [
        (
            "failed" if item.error else _PAST[item.action] if item.done else item.action,
            item.kind,
            item.uri,
            item.source or "-",
            item.label or "-",
            units.size(item.size_bytes),
            item.reason,
        )
        for item in items
        if item.action != "keep" or item.superseded_at or item.kind != "export"
    ]
    if rows:
        terminal.print_table(("action", "kind", "URI", "source", "label", "size", "why"), rows)


def _summary(items: Sequence[PruneItem], yes: bool) -> str:
    from mlflow_export.report import units

    due = [item for item in items if item.action != "keep" and not item.error]
    deleted = [item for item in due if item.action == "delete"]
    kept = sum(item.kind == "export" for item in items) - len(deleted)
    size = sum(item.size_bytes or 0 for item in deleted)
    lines = [
        f"Exports {'deleted' if yes else 'to delete'}: {len(deleted)}"
        + (f" ({units.size(size)})" if size else "")
        + f"; kept: {kept}. Runs and uploads {'closed' if yes else 'to close'}: "
        + f"{len(due) - len(deleted)}."
    ]
    if deleted:
        lines.append("MLflow keeps a deleted model's files until `mlflow gc` is run on its store.")
    if due and not yes:
        lines.append("Nothing was changed. Add --yes to do it.")
    return "\n".join(lines)
