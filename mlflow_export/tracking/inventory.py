"""Lists all that the store holds, and finds what refers to each logged model."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from mlflow_export.tracking import tags
from mlflow_export.tracking.registry import list_versions
from mlflow_export.tracking.services import MLFLOW, is_databricks
from mlflow_export.tracking.store import Store, all_pages, if_visible, is_refusal, store_errors

_MODEL_ID = re.compile(r"m-[0-9a-f]{32}")
_EXPERIMENTS_A_SEARCH = 100
_REGISTERED_AS = "mlflow.modelVersions"  # MLflow's client writes it on a model that it registers


class Reference(NamedTuple):
    text: str
    is_pointer: bool = False


class Inventory:
    """The logged models and versions that we may see. Deleted experiments and runs count as
    holders of pointers, since they can be restored."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.versions = list(list_versions(store, ""))
        with store_errors("list the logged models"):
            self._experiments = self._list_experiments()
            self.models = list({model.model_id: model for model in self._models()}.values())

    def references(self) -> dict[str, list[Reference]]:
        """By model id."""
        labels = {model.tags[tags.LABEL] for model in self.models if is_export(model)}
        names = [tags.SOURCE, *map(tags.pointer, sorted(labels))]
        with store_errors("look for what points to the exports"):
            runs = [run for name in names for run in self._tagged_runs(name, "LIKE 'models:/m-%'")]
            return self._references(self.models, self.versions, self.models, runs)

    def references_now(self, model: Any) -> list[Reference]:
        """Ask again about one model, with searches that stay cheap in a large store."""
        uri = f"models:/{model.model_id}"
        names = [tags.pointer(model.tags[tags.LABEL])] if is_export(model) else []
        with store_errors(f"look for what points to {uri}"):
            self._experiments = self._list_experiments()
            queries = [f"tags.`{name}` = '{uri}'" for name in names]
            versions = self._versions_near(model, queries)
            queries.append(f"tags.{tags.IDENTITY} = '{model.model_id}'")
            holders = [holder for query in queries for holder in self._models(query)]
            runs = [r for n in (tags.SOURCE, *names) for r in self._tagged_runs(n, f"= '{uri}'")]
            return self._references([model], versions, holders, runs).get(model.model_id, [])

    def unseen_holder(self, model: Any) -> str | None:
        """Why a version that we could not list may need `model`."""
        source = re.fullmatch(r"models:/(.+)/(\d+)", model.tags.get(tags.SOURCE, ""))
        with store_errors(f"look for what points to models:/{model.model_id}"):
            if source and self._sight_of(source[1], source[2]) == "hidden":
                return f"{source[0]} may point to it, and you may not read that version"
            for name, number in _registrations(model):
                if self._sight_of(name, number) != "gone":
                    return f"it was registered as models:/{name}/{number}"
        return None

    def running_runs(self) -> list[Any]:
        active = [key for key, stage in self._experiments.items() if stage == "active"]
        with store_errors("list the unfinished runs"):
            return list(self._runs(active, "attributes.status = 'RUNNING'", ViewType.ACTIVE_ONLY))

    def _references(
        self, subjects: list[Any], versions: list[Any], models: list[Any], runs: list[Any]
    ) -> dict[str, list[Reference]]:
        found: dict[str, list[Reference]] = {}
        by_run_and_name: dict[tuple[str, str], list[str]] = {}
        for model in subjects:
            by_run_and_name.setdefault((model.source_run_id, model.name), []).append(model.model_id)
        holders: list[tuple[str, Mapping[str, str]]] = []
        for version in versions:
            uri, source = f"models:/{version.name}/{version.version}", self._location(version)
            holders.append((uri, version.tags))
            model_ids = _MODEL_ID.findall(f"{source} {getattr(version, 'model_id', '')}")
            if in_run := re.match(r"runs:/+(?:[^/]*@[^/]*/+)?([^/]+)/+(?:\./+)*([^/]+)", source):
                model_ids += by_run_and_name.get((in_run[1], in_run[2]), [])
            for model_id in model_ids:
                found.setdefault(model_id, []).append(Reference(f"it is registered as {uri}"))
        holders += [(f"models:/{model.model_id}", model.tags) for model in models]
        holders += [(f"the run {run.info.run_id}", run.data.tags) for run in runs]
        for holder, values in holders:
            for model_id, reference in _in_tags(holder, values):
                found.setdefault(model_id, []).append(reference)
        return found

    def _location(self, version: Any) -> str:
        """A copy's source names the original version, which may be gone while the files serve."""
        source = unquote(version.source or "")
        is_copy = source.startswith("models:") and not _MODEL_ID.search(source)
        if is_copy and not self.store.service.copies_files:
            ask = self.store.client.get_model_version_download_uri
            return unquote(if_visible(ask, version.name, version.version) or source)
        return source

    def _versions_near(self, model: Any, queries: list[str]) -> list[Any]:
        if not self.store.service.searches_by_tag:
            return list(list_versions(self.store, ""))
        queries = [*queries, f"source_path LIKE '%{model.model_id}%'"]
        if run_id := model.source_run_id:
            queries += [f"source_path LIKE '%{run_id}%'", f"run_id = '{run_id}'"]
        search = self.store.client.search_model_versions
        return [v for query in queries for v in all_pages(search, filter_string=query)]

    def _sight_of(self, name: str, number: str) -> str:
        try:
            self.store.client.get_model_version(name, number)
        except MlflowException as error:
            if not is_refusal(error):
                raise
            return "hidden" if error.error_code == "PERMISSION_DENIED" else "gone"
        return "seen"

    def _list_experiments(self) -> dict[str, str]:
        found = all_pages(self.store.client.search_experiments, view_type=ViewType.ALL)
        return {experiment.experiment_id: experiment.lifecycle_stage for experiment in found}

    def _models(self, query: str | None = None) -> Iterator[Any]:
        search = self.store.client.search_logged_models
        for some in _batches(self._experiments):
            yield from all_pages(search, experiment_ids=some, filter_string=query)

    def _tagged_runs(self, name: str, condition: str) -> Iterator[Any]:
        return self._runs(self._experiments, f"tags.`{name}` {condition}", ViewType.ALL)

    def _runs(self, experiments: Iterable[str], query: str, view: int) -> Iterator[Any]:
        search = self.store.client.search_runs
        for some in _batches(experiments):
            yield from all_pages(
                search, experiment_ids=some, filter_string=query, run_view_type=view
            )


