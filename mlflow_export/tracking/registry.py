"""Lists the registry in bulk, and tags a version without mistaking it for its successor."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

from mlflow.exceptions import MlflowException

from mlflow_export.errors import ExportError, summarize
from mlflow_export.tracking.store import Store, all_pages, if_visible, is_refusal, store_errors

_MODELS_A_PAGE = 1000
_VERSIONS_A_PAGE = 5000
_NEEDS_QUOTING = re.compile(r"[^\w .-]")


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


def list_versions(store: Store, prefix: str, name: str | None = None) -> Iterator[Any]:
    """The versions of `name`, or at least those whose names start with `prefix`. No aliases."""
    with store_errors("list the registry's versions"):
        for version in all_pages(
            store.client.search_model_versions,
            filter_string=_name_filter(prefix, name),
            max_results=_VERSIONS_A_PAGE,
            # The default order is by last change, which moves versions between pages as we read.
            order_by=["name ASC"],
        ):
            if name in (None, version.name):
                yield version


def list_aliases(
    store: Store, prefix: str, name: str | None = None
) -> dict[tuple[str, str], list[str]]:
    """The aliases of the same versions, by name and number."""
    aliases: dict[tuple[str, str], list[str]] = {}
    with store_errors("list the registry's models"):
        for model in all_pages(
            store.client.search_registered_models,
            filter_string=_name_filter(prefix, name),
            max_results=_MODELS_A_PAGE,
        ):
            for alias, number in model.aliases.items():
                aliases.setdefault((model.name, str(number)), []).append(alias)
    return aliases


def read_version(store: Store, which: VersionId) -> Any:
    """The version as it is now, with its aliases."""
    with store_errors(f"look up {which.uri}"):
        version = if_visible(store.client.get_model_version, which.name, which.number)
    if version is None or version.creation_timestamp != which.created:
        raise VersionGoneError(f"{which.uri} was deleted.")
    return version


def write_tags(store: Store, which: VersionId, values: Mapping[str, str | None]) -> None:
    """Set the tags in order; None deletes one."""
    current = read_version(store, which).tags
    with store_errors(f"tag {which.uri}"):
        try:
            for key, value in values.items():
                if value is None and key in current:
                    store.client.delete_model_version_tag(which.name, which.number, key)
                elif value != current.get(key):
                    store.client.set_model_version_tag(which.name, which.number, key, value)
        except (MlflowException, NotImplementedError) as error:
            if isinstance(error, MlflowException) and not is_refusal(error):
                raise
            read_version(store, which)
            raise TagRefusedError(
                f"Cannot tag {which.uri}: {summarize(error, 200)}\n"
                "Give the watcher's user the right to edit the model."
            ) from error


def _name_filter(prefix: str, name: str | None) -> str | None:
    """MLflow's filters have no escapes, so a character that would need one becomes a wildcard."""
    if name is not None and not _NEEDS_QUOTING.search(name):
        return f"name = '{name}'"
    return f"name LIKE '{_NEEDS_QUOTING.sub('_', start)}%'" if (start := name or prefix) else None
