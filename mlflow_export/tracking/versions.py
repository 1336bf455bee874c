"""Finds the registry version that a URI names, or says what the registry has instead."""

from __future__ import annotations

from typing import Any

from mlflow_export.errors import UsageError, suggest
from mlflow_export.tracking.registry import catalog_versions
from mlflow_export.tracking.store import Store, if_visible


def registered_model(store: Store, name: str) -> Any:
    store.service.require_name(name)
    if (registered := if_visible(store.client.get_registered_model, name)) is None:
        names = [model.name for model in store.client.search_registered_models(max_results=1000)]
        hint = suggest(name, names) if names else "It is empty; check MLFLOW_TRACKING_URI."
        raise UsageError(f"The registry has no model '{name}'. {hint}")
    return registered


def find_version(store: Store, name: str, suffix: str | None, alias: str | None) -> Any:
    """`suffix` is a number, a stage or `latest`."""
    client, service = store.client, store.service
    service.require_name(name)
    if alias is not None:
        service.require_aliases(f"models:/{name}@{alias}")
        if version := if_visible(client.get_model_version_by_alias, name, alias):
            return version
        aliases = registered_model(store, name).aliases
        raise UsageError(f"The model '{name}' has no alias '{alias}'. {suggest(alias, aliases)}")
    assert suffix is not None
    if suffix.isdecimal() and (version := if_visible(client.get_model_version, name, suffix)):
        return version
    model = registered_model(store, name)
    latest = model.latest_versions or []
    if not service.searches:
        latest = [v for v in catalog_versions(store, name) if v.status == "READY"]
    newest = max((int(version.version) for version in latest), default=None)
    if suffix.lower() == "latest" and newest:
        return client.get_model_version(name, str(newest))
    if suffix.isdecimal() or suffix.lower() == "latest":
        hint = f"Its newest is {newest}." if newest else "It has none."
        raise UsageError(f"The model '{name}' has no version {suffix}. {hint}")
    if staged := [v for v in latest if suffix.lower() == (v.current_stage or "").lower()]:
        return max(staged, key=lambda version: int(version.version))
    if suffix in model.aliases:
        hint = f"Did you mean the alias, 'models:/{name}@{suffix}'?"
    else:
        service.require_stages(f"models:/{name}/{suffix}")
        hint = suggest(suffix, {version.current_stage for version in latest} | {"latest"})
    raise UsageError(f"The model '{name}' has no version in the stage '{suffix}'. {hint}")
