"""Reads what the registry holds, for `audit`: the versions in use, and what became of exports."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow_export.errors import UsageError
from mlflow_export.records.audits import KnownExport, State
from mlflow_export.tracking import lookup, registry, tags
from mlflow_export.tracking.addresses import is_address
from mlflow_export.tracking.damage import damage_of
from mlflow_export.tracking.lookup import Published
from mlflow_export.tracking.resolve import Source
from mlflow_export.tracking.store import Store, all_pages, if_visible, store_errors

_STAGES_IN_USE = ("Staging", "Production")
_STATUS = re.compile(r"(\w+): (?:\w+: cannot .*?\n)?(.*?)(?: \[stamp=[^\[\]]*\])?", re.DOTALL)
_EXPORT_URI = re.compile(r"models:/(m-[\w-]+)")


@dataclass(frozen=True)
class InUse:
    version: Any
    aliases: tuple[str, ...]
    stage: str | None
    is_latest: bool


def versions_in_use(store: Store, pattern: str) -> dict[str, list[InUse]]:
    """By name, for each matching model that is not one of ours. The newest version is first."""
    _require_existing(store.registry_uri)
    prefix = re.split(r"[*?\[]", pattern)[0]
    models = {
        model.name: model
        for model in registry.list_models(store, prefix, patterns=[pattern])
        if fnmatch.fnmatchcase(model.name, pattern) and not is_address(model)
    }
    ready: dict[str, list[Any]] = {name: [] for name in sorted(models)}
    for version in registry.list_versions(store, prefix, patterns=[pattern]):
        if version.name in ready and version.status == "READY":
            ready[version.name].append(version)
    return {name: list(_in_use(models[name], versions)) for name, versions in ready.items()}


def known_exports(store: Store, version: Any, source: Source | None) -> list[KnownExport]:
    """`source` is None if the version's files cannot be had; then only its tags tell."""
    found = [_known(store, export) for export in lookup.find_all(store, source)] if source else []
    found += [_known(store, export) for export in _withdrawn(store, source)] if source else []
    seen = {export.model_uri for export in found}
    named, watched = {}, []
    for holder in (getattr(source, "model", None), version):
        for name, value in (holder.tags if holder else {}).items():
            if name.startswith(tags.PREFIX) and name not in (tags.SOURCE, tags.ORIGIN):
                named[value] = name.removeprefix(tags.PREFIX)
            elif name.startswith(tags.STATUS_PREFIX) and (status := _STATUS.fullmatch(value)):
                label = name.removeprefix(tags.STATUS_PREFIX)
                if status[1] == "verified":
                    named[status[2]] = label
                elif status[1] == "running":
                    watched.append(KnownExport(label=label, state="running"))
                else:
                    watched.append(
                        KnownExport(label=label, state="refused", reason=status[2].strip())
                    )
    with store_errors(f"look up the exports of {version.name}"):
        for uri, label in named.items():
            if uri in seen or (match := _EXPORT_URI.fullmatch(uri)) is None:
                continue
            if (model := if_visible(store.client.get_logged_model, match[1])) is None:
                reason = "It is deleted, or you may not read it"
                found.append(
                    KnownExport(label=label, state="deleted", model_uri=uri, reason=reason)
                )
            elif source is None and tags.LABEL in model.tags:
                found.append(_known(store, Published(model)))
    return found + watched


def _in_use(model: Any, versions: list[Any]) -> Iterator[InUse]:
    for place, version in enumerate(sorted(versions, key=lambda own: -int(own.version))):
        aliases = [a for a, number in model.aliases.items() if str(number) == str(version.version)]
        stage = version.current_stage if version.current_stage in _STAGES_IN_USE else None
        if aliases or stage or place == 0:
            yield InUse(version, tuple(sorted(aliases)), stage, place == 0)


def _withdrawn(store: Store, source: Source) -> list[Published]:
    with store_errors(f"look up the exports of {source.uri}"):
        if not (experiments := {source.experiment_id, *store.own_experiments()} - {None}):
            return []
        models = all_pages(
            store.client.search_logged_models,
            experiment_ids=list(experiments),
            filter_string=f"tags.{tags.IDENTITY} = '{source.identity}'",
        )
        return [Published(m) for m in models if {tags.FAILED, tags.LABEL} <= m.tags.keys()]


def _known(store: Store, export: Published) -> KnownExport:
    state: State = "older revision" if export.is_older else "verified"
    if (reason := export.failure) is not None:
        state = "failed a recheck"
    elif (reason := damage_of(store, export.model)) is not None:
        state = "damaged"
    return KnownExport(
        label=export.label,
        state=state,
        model_uri=export.uri,
        revision=export.revision,
        reason=reason or "",
    )


def _require_existing(uri: str) -> None:
    """To open a SQLite store that is not there would create it."""
    scheme, _, path = uri.partition(":///")
    file = Path(path.partition("?")[0])
    if scheme.endswith("sqlite") and file.is_absolute() and not file.exists():
        raise UsageError(f"There is no registry at {file}. Set MLFLOW_TRACKING_URI to yours.")
