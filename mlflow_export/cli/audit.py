from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from mlflow_export.cli.shared import json_option, print_json, set_option, to_option
from mlflow_export.errors import UsageError


@click.command("audit")
@click.argument("pattern", default="*")
@to_option
@set_option
@click.option(
    "--env-manager",
    type=click.Choice(["local", "uv", "virtualenv"]),
    help="Load each model here (the default), or in an environment built from its requirements.",
)
@click.option("--html", metavar="FILE", help="Also write the result as one page.")
@json_option
def command(
    pattern: str,
    to: Sequence[str],
    settings: Sequence[str],
    env_manager: str | None,
    html: str | None,
    as_json: bool,
) -> None:
    """Show each registered model's exports, and whether the others would convert.

    PATTERN is a name, or a pattern such as 'fraud-*'. Each model's latest version is tried, and
    those with an alias or in Staging or Production. Nothing is written to MLflow, but the models'
    code is run. The exit status is 0 whatever is found.
    """
    page = None if html is None else _writable(Path(html).expanduser())
    from mlflow_export.pipeline.request import parse_settings
    from mlflow_export.report import terminal
    from mlflow_export.report.audit import audit_page, print_audit, progress_bar
    from mlflow_export.tools.audit.run import audit_registry

    if env_manager is not None:
        settings = [*settings, f"source.env_manager={env_manager}"]
    with contextlib.redirect_stdout(sys.stderr), progress_bar() as progress:
        models = audit_registry(pattern, to, parse_settings(settings), progress)
    if as_json:
        print_json([model.to_dict() for model in models])
    elif models:
        print_audit(models)
    if not models:
        terminal.say(
            f"warning: No registered model that you may read matches '{pattern}'.", "yellow"
        )
    if page is not None:
        try:
            page.write_text(audit_page(models, pattern), "utf-8", errors="replace")
        except OSError as error:
            raise UsageError(f"Cannot write {page}: {error.strerror}.") from error
        terminal.say(f"Wrote {page}.")


def _writable(page: Path) -> Path:
    """An audit can take hours, so this is asked first."""
    if page.is_dir() or not os.access(page if page.exists() else page.parent, os.W_OK):
        raise UsageError(f"Cannot write {page}. Give --html a file in a folder that you may edit.")
    return page
