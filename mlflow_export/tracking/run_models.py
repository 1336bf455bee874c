"""Which model MLflow loads for `runs:/RUN/PATH`.

For a plain name, it downloads the run's own files, and over them those of the run's newest
LoggedModel of that name, whatever its status or step. For a PATH with a slash in it, and for a
version that has the URI as its source, the run's own files come first.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from typing import Any

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from mlflow_export.errors import UsageError
from mlflow_export.tracking.services import is_databricks
from mlflow_export.tracking.store import Store, all_pages, if_visible


def models_of(store: Store, run: Any, name: str | None = None) -> list[Any]:
    """The run's LoggedModels, in MLflow's order: newest first. An MLflow 2 server has none."""
    query: str | None = f"source_run_id = '{run.info.run_id}'"
    if is_databricks(store.tracking_uri):  # which has no such filter
        query = f"name = '{name}'" if name and "'" not in name else None
    arguments = {"experiment_ids": [run.info.experiment_id], "filter_string": query}
    found = if_visible(lambda: list(all_pages(store.client.search_logged_models, **arguments)))
    return [m for m in found or () if m.source_run_id == run.info.run_id and name in (None, m.name)]


def own_names(store: Store, run: Any, path: str) -> set[str]:
    """`MlflowClient.list_artifacts` would mix in the files of a LoggedModel with that name."""
    return {posixpath.basename(item.path) for item in _list(store, run.info.artifact_uri, path)}


def logged_model_at(store: Store, run: Any, path: str) -> Any:
    """The LoggedModel that is loaded for a PATH with a slash, or as a version's source."""
    model = _newest(store, run, path.strip("/"))
    return None if model is None or "MLmodel" in own_names(store, run, path) else model


def folder_in_logged_model(store: Store, run: Any, path: str) -> str | None:
    """The URI of the model that PATH names inside a LoggedModel, if the run has nothing there."""
    name, _, inner = path.partition("/")
    if not inner or (model := _newest(store, run, name)) is None or own_names(store, run, path):
        return None
    is_model = "MLmodel" in _files(store, model.artifact_location, inner)
    return f"{model.artifact_location}/{inner}" if is_model else None


def logged_model_named(store: Store, run: Any, name: str) -> Any:
    """The LoggedModel that `runs:/RUN/NAME` loads. Raises where that is a mixture, or no model."""
    if (model := _newest(store, run, name)) is None:
        return None
    own = set(_files(store, run.info.artifact_uri, name))
    if not own and model.status == "READY":
        return model
    logged = set(_files(store, model.artifact_location, ""))
    if own and not logged:
        return None
    uri, other = f"runs:/{run.info.run_id}/{name}", f"models:/{model.model_id}"
    if "MLmodel" not in logged | own:
        raise UsageError(
            f"{uri} stands for the run's newest model of that name, {other}, which is "
            f"{model.status} and has no MLmodel file.\nName another by its URI, models:/m-ID."
        )
    folders = {file.partition("/")[0] for file in logged if "/" in file}
    # A loader reads whole folders, and what an unfinished model lacks, the run may supply.
    is_complete = model.status == "READY" and "MLmodel" in logged
    if mixed := [f for f in own - logged if not is_complete or f.partition("/")[0] in folders]:
        raise UsageError(
            f"{uri} names both files of the run and the logged model {other}, and MLflow would "
            f"load a mixture of them, with the run's {min(mixed)}.\n"
            f"Name one: {other}, or {run.info.artifact_uri}/{name}."
        )
    return model


def _newest(store: Store, run: Any, name: str) -> Any:
    return next(iter(models_of(store, run, name)), None)


def _files(store: Store, location: str, folder: str, below: str = "") -> Iterator[str]:
    for item in _list(store, location, posixpath.join(folder, below).strip("/")):
        name = posixpath.join(below, posixpath.basename(item.path))
        yield from _files(store, location, folder, name) if item.is_dir else [name]


def _list(store: Store, location: str, path: str) -> list[Any]:
    repository = get_artifact_repository(location, tracking_uri=store.tracking_uri)
    return if_visible(repository.list_artifacts, path or None) or []
