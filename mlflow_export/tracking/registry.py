"""Lists the registry in bulk, and tags a version without mistaking it for its successor."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, Self

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from mlflow_export.errors import ExportError, StoreError, summarize
from mlflow_export.tracking.store import Store, all_pages, if_visible, is_refusal, store_errors

_MODELS_A_PAGE = 1000
_VERSIONS_A_PAGE = 5000
_VERSIONS_A_CATALOG_PAGE = 1000
_NEEDS_QUOTING = re.compile(r"[^\w .-]")
WILDCARD = re.compile(r"[*?\[]")


class VersionId(NamedTuple):
    name: str
    number: str
    created: int
    """Deleting a model frees its name and numbers, but not this."""

    @classmethod
    def of(cls, version: Any) -> Self:
        return cls(version.name, str(version.version), version.creation_timestamp)

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"


class VersionGoneError(ExportError):
    """The version was deleted, or its model was renamed."""


class TagRefusedError(ExportError):
    """The registry has no version tags, or we may not set them."""


def list_models(
    store: Store, prefix: str, name: str | None = None, patterns: Collection[str] = ()
) -> Iterator[Any]:
    """The model `name`, or at least those that start with `prefix` and match any of `patterns`.

    Each has its tags and aliases, which on Unity Catalog takes a request a model.
    """
    client = store.client
    with store_errors("list the registry's models"):
        if store.service.searches:
            query = _name_filter(prefix, name)
            search = client.search_registered_models
            found = all_pages(search, filter_string=query, max_results=_MODELS_A_PAGE)
        else:
            names = catalog_names(store, prefix, name, patterns)
            found = (if_visible(client.get_registered_model, each) for each in names)
        yield from (model for model in found if model and name in (None, model.name))


def list_versions(
    store: Store,
    prefix: str,
    name: str | None = None,
    patterns: Collection[str] = (),
    since: float = 0,
) -> Iterator[Any]:
    """The versions of the same models, at least those created `since`, in seconds.

    Each has its tags, which on Unity Catalog takes a request a version, but not its aliases.
    """
    with store_errors("list the registry's versions"):
        if store.service.searches:
            found = _searched_versions(store, _name_filter(prefix, name))
            yield from (version for version in found if name in (None, version.name))
            return
        for each in catalog_names(store, prefix, name, patterns):
            for listed in catalog_versions(store, each):
                if listed.creation_timestamp >= since * 1000 and (whole := _whole(store, listed)):
                    yield whole


def catalog_names(
    store: Store, prefix: str, name: str | None, patterns: Collection[str]
) -> list[str]:
    """Unity Catalog's search takes no filter. Exact names need none, though they may not exist."""
    names = [name] if name else list(patterns)
    if not name and (not patterns or any(map(WILDCARD.search, patterns))):
        with store_errors("list the registry's models"):
            found = all_pages(store.client.search_registered_models, max_results=_MODELS_A_PAGE)
            names = [model.name for model in found if model.name.startswith(prefix)]
    return [
        each
        for each in dict.fromkeys(names)
        if store.service.is_name(each)
        and any(fnmatch.fnmatchcase(each, pattern) for pattern in patterns or "*")
    ]


def catalog_versions(store: Store, name: str) -> list[Any]:
    """As Unity Catalog lists them: `tags` and `aliases` are methods that raise."""
    if "'" in name:
        raise StoreError(f"Cannot list the versions of {name}: a filter cannot hold its quote.")
    search, query = store.client.search_model_versions, f"name = '{name}'"
    pages = all_pages(search, filter_string=query, max_results=_VERSIONS_A_CATALOG_PAGE)
    return if_visible(list, pages) or []


def version_by_alias(store: Store, name: str, alias: str) -> Any:
    with store_errors(f"look up models:/{name}@{alias}"):
        return if_visible(store.client.get_model_version_by_alias, name, alias)


def read_version(store: Store, which: VersionId) -> Any:
    """The version as it is now, with its aliases."""
    with store_errors(f"look up {which.uri}"):
        version = if_visible(store.client.get_model_version, which.name, which.number)
    if version is None or version.creation_timestamp != which.created:
        raise VersionGoneError(f"{which.uri} was deleted.")
    return version


def write_tags(store: Store, which: VersionId, values: Mapping[str, str | None]) -> None:
    """Set the tags in order, cut to the registry's limit; None deletes one.

    One that is refused does not hold up the rest, since a version may just have no room for it.
    """
    current = read_version(store, which).tags
    refusal: Exception | None = None
    with store_errors(f"tag {which.uri}"):
        for key, value in values.items():
            try:
                if value is None and current.get(key):
                    _delete_tag(store, which, key)
                elif value is not None and value != current.get(key):
                    text = store.service.fitted(value)
                    store.client.set_model_version_tag(which.name, which.number, key, text)
            except (MlflowException, NotImplementedError) as error:
                if isinstance(error, MlflowException) and not is_refusal(error):
                    raise
                refusal = refusal or error
    if refusal is not None:
        read_version(store, which)
        advice = "Give this user the right to edit the model."
        if not store.service.tags:
            advice = f"There are no tags in {store.service.title}."
        elif getattr(refusal, "error_code", None) != "PERMISSION_DENIED":
            advice = "If the version has as many tags as the registry allows, delete some."
        raise TagRefusedError(
            f"Cannot tag {which.uri}: {summarize(refusal, 200)}\n{advice}"
        ) from refusal


def _delete_tag(store: Store, which: VersionId, key: str) -> None:
    """Under basic auth, to delete a tag takes MANAGE, and to empty it only EDIT."""
    try:
        store.client.delete_model_version_tag(which.name, which.number, key)
    except MlflowException as error:
        if error.error_code != "PERMISSION_DENIED":
            raise
        store.client.set_model_version_tag(which.name, which.number, key, "")


def _searched_versions(store: Store, query: str | None) -> Iterator[Any]:
    if query is None and not store.service.searches_by_tag:
        query = "name LIKE '%'"
    return all_pages(
        store.client.search_model_versions,
        filter_string=query,
        max_results=_VERSIONS_A_PAGE,
        # The default order is by last change, which moves versions between pages as we read.
        order_by=["name ASC"],
    )


def _whole(store: Store, listed: Any) -> Any:
    if store.service.tags:
        return if_visible(store.client.get_model_version, listed.name, listed.version)
    return ModelVersion(
        listed.name,
        listed.version,
        listed.creation_timestamp,
        listed.last_updated_timestamp,
        listed.description,
        source=listed.source,
        run_id=listed.run_id,
        status=listed.status,
    )


def _name_filter(prefix: str, name: str | None) -> str | None:
    """MLflow's filters have no escapes, so a character that would need one becomes a wildcard."""
    if name is not None and not _NEEDS_QUOTING.search(name):
        return f"name = '{name}'"
    return f"name LIKE '{_NEEDS_QUOTING.sub('_', start)}%'" if (start := name or prefix) else None
