"""Turns the MODEL argument into a source. A bare file becomes an MLflow model on the way."""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mlflow_export.errors import UsageError
from mlflow_export.jobs.record import WrapJob
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.pipeline.resolve import downloads, formats, loose, saved_model
from mlflow_export.pipeline.resolve.classify import Named, classify
from mlflow_export.pipeline.samples_first import require_readable
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import Record
from mlflow_export.records.saved_model import GRAPH_FILES, is_saved_model
from mlflow_export.tracking.resolve import (
    Source,
    as_logged,
    by_content,
    downloaded,
    fetch,
    flavor_in,
    local_path,
    resolve,
    resolve_folder,
)
from mlflow_export.tracking.run_files import files_near
from mlflow_export.tracking.store import Store

_MOST_OFFERED = 12
_DEEPEST_OFFERED = 4  # as in runs/detect/train/weights/best.pt
_MOST_LOOKED_AT = 20_000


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
    only_logged: bool = False,
    look_up_files: bool = True,
) -> Source:
    """Resolve `model`. Nothing is written to MLflow; `tracking.publish.log_source` does that.

    With `only_logged` a loose file is not opened: it stands for the newest model logged from it.
    Without `look_up_files` a file or folder stands for itself, and no store is opened for it.
    """
    if (named := classify(os.fspath(model), options, store)).kind == "mlflow":
        source = _in_mlflow(named, options, store, work)
        return opened(source, options, store, crew, work, samples, only_logged, look_up_files)
    return _from_files(named, options, store, crew, work, samples, only_logged, look_up_files)


def opened(
    source: Source,
    options: SourceOptions,
    store: Store,
    crew: Crew,
    work: Path,
    samples: Path | None = None,
    only_logged: bool = False,
    look_up_files: bool = True,
) -> Source:
    """A version that is a bare file stands for the model that is logged from that file."""
    if source.bare is None:
        return source
    named = _version_file(source)
    found = _from_files(named, options, store, crew, work, samples, only_logged, look_up_files)
    return replace(
        found, uri=source.uri, name=source.name, version=source.version, bare=source.bare
    )


def identified(
    source: Source, options: SourceOptions, store: Store, crew: Crew, work: Path
) -> Source:
    """Like `opened`, for a source's identity and experiment alone: no code of its own is run."""
    if source.bare is None:
        return source
    with _at_hand(_version_file(source), options, store, work, None) as file:
        if isinstance(file, loose.LooseFile):
            found = as_logged(store, replace(source, identity=file.identity))
            return replace(found, uri=source.uri)
    return opened(source, options, store, crew, work)


def _version_file(source: Source) -> Named:
    path = source.bare
    assert path is not None
    if path.is_dir() and is_saved_model(path):
        return Named("folder", str(path), source.name, shown=source.uri)
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    models = [file for file in files if formats.may_be_model(file.name)] if path.is_dir() else files
    if any(file.name == "MLmodel" for file in files):  # a model one level down is no bare file
        models = []
    if len(models) != 1:
        listed = ", ".join(sorted(file.name for file in models)[:_MOST_OFFERED])
        which = f"one of its model files: {listed}" if models else "a model file"
        raise UsageError(
            f"{source.uri} is not an MLflow model: it has no MLmodel file.\n"
            f"Register the folder that holds one, or {which}."
        )
    return Named("folder", str(models[0]), source.name, shown=source.uri)


def _from_files(
    named: Named,
    options: SourceOptions,
    store: Store,
    crew: Crew,
    work: Path,
    samples: Path | None,
    only_logged: bool,
    look_up: bool,
) -> Source:
    with _at_hand(named, options, store, work, samples) as file:
        if not isinstance(file, loose.LooseFile):
            found = _obtain(named, file, crew, work)
            if not look_up:
                return by_content(found.origin, found.name, found.folder)
            copy_in = None if found.wrapped else work
            return resolve_folder(store, found.folder, found.name, found.origin, copy_in)
        source = Source(file.shown, file.identity, named.name, file_hash=file.sha256)
        if look_up:
            source = as_logged(store, source, any_code=only_logged)
        if source.is_logged or (only_logged and named.kind != "url"):  # the cache takes what opens
            return source
        folder = loose.lay_out(file, options, crew, work)
        return replace(source, folder=folder, flavor=flavor_in(folder))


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
        with _at_hand(named, options, store, work, samples) as file:
            if isinstance(file, loose.LooseFile):
                return loose.lay_out(file, options, crew, work)
            return _obtain(named, file, crew, work).folder
    source = opened(_in_mlflow(named, options, store, work), options, store, crew, work, samples)
    folder = downloaded(store, source, work).folder
    assert folder is not None
    return folder


