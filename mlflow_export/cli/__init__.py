"""The `mlflow-export` command. Each module here is one command, and imports its work lazily."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import importlib
import importlib.util
import logging
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import click

from mlflow_export.errors import ExportError, StoreError, UsageError, suggest, summarize
from mlflow_export.system.outlets import redacting, redacting_streams
from mlflow_export.system.platforms import require_posix
from mlflow_export.system.telemetry import OPT_OUTS

_COMMANDS = {
    "convert": "convert",
    "list": "listing",
    "download": "download",
    "verify": "verify",
    "bench": "bench",
    "inspect": "inspect",
    "capture": "capture",
    "watch": "watch",
    "register-webhook": "register_webhook",
    "audit": "audit",
    "prune": "prune",
    "doctor": "doctor",
}
_QUIET = {
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # MLflow's own default waits four minutes for a server that is not there.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "4",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [n for n, m in _COMMANDS.items() if importlib.util.find_spec(f"{__name__}.{m}")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"There is no command '{cmd_name}'. {suggest(cmd_name, _COMMANDS)}")
        command: click.Command = importlib.import_module(
            f"{__name__}.{_COMMANDS[cmd_name]}"
        ).command
        return _only_on_posix(command)

    def main(self, *arguments: Any, **keywords: Any) -> Any:
        with redacting_streams():  # click's own errors quote the arguments
            return super().main(*arguments, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        with as_a_program():
            return super().invoke(ctx)


@functools.cache
def _only_on_posix(command: click.Command) -> click.Command:
    """The group's own callback would run before the command's `--help`, which works anywhere."""
    work = command.callback
    assert work is not None

    def callback(**parameters: Any) -> Any:
        require_posix()
        return work(**parameters)

    command.callback = callback
    return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mlflow-export")
def main() -> None:
    """Export MLflow models to ONNX, OpenVINO and Android, checked against the source.

    MLFLOW_TRACKING_URI and MLFLOW_REGISTRY_URI choose the store. The exit status is 0 when every
    target is verified, 1 when one is not, and 2 for a wrong call or unreadable input.
    """


@contextlib.contextmanager
def as_a_program() -> Iterator[None]:
    """Keep libraries quiet, treat SIGTERM like Ctrl-C, and turn errors into exit statuses."""
    for name, value in (OPT_OUTS | _QUIET).items():
        os.environ.setdefault(name, value)
    # Collections among MLflow's modules, as they load and again at exit, take most of a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with redacting(), redacting_streams():
            yield
    except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
        raise
    except KeyboardInterrupt:
        _fail("interrupted. No incomplete export is linked; repeat the call to go on.", 130)
    except ExportError as error:
        _fail(str(error), 2 if isinstance(error, UsageError | StoreError) else 1)
    except Exception as error:
        if os.getenv("MLFLOW_EXPORT_DEBUG"):
            traceback.print_exc()
        _fail(f"{summarize(error)}\nSet MLFLOW_EXPORT_DEBUG=1 to see where this comes from.", 1)


def _fail(message: str, status: int) -> None:
    from mlflow_export.report.terminal import say

    say("error: " + message.replace("\n", "\n  "))
    sys.exit(status)
