"""Turns any model URI into one fixed source, downloading only what has no id to go by."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mlflow.artifacts
import yaml
from mlflow.exceptions import MlflowException

from mlflow_export.errors import UsageError, suggest, summarize
from mlflow_export.records.manifest import SourceInfo
from mlflow_export.routes import flavor_of
from mlflow_export.system.hashes import file_hash, folder_hashes
from mlflow_export.tracking import tags
from mlflow_export.tracking.registry import VersionId, read_version
from mlflow_export.tracking.run_models import (
    folder_in_logged_model,
    logged_model_at,
    logged_model_named,
    models_of,
    own_names,
)
from mlflow_export.tracking.store import Store, all_pages, if_visible, is_refusal, store_errors
from mlflow_export.tracking.versions import find_version, registered_model

_URI_FORMS = "runs:/RUN/NAME, models:/NAME/3, models:/NAME@ALIAS, models:/NAME/STAGE, models:/m-ID"
_RUNS_URI = re.compile(r"runs:/+([^/]+)/(.+?)/?")
_LOGGED_SOURCE = re.compile(r"models:/(m-[\w-]+)/?|dbfs:/.*/logged_models/(m-[\w-]+)/artifacts/?")
_NOT_CONTENT = {"registered_model_meta"}  # MLflow adds it to a download from the registry
_MAX_COPIES = 32


@dataclass(frozen=True)
class Source:
    uri: str
    """Has no alias or stage in it."""
    identity: str
    """The model's id, or `sha256-…` of its content. Never name and version, which can be reused."""
    name: str
    flavor: str = ""
    """Empty until the model has been downloaded."""
    folder: Path | None = None
    model: Any = None
    """Its LoggedModel, if it has one."""
    version: Any = None
    """Its ModelVersion, if it was named through the registry."""
    run: Any = None
    """The run that holds it, if it has no LoggedModel."""
    file_hash: str | None = None
    """For a loose file, whose identity also covers its code."""
    bare: Path | None = None
    """The files of a version that is no MLflow model. `pipeline.resolve` makes one of them."""

    @property
    def experiment_id(self) -> str | None:
        if self.model is not None:
            return str(self.model.experiment_id)
        return None if self.run is None else str(self.run.info.experiment_id)

    @property
    def is_logged(self) -> bool:
        holders = (self.model,) if self.bare else (self.model, self.version, self.run)
        return any(holder is not None for holder in holders)

    @property
    def info(self) -> SourceInfo:
        run_id = self.run.info.run_id if self.run else getattr(self.model, "source_run_id", None)
        model_id = getattr(self.model, "model_id", None)
        return SourceInfo(
            uri=self.uri, flavor=self.flavor, model_id=model_id, run_id=run_id or None
        )


def resolve(store: Store, uri: str, work: Path) -> Source:
    """Resolve a `models:` or `runs:` URI."""
    with store_errors(f"look up {uri}"):
        if uri.startswith("models:"):
            return _from_models_uri(store, uri, work)
        return _from_runs_uri(store, uri, work)


def plain_artifacts(store: Store, uri: str) -> set[str] | None:
    """The names in the folder that a `runs:` URI names. None for a model, or if there is no run."""
    if (match := _RUNS_URI.fullmatch(uri)) is None:
        return None
    with store_errors(f"look up {uri}"):
        if (run := if_visible(store.client.get_run, match[1])) is None:
            return None
        names = own_names(store, run, match[2])
        logged = {model.name for model in models_of(store, run)}
        if not names and match[2].partition("/")[0] in logged:  # a folder inside a LoggedModel
            files = store.client.list_artifacts(match[1], match[2])
            names = {Path(item.path).name for item in files}
    return None if "MLmodel" in names or match[2] in logged else names


def run_of(uri: str) -> str | None:
    """The id in a `runs:` URI that has a path."""
    return match[1] if (match := _RUNS_URI.fullmatch(uri)) else None


