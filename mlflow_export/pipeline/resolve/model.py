"""Turns the MODEL argument into a source. A bare file becomes an MLflow model on the way."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mlflow_export.errors import UsageError
from mlflow_export.jobs.record import WrapJob
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.pipeline.resolve import downloads, saved_model
from mlflow_export.pipeline.resolve.classify import Named, classify
from mlflow_export.pipeline.samples_first import require_readable
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import Record
from mlflow_export.records.saved_model import GRAPH_FILES, is_saved_model
from mlflow_export.tracking.resolve import (
    Source,
    downloaded,
    fetch,
    local_path,
    resolve,
    resolve_folder,
)
from mlflow_export.tracking.store import Store


@dataclass(frozen=True)
class Obtained:
    """A model that was named by its files, as an MLflow model's folder on this machine."""

    folder: Path
    name: str
    origin: str
    wrapped: bool
    """It was a bare file or SavedModel, so it is no copy of a logged model."""


def find_source(
    model: str | os.PathLike[str],
    options: SourceOptions,
    store: Store,
    crew: Crew,
    work: Path,
    samples: Path | None = None,
) -> Source:
    """Resolve `model`. Nothing is written to MLflow; `tracking.publish.log_source` does that."""
    if (named := classify(os.fspath(model), options, store)).kind == "mlflow":
        return resolve(store, named.location, work)
    found = _obtain(named, store, crew, work, samples)
    return resolve_folder(
        store, found.folder, found.name, found.origin, None if found.wrapped else work
    )


def find_folder(
    model: str | os.PathLike[str],
    options: SourceOptions,
    store: Store,
    crew: Crew,
    work: Path,
    samples: Path | None = None,
) -> Path:
    """The files of `model`. For a local one no store is opened, which would create one."""
    if (named := classify(os.fspath(model), options, store)).kind != "mlflow":
        return _obtain(named, store, crew, work, samples).folder
    folder = downloaded(store, resolve(store, named.location, work), work).folder
    assert folder is not None
    return folder


def _obtain(named: Named, store: Store, crew: Crew, work: Path, samples: Path | None) -> Obtained:
    origin = named.location
    if named.kind != "folder":  # a bare file's framework is loaded to wrap it
        require_readable(samples)
    if named.kind == "url":
        with downloads.download(origin, named.sha256) as path:
            return _wrap_file(named, path, downloads.shown(origin), crew, work)
    path = local_path(origin) or fetch(store, origin, work / "download")
    if named.kind == "folder" or path.is_dir():  # a folder may be named like a file
        if named.sha256:
            raise UsageError(
                f"{origin} is a folder, so its SHA-256 cannot be checked.\n"
                "Remove the hash from the catalogue, or name a file."
            )
        return _folder(path, origin, work)
    if named.sha256:
        downloads.require_hash(path, named.sha256, origin)
    return _wrap_file(named, path, origin, crew, work)


def _wrap_file(named: Named, path: Path, origin: str, crew: Crew, work: Path) -> Obtained:
    route, job = named.route, _wrap_job(path, work)
    assert route.wrap is not None
    route.needs.require(f"A {route.suffix} file")
    try:
        crew.start(route.wrap, "source").run(job, Record)
    except UsageError as error:  # it knows a download only by its name in the cache
        raise UsageError(str(error).replace(path.name, origin, 1)) from None
    return Obtained(job.folder, named.name, origin, wrapped=True)


def _folder(path: Path, origin: str, work: Path) -> Obtained:
    if path.name in ("MLmodel", *GRAPH_FILES):
        path = path.parent
    if (path / "MLmodel").exists() or not is_saved_model(path):
        return Obtained(path, path.name, origin, wrapped=False)
    saved_model.wrap(job := _wrap_job(path, work))
    if local_path(origin) is None:  # a download's folder has a random name
        path = Path(origin)
    # TensorFlow Serving keeps a model in NAME/VERSION.
    name = path.parent.name if path.name.isdecimal() else path.name
    return Obtained(job.folder, name, origin, wrapped=True)


def _wrap_job(path: Path, work: Path) -> WrapJob:
    return WrapJob(path=path, folder=Path(tempfile.mkdtemp(prefix="wrapped-", dir=work)))
