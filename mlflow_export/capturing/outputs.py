"""`--output-dir` and `--zip`. Only what an earlier call wrote is replaced, and only as a whole."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mlflow_export.capturing.layout import ARRAYS_FILE, ARRAYS_MARK
from mlflow_export.errors import ExportError, UsageError
from mlflow_export.pipeline import delivery
from mlflow_export.system.scratch import scratch_folder

_ZIP_MARK = b"Written by mlflow-export capture. Members: "


@dataclass(frozen=True)
class Outputs:
    folder: Path | None
    archive: Path | None

    @property
    def wanted(self) -> bool:
        return self.folder is not None or self.archive is not None

    def require_writable(self) -> None:
        """Called before the script runs, which may take hours."""
        if self.folder is not None:
            _require_replaceable(self.folder / ARRAYS_FILE, _is_our_arrays, "--output-dir")
        if self.archive is not None:
            _require_replaceable(self.archive, _is_our_zip, "--zip")
        if (
            self.folder
            and self.archive
            and (self.folder / ARRAYS_FILE).is_relative_to(self.archive)
        ):
            raise UsageError(f"--output-dir needs the path {self.archive}. Choose another --zip.")

    def deliver(self, staged: Path) -> Iterator[str]:
        """Deliver `staged`: arrays.h5 and `<variable>/<label>/`. Yield what went wrong."""
        steps: list[Callable[[], object]] = []
        if self.folder is not None:
            copy = functools.partial(shutil.copyfile, staged / ARRAYS_FILE)
            arrays = self.folder / ARRAYS_FILE
            steps.append(functools.partial(_replace, arrays, copy, _is_our_arrays, "--output-dir"))
            for export in sorted(staged.glob("*/*")):
                place = self.folder / export.relative_to(staged)
                steps.append(functools.partial(_deliver_export, export, place))
        if self.archive is not None:
            pack = functools.partial(_pack, staged)
            steps.append(functools.partial(_replace, self.archive, pack, _is_our_zip, "--zip"))
        for step in steps:
            try:
                step()
            except ExportError as error:
                yield str(error)


def _deliver_export(export: Path, place: Path) -> None:
    delivery.require_replaceable(place)
    delivery.deliver(place, delivery.copy_of(export))


def _replace(
    path: Path, write: Callable[[Path], object], is_ours: Callable[[Path], bool], flag: str
) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(path.parent) as staging:
            write(staging / "new")
            _require_replaceable(path, is_ours, flag)
            (staging / "new").replace(path)
    except OSError as error:
        raise ExportError(f"Cannot write {path}: {error.strerror or error}.") from error


def _require_replaceable(path: Path, is_ours: Callable[[Path], bool], flag: str) -> None:
    nearest = next(parent for parent in path.parents if os.path.lexists(parent))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(
            f"Cannot write {path}: {nearest} is not a folder that you may write to. "
            f"Choose another {flag}."
        )
    if os.path.lexists(path) and (path.is_symlink() or not path.is_file() or not is_ours(path)):
        raise UsageError(
            f"{path} exists, and is not as mlflow-export wrote it. Move it away, or choose another "
            f"{flag}."
        )


def _is_our_arrays(path: Path) -> bool:
    import h5py

    with contextlib.suppress(OSError), h5py.File(path, "r") as file:
        return bool(file.attrs.get(ARRAYS_MARK) == len(file))
    return False


def _is_our_zip(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.comment == _comment(archive)
    return False


def _pack(folder: Path, path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for member in sorted(folder.rglob("*")):
            archive.write(member, member.relative_to(folder))
        archive.comment = _comment(archive)


def _comment(archive: zipfile.ZipFile) -> bytes:
    """It includes the file count, so an archive that someone has added to is not replaced."""
    return _ZIP_MARK + str(len(archive.infolist())).encode()