def resolve_version(store: Store, version: Any, work: Path) -> Source:
    """Resolve a registry version that is already in hand."""
    uri = f"models:/{version.name}/{version.version}"
    with store_errors(f"look up {uri}"):
        if store.service.copies_files:
            if (source := _copy_of_logged_model(store, uri, version)) is not None:
                return source
            folder = fetch(store, uri, work)
        elif (model := _logged_model_behind(store, version)) is not None:
            return Source(uri, _identity(model), version.name, model=model, version=version)
        else:
            folder = fetch(store, _single_file(store, version) or uri, work)
        if not (folder / "MLmodel").exists():
            identity = _content_hash(folder) if folder.is_dir() else f"sha256-{file_hash(folder)}"
            return Source(uri, identity, version.name, version=version, bare=folder)
        run = if_visible(store.client.get_run, version.run_id) if version.run_id else None
        return by_content(uri, version.name, folder, version=version, run=run)


def _copy_of_logged_model(store: Store, uri: str, version: Any) -> Source | None:
    """A copy keeps its LoggedModel's id, also where that is deleted, hidden or in another store.

    Any other source may have changed since it was copied, so then only the content counts.
    """
    if version.status != "READY":
        raise UsageError(
            f"{uri} is {version.status}, so the registry may not have all its files.\n"
            "Wait until it is READY, or register the model again."
        )
    if (match := _LOGGED_SOURCE.fullmatch(version.source or "")) is None:
        return None
    model = if_visible(store.client.get_logged_model, model_id := match[1] or match[2])
    identity = model_id if model is None else _identity(model)
    return Source(uri, identity, version.name, model=model, version=version)


def _single_file(store: Store, version: Any) -> str | None:
    """The URI of a version's one file, if it has no folder. MLflow downloads nothing for those."""
    source = str(version.source or "")
    if not re.search(r"\.(?!v\d)[A-Za-z]\w+$", source) or source.startswith("models:"):
        return None
    parent, _, name = source.rpartition("/")
    beside = if_visible(mlflow.artifacts.list_artifacts, parent, None, None, store.tracking_uri)
    is_file = any(Path(item.path).name == name and not item.is_dir for item in beside or ())
    return source if is_file else None


def resolve_folder(
    store: Store, folder: Path, name: str, origin: str, work: Path | None = None
) -> Source:
    """Resolve a folder by its content, as the logged model that it is a true copy of, if any."""
    source = by_content(origin, name, folder)
    with store_errors(f"look up {origin}"):
        if work is not None and (original := _original(store, source, work)) is not None:
            return original
    return as_logged(store, source)


def as_logged(store: Store, source: Source, any_code: bool = False) -> Source:
    """`source` as the newest model that was logged for the same content, if there is one."""
    tag, value = (tags.FILE, source.file_hash) if any_code else (tags.CONTENT, source.identity)
    with store_errors(f"look up {source.uri}"):
        if experiments := store.own_experiments():
            query = f"tags.{tag} = '{value}'"
            search = store.client.search_logged_models
            for model in all_pages(search, experiment_ids=experiments, filter_string=query):
                if model.status == "READY":
                    uri = f"models:/{model.model_id}"
                    return replace(source, uri=uri, identity=_identity(model), model=model)
    return source


def downloaded(store: Store, source: Source, work: Path) -> Source:
    """Return the source with its files at hand."""
    if source.folder is not None:
        return source
    if source.version is not None and store.service.copies_files:
        folder = fetch(store, source.uri, work)
        read_version(store, VersionId.of(source.version))  # it is still the same version
        return replace(source, folder=folder, flavor=flavor_in(folder))
    # By id where that is allowed, because a version's number can be freed and given out again.
    try:
        folder = fetch(store, f"models:/{source.model.model_id}", work)
    except UsageError:
        if source.version is None:
            raise
        folder = fetch(store, source.uri, work)
    if not any(path.is_file() and path.name not in _NOT_CONTENT for path in folder.rglob("*")):
        raise UsageError(
            f"{source.uri} has no files: they were deleted, or never uploaded.\n"
            "Restore them in the artifact store, or log the model again."
        )
    return replace(source, folder=folder, flavor=flavor_in(folder))