def is_export(model: Any) -> bool:
    """Whatever its status. The label goes into filters, so it must be one that we could write."""
    has_tags = {tags.IDENTITY, tags.KEY, tags.TARGET, tags.LABEL} <= model.tags.keys()
    return has_tags and re.fullmatch(r"[\w-]+", model.tags[tags.LABEL]) is not None


def model_ids_in(text: str | None) -> list[str]:
    return _MODEL_ID.findall(text or "")


def size_of(store: Store, model_id: str) -> int | None:
    def below(path: str | None) -> int:
        items = store.client.list_logged_model_artifacts(model_id, path)
        return sum(below(item.path) if item.is_dir else item.file_size or 0 for item in items)

    try:
        return below(None)
    except Exception:  # each artifact store has errors of its own, and the size is a courtesy
        return None


def may_hide_things(store: Store) -> bool:
    """A server with permissions leaves out of a search, in silence, what the user may not read."""
    if store.service is not MLFLOW or is_databricks(store.tracking_uri):
        return True
    for uri in {store.tracking_uri, store.registry_uri.removeprefix("export+")}:
        if not uri.startswith("http"):
            continue
        login = get_default_host_creds(uri)
        with store_errors("ask the server who you are"):
            answer = http_request(login, "/api/2.0/mlflow/users/current", "GET")
        try:
            if not answer.json()["user"]["is_admin"]:
                return True
        except (ValueError, KeyError, TypeError):  # it has no basic auth, or an older one
            if login.username or login.token or login.auth or "@" in uri:
                return True
    return False


def _in_tags(holder: str, values: Mapping[str, str]) -> Iterator[tuple[str, Reference]]:
    for name, value in values.items():
        if name in (tags.SOURCE, tags.IDENTITY):
            reference = Reference(f"it is the source of {holder}")
        elif name == tags.EXPORT:
            reference = Reference(f"it is registered as {holder}")
        elif name.startswith(tags.PREFIX):
            reference = Reference(f"{holder} points to it", is_pointer=True)
        else:
            continue
        yield from ((model_id, reference) for model_id in model_ids_in(value))


def _registrations(model: Any) -> list[tuple[str, str]]:
    try:
        listed = json.loads(model.tags.get(_REGISTERED_AS, "[]"))
        return [(entry["name"], str(entry["version"])) for entry in listed]
    except (ValueError, KeyError, TypeError):
        return []


def _batches(experiments: Iterable[str]) -> Iterator[list[str]]:
    ids = list(experiments)
    return (ids[n : n + _EXPERIMENTS_A_SEARCH] for n in range(0, len(ids), _EXPERIMENTS_A_SEARCH))
