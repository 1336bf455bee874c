"""Finds the published exports of a source."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from mlflow_export.records.manifest import CHECK_REVISION, Check, LibrarySize
from mlflow_export.records.results import Export
from mlflow_export.tracking import tags
from mlflow_export.tracking.resolve import Source
from mlflow_export.tracking.store import Store, all_pages, if_visible, store_errors

FLAVOR_PARAM = "source_flavor"


@dataclass(frozen=True)
class Published:
    """A complete export in the store."""

    model: Any

    @property
    def uri(self) -> str:
        return f"models:/{self.model.model_id}"

    @property
    def label(self) -> str:
        return str(self.model.tags[tags.LABEL])

    @property
    def key(self) -> str:
        return str(self.model.tags.get(tags.KEY, ""))

    @property
    def source_flavor(self) -> str:
        return str(self.model.params.get(FLAVOR_PARAM, ""))

    @property
    def revision(self) -> int:
        text = self.model.tags.get(tags.REVISION, "")
        return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 1

    @property
    def is_older(self) -> bool:
        """It has passed only an earlier revision of the check."""
        return self.revision < CHECK_REVISION

    @property
    def failure(self) -> str | None:
        """Why it failed a recheck."""
        reason: str | None = self.model.tags.get(tags.FAILED)
        return reason

    @property
    def replaces(self) -> list[str]:
        return str(self.model.tags.get(tags.REPLACES, "")).split()

    @property
    def libraries(self) -> tuple[LibrarySize, ...]:
        text = self.model.tags.get(tags.LIBRARIES, "[]")
        try:
            return TypeAdapter(tuple[LibrarySize, ...]).validate_json(text)
        except ValidationError:
            return ()

    def entry(self, reused: bool = False) -> Export:
        try:
            check = Check.model_validate_json(self.model.tags.get(tags.CHECK, ""))
            check = check.model_copy(update={"revision": self.revision})
        except ValidationError:
            check = None
        return Export(
            target=self.model.tags[tags.TARGET],
            label=self.label,
            status="verified",
            reused=reused,
            model_uri=self.uri,
            check=check,
            libraries=self.libraries,
            notes=self.model.tags.get(tags.NOTES, "").splitlines(),
            warnings=check.warnings if check else (),
        )


def find_by_key(
    store: Store, source: Source, label: str, key: str, thorough: bool = False
) -> tuple[list[Published], list[Published]]:
    """The exports with this key: those that stand, and those that are yet to be withdrawn.

    Of those that stand, one that needs no recheck is first, then the one that the source points
    to, then the newest. Unless `thorough`, an export that the source points to ends the search.
    """
    with store_errors(f"look up the exports of {source.uri}"):
        models = [m for m in _pointed_to(store, source, label) if m.tags.get(tags.KEY) == key]
        pointed = [Published(model) for model in models]
        if thorough or not pointed or any(f.is_older or f.failure or f.replaces for f in pointed):
            models += _search(store, source, tags.KEY, key)
    standing, failed = _sort_out(models)
    return sorted(standing, key=lambda found: found.is_older), failed


def find_by_label(store: Store, source: Source, label: str) -> Published | None:
    """The export that the source's pointer names, or else the newest with this label."""
    with store_errors(f"look up the exports of {source.uri}"):
        pointed, _ = _sort_out(_pointed_to(store, source, label))
    if pointed and not pointed[0].is_older:
        return pointed[0]
    labelled = {found.uri: found for found in find_all(store, source) if found.label == label}
    candidates = (*(found for found in pointed if found.uri in labelled), *labelled.values())
    return next(iter(candidates), None)


def find_all(store: Store, source: Source) -> list[Published]:
    """Newest first, without those that failed a recheck."""
    with store_errors(f"look up the exports of {source.uri}"):
        pointed = list(_pointed_to(store, source))
        elsewhere = [model.experiment_id for model in pointed]
        found = _search(store, source, tags.IDENTITY, source.identity, elsewhere)
        standing, _ = _sort_out((*found, *pointed))
    return sorted(standing, key=lambda found: -found.model.creation_timestamp)


def _sort_out(models: Iterable[Any]) -> tuple[list[Published], list[Published]]:
    """Those that stand, and those that failed a recheck: by their own tag, or their successor's."""
    exports = [Published(model) for model in {m.model_id: m for m in models}.values()]
    failed = {found.uri for found in exports if found.failure is not None}
    replaced = {(uri, found.key) for found in exports for uri in found.replaces}
    failed |= {f.uri for f in exports if f.is_older and (f.uri, f.key) in replaced}
    return [f for f in exports if f.uri not in failed], [f for f in exports if f.uri in failed]


def _pointed_to(store: Store, source: Source, label: str | None = None) -> Iterator[Any]:
    """A pointer may be stale, or inherited from a copied version, so each is checked.

    A withdrawn export counts here, since its pointer is yet to be removed.
    """
    holders = [holder.tags for holder in (source.version, source.model) if holder is not None]
    holders += [source.run.data.tags] if source.run is not None else []
    model_ids = dict.fromkeys(
        match[1]
        for holder in holders
        for name, value in holder.items()
        if (name == tags.pointer(label) if label else name.startswith(tags.PREFIX))
        and (match := re.fullmatch(r"models:/(m-[\w-]+)", value))
    )
    for model_id in model_ids:
        model = if_visible(store.client.get_logged_model, model_id)
        if _is_export_of(model, source) and label in (None, model.tags[tags.LABEL]):
            yield model


def _search(
    store: Store, source: Source, tag: str, value: str, elsewhere: Iterable[str] = ()
) -> Iterator[Any]:
    """Only where we write, so that a stranger's experiment cannot offer an export for reuse."""
    experiments = {source.experiment_id, *store.own_experiments(), *elsewhere} - {None}
    if not experiments or not re.fullmatch(r"[\w-]+", value):
        return
    for model in all_pages(
        store.client.search_logged_models,
        experiment_ids=list(experiments),
        filter_string=f"tags.{tag} = '{value}'",
        order_by=[{"field_name": "creation_timestamp", "ascending": False}],
    ):
        if model.status == "READY" and _is_export_of(model, source):
            yield model


def _is_export_of(model: Any, source: Source) -> bool:
    return (
        model is not None
        and (model.status == "READY" or tags.FAILED in model.tags)
        and model.tags.get(tags.IDENTITY) == source.identity
        and {tags.LABEL, tags.TARGET} <= model.tags.keys()
    )