def flavor_in(folder: Path, what: str = "The model") -> str:
    """The flavor that the MLflow model in `folder` is exported through."""
    return flavor_of(_description(folder, what)["flavors"])


def local_path(uri: str) -> Path | None:
    """The existing path that `uri` is, or None if it is a URI of something remote."""
    if uri.startswith("file:"):
        path = Path(url2pathname(urlsplit(uri).path))
    elif re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", uri) and not os.path.exists(uri):  # noqa: PTH110
        return None
    else:
        path = Path(uri).expanduser()
    if not uri or not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on long names
        guess = f"models:/{uri}" if uri.startswith("m-") else f"models:/{uri}/latest"
        hint = f" Did you mean '{guess}'?" if re.fullmatch(r"[\w-]+", uri) else ""
        raise UsageError(
            f"There is no file or folder '{uri}'.{hint}\n"
            f"A model is a path, or one of: {_URI_FORMS}."
        )
    return path.resolve()


def fetch(store: Store, uri: str, parent: Path) -> Path:
    """Download a file or folder to a new place below `parent`."""
    parent.mkdir(parents=True, exist_ok=True)
    into = tempfile.mkdtemp(prefix="download-", dir=parent)
    with store_errors(f"download {uri}"):
        try:
            return Path(
                mlflow.artifacts.download_artifacts(
                    uri,
                    dst_path=into,
                    tracking_uri=store.tracking_uri,
                    registry_uri=store.registry_uri,
                )
            )
        except (MlflowException, FileNotFoundError) as error:
            if isinstance(error, MlflowException) and not is_refusal(error):
                raise
            raise UsageError(
                f"Cannot download {uri}: {summarize(error, 300)}\n"
                f"Check the URI, and MLFLOW_TRACKING_URI. A model is one of: {_URI_FORMS}."
            ) from error


def _from_models_uri(store: Store, uri: str, work: Path) -> Source:
    match = re.fullmatch(r"models:/+([^/]+?)(?:/([^/]+)|@([^/@]+))?/?", uri)
    if match is None:
        raise UsageError(f"Cannot read the URI '{uri}'. Write one of: {_URI_FORMS}.")
    name, suffix, alias = match.groups()
    if suffix or alias:
        return resolve_version(store, find_version(store, name, suffix, alias), work)
    if (model := if_visible(store.client.get_logged_model, name)) is None:
        hint = "Check MLFLOW_TRACKING_URI."
        if not name.startswith("m-"):
            registered_model(store, name)
            hint = f"Did you mean 'models:/{name}/latest'?"
        raise UsageError(f"There is no logged model with the id '{name}'. {hint}")
    return Source(f"models:/{name}", _identity(model), model.name, model=model)


def _identity(model: Any) -> str:
    return str(model.tags.get(tags.CONTENT, model.model_id))


def _logged_model_behind(store: Store, version: Any) -> Any:
    """The SQL store leaves `ModelVersion.model_id` empty, so read `source`, following copies."""
    for _ in range(_MAX_COPIES):
        if match := re.fullmatch(r"models:/([^/@]+)/?", version.source or ""):
            return if_visible(store.client.get_logged_model, match[1])
        if match := re.fullmatch(r"runs:/([^/]+)/(.+?)/?", version.source or ""):
            run = if_visible(store.client.get_run, match[1])
            return run and logged_model_at(store, run, match[2])
        if match := re.search(r"[/_]models/(m-[0-9a-f]+)/artifacts/?$", version.source or ""):
            model = if_visible(store.client.get_logged_model, match[1])
            return model if model and _same_place(model.artifact_location, version.source) else None
        if (match := re.fullmatch(r"models:/([^/]+)/(\d+)", version.source or "")) is None:
            return None
        original = if_visible(store.client.get_model_version, match[1], match[2])
        if original is None or original.creation_timestamp > version.creation_timestamp:
            return None  # the original is gone, and its name and number may be another's now
        if _location_of(store, original) != _location_of(store, version):
            return None  # an older model was renamed to the original's name
        version = original
    return None


