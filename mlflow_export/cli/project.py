"""What MLproject's entry points run: `python -m mlflow_export.cli.project ENTRY NAME=VALUE...`."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from pathlib import Path

import psutil

from mlflow_export.cli import as_a_program, main
from mlflow_export.cli.convert import convert
from mlflow_export.errors import UsageError
from mlflow_export.system.scratch import scratch_folder

_SHELLS = {"bash", "sh", "dash", "zsh"}
_FILES = ("samples", "normalization", "labels", "script", "rules")


def run(entry: str, arguments: list[str]) -> None:
    parameters = dict(argument.partition("=")[::2] for argument in arguments)
    project = Path.cwd()
    _return_to_callers_folder()
    # Taken out, so that nothing we start mistakes the run for its own.
    run_id = os.environ.pop("MLFLOW_RUN_ID", None)
    with as_a_program(), scratch_folder() as work:
        if unknown := [name for name in parameters if name.startswith("--")]:
            raise UsageError(f"The entry point has no parameter '{unknown[0][2:]}'; see MLproject.")
        files = {name: _locate(parameters.get(name), project, work) for name in _FILES}
        if entry == "convert":
            convert(
                parameters["model_uri"],
                [parameters["to"]],
                files["samples"],
                files["normalization"],
                files["labels"],
                shlex.split(parameters["options"]),
                run_id=run_id,
                publish=_flag(parameters, "publish", default="true"),
                register=parameters.get("register") or None,
            )
        elif entry == "capture":
            flags = ["--no-upload-arrays"] * (not _flag(parameters, "upload_arrays", "true"))
            flags += ["--output-dir", folder] if (folder := parameters.get("output_dir")) else []
            main(["capture", *flags, "--to", parameters["to"], files["script"] or ""], obj=run_id)
        elif entry == "verify":
            samples = ["--samples", files["samples"]] if files["samples"] else []
            main(["verify", *samples, "--", parameters["export"]])
        elif entry == "audit":
            flags = [f"--set={setting}" for setting in shlex.split(parameters["options"])]
            flags += ["--html", parameters["html"]] if parameters["html"] else []
            main(["audit", *flags, "--to", parameters["to"], "--", parameters["pattern"]])
        elif entry == "prune":
            flags = [
                "--older-than",
                parameters["older_than"],
                *["--yes"] * _flag(parameters, "yes"),
            ]
            main(["prune", *flags, "--", *filter(None, [parameters["pattern"]])])
        else:
            recheck = ["--recheck"] if _flag(parameters, "recheck") else []
            main(["watch", "--once", *recheck, "--rules", files["rules"] or ""])


def _flag(parameters: dict[str, str], name: str, default: str = "false") -> bool:
    if (value := parameters.get(name, default).lower()) not in ("true", "false"):
        raise UsageError(f"Cannot use {name}={parameters[name]}. Write true or false.")
    return value == "true"


def _return_to_callers_folder() -> None:
    """`mlflow run` starts us in the project's folder, where the caller's relative paths, and a
    relative SQLite URI, would mean something else."""
    with contextlib.suppress(psutil.Error, OSError, StopIteration):
        os.chdir(next(p for p in psutil.Process().parents() if p.name() not in _SHELLS).cwd())


def _locate(value: str | None, project: Path, work: Path) -> str | None:
    """A file is the caller's, else the project's, or an artifact URI."""
    if not value or Path(value).exists():
        return value or None
    if (project / value).exists():
        return str(project / value)
    if ":/" not in value:
        return value
    from mlflow_export.tracking.resolve import fetch
    from mlflow_export.tracking.store import Store

    return str(fetch(Store(), value, work))


if __name__ == "__main__":
    run(sys.argv[1], sys.argv[2:])
