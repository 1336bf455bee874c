"""The program that a worker runs: `child.py MODULE:FUNCTION LIFELINE_FD`.

It is run by path, so that an interpreter without this package installed can run it.
"""

from __future__ import annotations

import faulthandler
import functools
import gc
import importlib.util
import json
import os
import signal
import sys
import typing
from pathlib import Path


def _post_guard(lifeline: int) -> None:
    """End this process group when the caller dies, however it dies.

    The guard is a process, not a thread, because a hung converter can hold the interpreter lock.
    """
    if os.fork() == 0:
        try:
            os.read(lifeline, 1)
        finally:
            os.killpg(0, signal.SIGKILL)
    os.close(lifeline)


def _import_own_package() -> None:
    """Import the caller's copy of the package, and nothing else from the folder that holds it."""
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    extra = json.loads(os.environ.pop("MLFLOW_EXPORT_PATH", "[]"))
    sys.path += [entry for entry in extra if entry not in sys.path]
    spec = importlib.util.spec_from_file_location("mlflow_export", here.parent / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def _do_job(step_name: str, folder: Path) -> typing.Any:
    from mlflow_export.system.dotted import load

    step = load(step_name)
    job_type = next(iter(typing.get_type_hints(step).values()))
    sys.stdin.buffer.read()
    return step(job_type.model_validate_json((folder / "job.json").read_bytes()))


def main() -> None:
    _post_guard(int(sys.argv[2]))
    faulthandler.enable()
    gc.set_threshold(50_000)  # at the default, collections are a fifth of a framework's import
    _import_own_package()
    from mlflow_export.records.outcome import attempt

    folder = Path.cwd()
    attempt(functools.partial(_do_job, sys.argv[1], folder), folder / "outcome.json")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # frameworks take seconds to unload, and some crash while they do


if __name__ == "__main__":
    main()