def _location_of(store: Store, version: Any) -> str | None:
    """Where MLflow loads it from. A copy keeps the place that its original had."""
    return if_visible(store.client.get_model_version_download_uri, version.name, version.version)


def _from_runs_uri(store: Store, uri: str, work: Path) -> Source:
    if (match := _RUNS_URI.fullmatch(uri)) is None:
        raise UsageError(f"Cannot read the URI '{uri}'. Write runs:/RUN_ID/NAME.")
    run_id, path = match.groups()
    if (run := if_visible(store.client.get_run, run_id)) is None:
        raise UsageError(f"There is no run '{run_id}'. Check the id, and MLFLOW_TRACKING_URI.")
    if inner := folder_in_logged_model(store, run, path):
        return by_content(uri, Path(path).name, fetch(store, inner, work), run=run)
    find = logged_model_at if uri.endswith("/") else logged_model_named
    if (model := find(store, run, path.lstrip("/"))) is not None:
        return Source(f"models:/{model.model_id}", model.model_id, model.name, model=model)
    if "MLmodel" not in own_names(store, run, path):
        names = {model.name for model in models_of(store, run)}
        names |= {item.path for item in store.client.list_artifacts(run_id) if item.is_dir}
        hint = "That folder has no MLmodel file." if path in names else suggest(path, names)
        raise UsageError(f"The run {run_id} has no model '{path}'. {hint}")
    folder = fetch(store, f"{run.info.artifact_uri}/{path}", work)
    return by_content(uri, Path(path).name, folder, run=run)


def _original(store: Store, copy: Source, work: Path) -> Source | None:
    """The logged model that a folder's MLmodel file names, if the folder still equals it."""
    assert copy.folder is not None
    description = _description(copy.folder)
    model_id, run_id = description.get("model_id"), description.get("run_id")
    try:
        if model_id and (model := if_visible(store.client.get_logged_model, str(model_id))):
            uri = f"models:/{model.model_id}"
            original = replace(copy, uri=uri, identity=model.model_id, name=model.name, model=model)
            if _same_place(model.artifact_location, copy.uri):
                return original
            return original if _content_hash(fetch(store, uri, work)) == copy.identity else None
        if run_id and not model_id and description.get("artifact_path"):
            original = _from_runs_uri(store, f"runs:/{run_id}/{description['artifact_path']}", work)
            return original if original.identity == copy.identity else None
    except UsageError:
        pass  # it comes from another store, or the original is gone
    return None


def _same_place(first: str, second: str) -> bool:
    return first.removeprefix("file://").rstrip("/") == second.removeprefix("file://").rstrip("/")


def by_content(uri: str, name: str, folder: Path, **holders: Any) -> Source:
    flavor = flavor_in(folder, uri)
    return Source(uri, _content_hash(folder), name, flavor, folder, **holders)


def _content_hash(folder: Path) -> str:
    hashes = {name: h for name, h in folder_hashes(folder).items() if name not in _NOT_CONTENT}
    return "sha256-" + hashlib.sha256(json.dumps(hashes).encode()).hexdigest()


def _description(folder: Path, what: str = "The model") -> dict[str, Any]:
    try:
        description = yaml.safe_load((folder / "MLmodel").read_text("utf-8"))
        if not isinstance(description, dict) or not isinstance(description.get("flavors"), dict):
            raise ValueError("it lists no flavors")
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(
            f"{what} is not an MLflow model: it has no MLmodel file.\n"
            "Name the folder that holds one, a model file, or a SavedModel's folder."
        ) from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UsageError(f"{what} has an unreadable MLmodel file: {summarize(error)}") from error
    return description
