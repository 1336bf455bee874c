"""Temporary folders that a later call clears away if their owner was killed."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from mlflow_export.errors import ExportError
from mlflow_export.system import disks
from mlflow_export.system.platforms import require_posix

_PREFIX = ".mlflow-export-"
_LOCK = "owner.lock"
_GRACE_SECONDS = 5  # between making a lock file and locking it


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new private folder below `parent`, or the system's folder for temporary files."""
    require_posix()
    try:
        with _locked_folder((parent or Path(tempfile.gettempdir())).absolute()) as work:
            yield work
    except OSError as error:
        if parent is None and disks.says_full(str(error)):
            raise ExportError(f"The disk is full ({error}).\n{disks.scratch_advice()}") from error
        raise


@contextlib.contextmanager
def _locked_folder(parent: Path) -> Iterator[Path]:
    import fcntl  # late, so that the package can be imported on Windows

    for leftover in parent.glob(_PREFIX + "*"):
        _remove_if_abandoned(leftover)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        with (folder / _LOCK).open("w") as lock:
            with contextlib.suppress(OSError):  # a file system without locks is never swept
                fcntl.flock(lock, fcntl.LOCK_EX)
            (work := folder / "work").mkdir()
            yield work
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def is_scratch(path: Path) -> bool:
    """Whether `path` is one of our temporary files, whose names mean nothing to the user."""
    return any(parent.name.startswith(_PREFIX) for parent in path.parents)


def _remove_if_abandoned(folder: Path) -> None:
    import fcntl

    with contextlib.suppress(OSError):
        if folder.lstat().st_uid != os.getuid():
            return
        with (folder / _LOCK).open("r+") as lock:
            if time.time() - os.fstat(lock.fileno()).st_mtime > _GRACE_SECONDS:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