def _in_mlflow(named: Named, options: SourceOptions, store: Store, work: Path) -> Source:
    with _offering_files(named, store):
        source = resolve(store, named.location, work)
    if source.bare is None:
        _require_no_code(named, options)
    return source


@contextlib.contextmanager
def _offering_files(named: Named, store: Store) -> Iterator[None]:
    """Where a run lacks what was named, say which model files it has."""
    try:
        yield
    except UsageError as error:
        if not (offer := _offer(files_near(store, named.location))):
            raise
        raise UsageError(f"{error}{offer}") from error


@contextlib.contextmanager
def _at_hand(
    named: Named, options: SourceOptions, store: Store, work: Path, samples: Path | None
) -> Iterator[Path | loose.LooseFile]:
    """The file or folder on this machine. A download is kept only if the block succeeds."""
    with contextlib.ExitStack() as stack:
        if named.kind != "folder":  # a bare file's framework is loaded to wrap it
            require_readable(samples)
        if named.kind == "url":
            path = stack.enter_context(downloads.download(named.location, named.sha256))
        else:
            with _offering_files(named, store):
                path = local_path(named.location) or fetch(store, named.location, work / "download")
            if named.sha256 and path.is_dir():
                raise UsageError(
                    f"{named.location} is a folder, so its SHA-256 cannot be checked.\n"
                    "Remove the hash from the catalogue, or name a file."
                )
            if named.sha256:
                downloads.require_hash(path, named.sha256, named.location)
        if _is_folder(path) or named.route is not None:
            _require_model_folder(path, named.location)
            _require_no_code(named, options)
            yield path
        else:
            yield loose.identify(path, named.suffix, _origin(named), options)


def _obtain(named: Named, path: Path, crew: Crew, work: Path) -> Obtained:
    if _is_folder(path):
        return _folder(path, _origin(named), work)
    return _wrap_file(named, path, _origin(named), crew, work)


def _is_folder(path: Path) -> bool:
    """A folder may be named like a file, or by the file that describes it."""
    return path.is_dir() or path.name in ("MLmodel", *GRAPH_FILES)


def _origin(named: Named) -> str:
    location = downloads.shown(named.location) if named.kind == "url" else named.location
    return named.shown or location


def _require_no_code(named: Named, options: SourceOptions) -> None:
    loose.require_no_factory(options, _origin(named))
    if options.code_paths:
        raise UsageError(
            "source.code_paths is for a pickle or a skops, torch or Keras file, and "
            f"{_origin(named)} is none.\n"
            "Log the model with code_paths=, or put the code on PYTHONPATH."
        )


def _offer(files: Iterable[str]) -> str:
    """A line that lists the model files among these, if there are any."""
    names = list(itertools.islice(filter(formats.may_be_model, files), _MOST_OFFERED + 1))
    listed = ", ".join([*sorted(names[:_MOST_OFFERED]), *["..."] * len(names[_MOST_OFFERED:])])
    return f"\nName one of these model files: {listed}" if names else ""


def _wrap_file(named: Named, path: Path, origin: str, crew: Crew, work: Path) -> Obtained:
    route, job = named.route, _wrap_job(path, work)
    assert route is not None and route.wrap is not None
    route.needs.require(f"A {route.suffix} file")
    try:
        crew.start(route.wrap, "source").run(job, Record)
    except UsageError as error:  # it knows a download only by its name in the cache
        raise UsageError(str(error).replace(path.name, origin, 1)) from None
    return Obtained(job.folder, named.name, origin, wrapped=True)


def _require_model_folder(path: Path, origin: str) -> None:
    if path.is_dir() and not (path / "MLmodel").exists() and not is_saved_model(path):
        levels = (path.glob("*/" * depth + "[!.]*") for depth in range(_DEEPEST_OFFERED))
        files = itertools.islice(itertools.chain.from_iterable(levels), _MOST_LOOKED_AT)
        if offer := _offer(f"{origin.rstrip('/')}/{file.relative_to(path)}" for file in files):
            raise UsageError(f"{origin} is not an MLflow model: it has no MLmodel file.{offer}")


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
