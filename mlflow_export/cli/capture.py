from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from mlflow_export.cli.shared import json_option, print_json, set_option, to_option

if TYPE_CHECKING:
    from mlflow_export.capturing.results import CaptureResult


@click.command("capture")
@click.argument("script")
@click.argument("arguments", nargs=-1, metavar="[-- ARGS]")
@click.option(
    "--map",
    "mappings",
    multiple=True,
    metavar="OLD=NEW",
    help="Redirect string literals that are the path OLD or start with it. Repeatable.",
)
@to_option
@set_option
@click.option("--register", metavar="NAME[=VARIABLE]", help="Register one model under NAME.")
@click.option(
    "--output-dir", metavar="DIR", help="Also leave arrays.h5 and DIR/<variable>/<label>/."
)
@click.option("--zip", "zip_file", metavar="FILE", help="Also pack the exports and arrays.h5.")
@click.option(
    "--upload-arrays/--no-upload-arrays",
    default=True,
    help="Whether arrays.h5, which can hold training data, goes to MLflow. By default it does.",
)
@json_option
def command(
    script: str,
    arguments: Sequence[str],
    mappings: Sequence[str],
    to: Sequence[str],
    settings: Sequence[str],
    register: str | None,
    output_dir: str | None,
    zip_file: str | None,
    upload_arrays: bool,
    as_json: bool,
) -> None:
    """Run a training SCRIPT, log its models and arrays, and export the models.

    The script needs no MLflow code. What follows -- is passed to it.
    """
    from mlflow_export.capturing.call import make_call, parse_paths
    from mlflow_export.pipeline.request import parse_settings
    from mlflow_export.report import terminal
    from mlflow_export.system.scratch import scratch_folder

    # With --json, standard output is for the result alone, so the script's goes to standard error.
    with (
        scratch_folder() as work,
        contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout),
    ):
        paths, options = parse_paths(mappings), parse_settings(settings)
        call = make_call(
            work,
            script,
            to,
            arguments,
            paths,
            register,
            options,
            output_dir,
            zip_file,
            upload_arrays,
        )
        if call.notice:
            terminal.say(f"note: {call.notice}", "yellow")
        from mlflow_export.capturing import api  # after the call is known to be right: it is slow

        result = api.run(call, work, terminal.StageLines(), click.get_current_context().obj)
    for warning in result.warnings:
        terminal.say(f"warning: {warning}", "yellow")
    terminal.print_diagnostics([e for model in result.models.values() for e in model.exports])
    if result.error is not None:
        # A traceback is on the screen already.
        shown = "Traceback (most recent" in result.error or result.error.startswith("  File")
        reason = f"{script} failed: {result.error.splitlines()[-1]}" if shown else result.error
        terminal.say(f"error: {reason}\n  See run {result.run_id}.")
    if as_json:
        print_json(result.to_dict())
    elif result.error is None or result.models or result.arrays:
        _print_summary(result)
    sys.exit(0 if result.ok else 1)


def _print_summary(result: CaptureResult) -> None:
    from mlflow_export.report import terminal

    if result.models:
        rows = [
            (name, model.source.uri or "-", export.label, export.status, export.model_uri or "-")
            for name, model in result.models.items()
            for export in model.exports
        ]
        terminal.print_table(("variable", "logged as", "export", "status", "model"), rows)
    if result.skipped:
        click.echo()
        terminal.print_table(("skipped", "reason"), result.skipped.items())
    click.echo(f"\narrays.h5: {', '.join(result.arrays) or 'nothing'}\nrun: {result.run_id}")
