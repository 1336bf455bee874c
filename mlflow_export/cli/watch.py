from __future__ import annotations

import contextlib
import math
import sys
import time
from typing import TYPE_CHECKING

import click

from mlflow_export.cli.shared import print_json

if TYPE_CHECKING:
    import socket

    from mlflow_export.hooks.reconciler import Reconciler
    from mlflow_export.hooks.rules import RulesFile
    from mlflow_export.records.results import Export, ExportResult


@click.command("watch")
@click.option("--rules", "path", required=True, metavar="FILE", help="The rules, in YAML.")
@click.option("--once", is_flag=True, help="Sweep once, wait for the exports, and exit.")
@click.option("--dry-run", is_flag=True, help="Show what would be exported, and why.")
@click.option(
    "--recheck",
    is_flag=True,
    help="Also recheck the exports that passed an earlier revision of the check.",
)
@click.option(
    "--listen",
    metavar="[HOST:]PORT",
    help="Take webhooks at /webhook and answer /health. HOST is 127.0.0.1 unless given.",
)
@click.option(
    "--interval",
    type=click.FloatRange(0, 86400, min_open=True),
    default=15,
    metavar="SECONDS",
    help="The pause between sweeps; 15 by default.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Models to export at once. The default is 1, or the Ray cluster's CPUs.",
)
@click.option("--ray", metavar="ADDRESS", help="Export on this Ray cluster.")
@click.option("--json", "as_json", is_flag=True, help="Write the log and the result as JSON.")
def command(
    path: str,
    once: bool,
    dry_run: bool,
    recheck: bool,
    listen: str | None,
    interval: float,
    jobs: int | None,
    ray: str | None,
    as_json: bool,
) -> None:
    """Export each registered version that a rule applies to, and link the exports on it.

    Exporting a model runs its code: whoever can write to a name that the rules match can run
    code as this process's user. --listen needs the secret MLFLOW_EXPORT_WEBHOOK_SECRET.
    """
    if listen is not None and (once or dry_run):
        raise click.UsageError("--listen is for a watcher that stays; drop --once and --dry-run.")
    if math.isnan(interval):
        raise click.UsageError("--interval takes a number of seconds.")
    door = None if listen is None else _open_door(listen)

    from mlflow_export.hooks.rules import RulesFile

    rules = RulesFile(path)

    # After the call is known to be right: these take seconds.
    from mlflow_export.hooks.api import open_reconciler
    from mlflow_export.hooks.logs import log_to_stderr

    log_to_stderr(as_json)
    if dry_run:
        return _preview(rules, recheck, as_json)
    # Ray prints a node's death from a thread of its own, for as long as it is connected.
    with (
        contextlib.redirect_stdout(sys.stderr),
        open_reconciler(rules, jobs, ray, recheck) as reconciler,
    ):
        if not once:
            return _stay(reconciler, interval, door)
        results = reconciler.run_once()
    _report(results, as_json)


def _open_door(address: str) -> tuple[socket.socket, str]:
    from mlflow_export.hooks.receiver import bind
    from mlflow_export.hooks.signing import required_secret

    secret = required_secret()
    return bind(address), secret


def _preview(rules: RulesFile, recheck: bool, as_json: bool) -> None:
    from mlflow_export.hooks.preview import preview
    from mlflow_export.report.terminal import print_table

    steps = preview(rules.rules, recheck)
    if as_json:
        print_json([step.model_dump(exclude_none=True) for step in steps])
    else:
        rows = ((s.model, s.label, s.action, f"line {s.rule_line}", s.why) for s in steps)
        print_table(("version", "export", "action", "rule", "why"), rows)


def _report(results: list[ExportResult], as_json: bool) -> None:
    from mlflow_export.report.terminal import print_table

    if as_json:
        print_json([result.to_dict() for result in results])
    else:
        exports = [(result.source.uri, export) for result in results for export in result.exports]
        rows = [
            (uri, export.label, export.status, _model_or_reason(export))
            for uri, export in exports
            if not (export.ok and export.reused)
        ]
        if rows:
            print_table(("version", "export", "status", "model or reason"), rows)
        verified = sum(export.ok for _, export in exports)
        click.echo(f"{verified} of {len(exports)} exports are verified.")
    sys.exit(0 if all(result.ok for result in results) else 1)


def _model_or_reason(export: Export) -> str:
    """A reason is the line below the headline, which only repeats the version and the label."""
    if export.error is None:
        return ", ".join(filter(None, (export.model_uri, export.registered_as)))
    return export.error.split("\n")[:2][-1].strip()[:200]


def _stay(reconciler: Reconciler, interval: float, door: tuple[socket.socket, str] | None) -> None:
    from mlflow_export.hooks.logs import event
    from mlflow_export.hooks.receiver import receiving
    from mlflow_export.hooks.watcher import Watcher

    watcher = Watcher(reconciler, interval)
    # SIGTERM arrives as KeyboardInterrupt, and is how a watcher is meant to end.
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        if door is not None:
            stack.enter_context(receiving(*door, watcher.wake, watcher.health))
        event("watching", f"watching by {reconciler.rules.path}, with a sweep every {interval:g} s")
        stack.enter_context(watcher.running())
        while True:
            time.sleep(0.5)  # not for ever: a signal that lands on another thread would not end it
    event("stopped", "stopped")
