"""Puts an export in the user's folder, replacing only one that we wrote, and only as a whole."""

from __future__ import annotations

import ctypes
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from mlflow_export.errors import ExportError, UsageError
from mlflow_export.records.manifest import MANIFEST_FILE, Manifest
from mlflow_export.system.hashes import file_hash
from mlflow_export.system.scratch import scratch_folder

_INCIDENTAL = {MANIFEST_FILE, "registered_model_meta", ".DS_Store", "__pycache__"}
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def require_replaceable(destination: Path) -> None:
    """Refuse a destination that holds anything but an export of ours."""
    advice = "Move it away, or choose another --output-dir."
    try:
        nearest = next(parent for parent in destination.parents if os.path.lexists(parent))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise UsageError(
                f"Cannot write to {destination}: {nearest} is not a folder that you may write "
                "to. Choose another --output-dir."
            )
        if destination.is_symlink() or (destination.exists() and not destination.is_dir()):
            raise UsageError(f"{destination} is a file or a link, not an export. {advice}")
        entries = [p.relative_to(destination) for p in destination.rglob("*") if not p.is_dir()]
    except OSError as error:
        raise UsageError(f"Cannot use {destination}: {error.strerror}. {advice}") from error
    if not entries:
        return
    try:
        written = Manifest.read(destination).files
    except UsageError:
        raise UsageError(
            f"{destination} exists and is not an export that mlflow-export wrote. {advice}"
        ) from None
    for entry in entries:
        if entry.as_posix() not in written and _INCIDENTAL.isdisjoint(entry.parts):
            raise UsageError(
                f"{destination} holds {entry}, which is not part of the export there and would "
                f"be lost. {advice}"
            )


def deliver(destination: Path, fill: Callable[[Path], Path]) -> Path:
    """Replace `destination` by the export that `fill` puts below the folder that it is given."""
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(destination.parent) as staging:
            folder = fill(staging / "new")
            if damage := find_damage(folder):
                raise ExportError(f"The export is not whole: {damage} Rebuild it with --force.")
            require_replaceable(destination)
            if not (destination.exists() and _exchange(folder, destination)):
                if destination.exists():
                    destination.rename(staging / "old")
                folder.rename(destination)
    except OSError as error:
        raise ExportError(f"Cannot write {destination}: {error.strerror or error}.") from error
    return destination


def copy_of(folder: Path) -> Callable[[Path], Path]:
    return lambda into: shutil.copytree(folder, into)


def find_damage(folder: Path) -> str | None:
    """Say which of an export's files is missing or is not the one that was checked."""
    for name, expected in Manifest.read(folder).files.items():
        if not (folder / name).is_file():
            return f"{name} is missing."
        if file_hash(folder / name) != expected:
            return f"{name} has changed since it was checked (its hash differs)."
    return None


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = os.fsencode(first), os.fsencode(second)
    return bool(rename and rename(_AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _RENAME_EXCHANGE) == 0)
