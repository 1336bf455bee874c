"""The program that stands in for `python script.py`: `program.py FOLDER LIFELINE_FD`.

It forks. The child runs the script; the parent stays behind to end whatever the script started.
Both stay in the caller's process group, so that the script can read from the terminal.
"""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import importlib.machinery
import importlib.util
import json
import os
import select
import signal
import sys
import traceback
import types
import warnings
from pathlib import Path
from typing import Any, NoReturn

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_POLL_SECONDS = 0.05


def main() -> None:
    folder, lifeline = Path(sys.argv[1]), int(sys.argv[2])
    job = json.loads((folder / "job.json").read_text("utf-8"))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # a process that the script abandons becomes our child
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)
    if script := os.fork():
        _supervise(script, lifeline)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.close(lifeline)
    _import_own_package()
    _run(job, folder)


def _prctl(option: int, value: int) -> None:
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _supervise(script: int, lifeline: int) -> NoReturn:
    """Wait until the script or the caller ends, then end every process that the script started."""
    import psutil

    status = -signal.SIGKILL.value
    while not select.select([lifeline], [], [], _POLL_SECONDS)[0]:
        ended, wait_status = os.waitpid(-1, os.WNOHANG)
        if ended == script:
            status = os.waitstatus_to_exitcode(wait_status)
            break
    with contextlib.suppress(ChildProcessError):
        while True:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            os.waitpid(-1, 0)
    os._exit(status if status >= 0 else 128 - status)


def _import_own_package() -> None:
    """Import the caller's copy of the package without putting its folder on the script's path."""
    package = Path(__file__).resolve().parents[2]
    spec = importlib.util.spec_from_file_location("mlflow_export", package / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _run(job: dict[str, Any], folder: Path) -> None:
    from mlflow_export.capturing.inside import entry, paths, watching

    file = str(Path(job["script"]).absolute())
    home = Path(file).resolve().parent
    sys.argv = [job["script"], *job["arguments"]]
    if not sys.flags.safe_path:
        sys.path[0] = str(home)
    usual_path = sys.path[1:]
    module = types.ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", file)
    vars(module).update(__file__=file, __cached__=None, __loader__=loader, __builtins__=builtins)
    redirects = paths.Redirects(job["paths"], home)
    redirects.install()
    process, sys.modules["__main__"] = os.getpid(), module
    failure = None
    try:
        tree = paths.parse(Path(file).read_bytes(), file)
        function = entry.Entry(tree, vars(module))
        watching.install(home, function.notice)
        exec(redirects.compile(tree, file), vars(module))
    except SystemExit as error:
        if os.getpid() != process:
            raise
        if error.code not in (None, 0):
            numbered = isinstance(error.code, int)
            how = f"with exit status {error.code}." if numbered else f"with: {error.code}"
            failure = f"The script ended {how}"
    except BaseException as error:
        error.__traceback__ = _without_own_frames(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        failure = "".join(traceback.format_exception(error))
    if os.getpid() != process:  # the script forked, and this is the copy
        sys.exit(failure is not None)
    watching.stop()
    (folder / "unmatched.json").write_text(json.dumps(redirects.unmatched()))
    if failure is not None:
        (folder / "failure.txt").write_text(failure, "utf-8", "backslashreplace")
        sys.exit(1)
    (folder / "ended").touch()
    # Our own imports come next, and must not find a `yaml.py` or an `email.py` beside the script.
    sys.path.sort(key=lambda place: place not in usual_path)
    with warnings.catch_warnings(action="ignore"):  # the script may have made them errors
        from mlflow_export.capturing.inside.collect import collect_quietly

        collect_quietly(dict(vars(module)), function.take_variables(), home, folder)


def _without_own_frames(frames: types.TracebackType | None) -> types.TracebackType | None:
    kept = []
    while frames is not None:
        if Path(frames.tb_frame.f_code.co_filename).parent != Path(__file__).parent:
            kept.append(frames)
        frames = frames.tb_next
    for link in reversed(kept):
        link.tb_next, frames = frames, link
    return frames


if __name__ == "__main__":
    main()
