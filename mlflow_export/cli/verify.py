from __future__ import annotations

import contextlib
import sys

import click

from mlflow_export.cli.shared import json_option, print_json


@click.command("verify")
@click.argument("export")
@click.option(
    "--samples", metavar="FILE", help="Compare with the export's source on these rows instead."
)
@click.option("--device", metavar="SERIAL", help="Run an android export on this phone, by adb.")
@json_option
def command(export: str, samples: str | None, device: str | None, as_json: bool) -> None:
    """Rerun a published or downloaded EXPORT on its golden data.

    With --samples, its source is loaded, and the two are compared on those rows and on edge rows.
    """
    from mlflow_export.api import verify
    from mlflow_export.report import terminal

    with contextlib.redirect_stdout(sys.stderr):
        result = verify(export, device=device, samples=samples)
    terminal.print_diagnostics([result])
    if as_json:
        print_json(result.to_dict())
    else:
        terminal.print_exports([result])
        if result.latency_ms is not None:
            click.echo(f"Latency on {device}: {result.latency_ms:.3g} ms")
    sys.exit(0 if result.ok else 1)
