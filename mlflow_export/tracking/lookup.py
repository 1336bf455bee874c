"""Finds the published exports of a source."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from mlflow_export.records.manifest import Check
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
    def source_flavor(self) -> str:
        return str(self.model.params.get(FLAVOR_PARAM, ""))

    def entry(self, reused: bool = False) -> Export:
        try:
            check = Check.model_validate_json(self.model.tags.get(tags.CHECK, ""))
        except ValidationError:
            check = None
        return Export(
            target=self.model.tags[tags.TARGET],
            label=self.label,
            status="verified",
            reused=reused,
            model_uri=self.uri,
            check=check,
            notes=self.model.tags.get(tags.NOTES, "").splitlines(),
            warnings=check.warnings if check else (),
        )


def find_by_key(store: Store, source: Source, label: str, key: str) -> Published | None:
    """The export with this key: the one that the source points to, or else the newest."""
    with store_errors(f"look up the exports of {source.uri}"):
        for candidates in (
            _pointed_to(store, source, label),
            _search(store, source, tags.KEY, key),
        ):
            for model in candidates:
                if model.tags.get(tags.KEY) == key:
                    return Published(model)
    return None


def find_by_label(store: Store, source: Source, label: str) -> Published | None:
    """The export that the source's pointer names, or else the newest with this label."""
    with store_errors(f"look up the exports of {source.uri}"):
        pointed = next(_pointed_to(store, source, label), None)
    if pointed is not None:
        return Published(pointed)
    return next((found for found in find_all(store, source) if found.label == label), None)


def find_all(store: Store, source: Source) -> list[Published]:
    """Newest first."""
    with store_errors(f"look up the exports of {source.uri}"):
        pointed = list(_pointed_to(store, source))
        elsewhere = [model.experiment_id for model in pointed]
        found = _search(store, source, tags.IDENTITY, source.identity, elsewhere)
        models = {model.model_id: model for model in (*found, *pointed)}
    newest_first = sorted(models.values(), key=lambda model: -model.creation_timestamp)
    return [Published(model) for model in newest_first]


def _pointed_to(store: Store, source: Source, label: str | None = None) -> Iterator[Any]:
    """A pointer may be stale, or inherited from a copied version, so each is checked."""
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
        if _is_export_of(model, source):
            yield model


def _is_export_of(model: Any, source: Source) -> bool:
    return (
        model is not None
        and model.status == "READY"
        and model.tags.get(tags.IDENTITY) == source.identity
        and {tags.LABEL, tags.TARGET} <= model.tags.keys()
    )
