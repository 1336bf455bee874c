from __future__ import annotations

import sys

import click

from mlflow_export.cli.shared import json_option, print_json


@click.command("verify")
@click.argument("export")
@click.option("--device", metavar="SERIAL", help="Run an android export on this phone, by adb.")
@json_option
def command(export: str, device: str | None, as_json: bool) -> None:
    """Rerun a published or downloaded EXPORT on its golden data."""
    from mlflow_export.api import verify
    from mlflow_export.report import terminal

    result = verify(export, device=device)
    terminal.print_diagnostics([result])
    if as_json:
        print_json(result.to_dict())
    else:
        terminal.print_exports([result])
        if result.latency_ms is not None:
            click.echo(f"Latency on {device}: {result.latency_ms:.3g} ms")
    sys.exit(0 if result.ok else 1)
