"""Turns the MODEL argument into a source. A bare file becomes an MLflow model on the way."""

from __future__ import annotations

import contextlib
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mlflow_export.errors import UsageError, suggest
from mlflow_export.jobs.record import WrapJob
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.pipeline.resolve import downloads, saved_model
from mlflow_export.pipeline.resolve.catalog import BareModel, is_uri, parse_hash, read_catalog
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import Record
from mlflow_export.records.saved_model import GRAPH_FILES, is_saved_model
from mlflow_export.routes import source_route
from mlflow_export.tracking.resolve import Source, fetch, local_path, resolve, resolve_folder
from mlflow_export.tracking.store import Store

_WRAPPERS = {
    "onnx": "mlflow_export.sources.onnx:wrap",
    "tflite": "mlflow_export.sources.tflite:wrap",
}


@dataclass(frozen=True)
class Wrapped:
    """A bare model, laid out as an MLflow model."""

    folder: Path
    name: str
    origin: str


def find_source(
    model: str | os.PathLike[str], options: SourceOptions, store: Store, crew: Crew, work: Path
) -> Source:
    """Resolve `model`. Nothing is written to MLflow; `tracking.publish.log_source` does that."""
    model = os.fspath(model)
    if (wrapped := wrap_bare(model, options, store, crew, work)) is None:
        try:
            return resolve(store, model, work)
        except UsageError:
            if (wrapped := _stored_saved_model(model, store, work)) is None:
                raise
    return resolve_folder(store, wrapped.folder, name=wrapped.name, origin=wrapped.origin)


def wrap_bare(
    model: str, options: SourceOptions, store: Store, crew: Crew, work: Path
) -> Wrapped | None:
    """Wrap a model file, wherever it is, or a local SavedModel. None for anything else."""
    if (bare := _from_catalog(model, options) or _named_file(model)) is None:
        path = None if is_uri(model) and not model.startswith("file:") else local_path(model)
        return None if path is None else _wrap_saved_model(path, model, work)
    origin = bare.location
    with contextlib.ExitStack() as stack:
        if _is_web_address(bare.location):
            path = stack.enter_context(downloads.download(bare.location, bare.sha256))
            origin = downloads.shown(bare.location)
        elif (path := local_path(origin) or fetch(store, origin, work / "bare")).is_dir():
            return _wrap_saved_model(path, origin, work)
        elif bare.sha256:
            downloads.require_hash(path, bare.sha256, origin)
        flavor = "onnx" if _file_name(bare.location).suffix.lower() == ".onnx" else "tflite"
        source_route(flavor).needs.require(f"A .{flavor} file")
        job = WrapJob(path=path, folder=Path(tempfile.mkdtemp(prefix="wrapped-", dir=work)))
        try:
            crew.start(_WRAPPERS[flavor], "source").run(job, Record)
        except UsageError as error:  # it knows a download only by its name in the cache
            raise UsageError(str(error).replace(path.name, origin, 1)) from None
    return Wrapped(job.folder, bare.name, origin)


def _from_catalog(model: str, options: SourceOptions) -> BareModel | None:
    if options.catalog is None:
        return None
    entries = read_catalog(Path(options.catalog).expanduser().absolute())
    if model not in entries and not is_uri(model) and not os.path.exists(model):  # noqa: PTH110
        raise UsageError(f"{options.catalog} lists no model '{model}'. {suggest(model, entries)}")
    return entries.get(model)


def _named_file(model: str) -> BareModel | None:
    name = _file_name(model)
    bare = BareModel(name.stem or "model", model)
    if _is_web_address(model):
        address, _, digest = model.partition("#sha256=")
        digest = digest and parse_hash(digest, downloads.shown(model))
        return replace(bare, location=address, sha256=digest or None)
    return (
        bare if name.suffix.lower()[1:] in _WRAPPERS and not model.startswith("models:") else None
    )


def _is_web_address(location: str) -> bool:
    """An artifact on an MLflow server is left to MLflow, which has the credentials for it."""
    return location.lower().startswith(("http://", "https://")) and (
        "/mlflow-artifacts/" not in location
    )


def _file_name(location: str) -> Path:
    try:
        return Path(unquote(urlsplit(location).path) if _is_web_address(location) else location)
    except ValueError as error:
        raise UsageError(f"Cannot read the model's URL: {error}.") from None


def _stored_saved_model(uri: str, store: Store, work: Path) -> Wrapped | None:
    """A SavedModel that was logged as plain artifacts."""
    if is_uri(uri) and not uri.startswith(("models:", "file:")):
        with contextlib.suppress(UsageError):
            fetch(store, f"{uri.rstrip('/')}/{GRAPH_FILES[0]}", work / "bare")
            return _wrap_saved_model(fetch(store, uri, work / "bare"), uri, work)
    return None


def _wrap_saved_model(path: Path, origin: str, work: Path) -> Wrapped | None:
    if path.name in GRAPH_FILES:
        path = path.parent
    if not path.is_dir() or (path / "MLmodel").exists() or not is_saved_model(path):
        return None
    job = WrapJob(path=path, folder=Path(tempfile.mkdtemp(prefix="wrapped-", dir=work)))
    saved_model.wrap(job)
    # TensorFlow Serving keeps a model in NAME/VERSION.
    return Wrapped(job.folder, path.parent.name if path.name.isdecimal() else path.name, origin)
