from __future__ import annotations

import click

from mlflow_export.cli.shared import json_option, print_json


@click.command("list")
@click.argument("model")
@json_option
def command(model: str, as_json: bool) -> None:
    """List the exports of MODEL, newest first."""
    from mlflow_export.api import list_exports
    from mlflow_export.records.manifest import CHECK_REVISION
    from mlflow_export.report import terminal

    exports = list_exports(model)
    if as_json:
        print_json([export.to_dict() for export in exports])
    elif exports:
        terminal.print_exports(exports, with_revision=True)
        for export in exports:
            if export.error:
                terminal.say(export.error)
        if any(export.check and export.check.revision < CHECK_REVISION for export in exports):
            terminal.say(
                f"The check is now at revision {CHECK_REVISION}. To recheck an older export, "
                "repeat the `convert` call that made it."
            )
    else:
        terminal.say(f"{model} has no exports. Make one with `mlflow-export convert`.")
