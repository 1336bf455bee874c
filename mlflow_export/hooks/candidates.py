"""The versions that rules may apply to, listed with as few requests as the registry allows."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from mlflow_export.hooks.catalog_candidates import catalog_candidates
from mlflow_export.hooks.rules import Rule
from mlflow_export.tracking import registry
from mlflow_export.tracking.store import Store


def candidates(
    store: Store, rules: Sequence[Rule], name: str | None, on_model: Callable[[Any], None]
) -> Iterator[tuple[Any, Collection[str]]]:
    """Each with its aliases, in the whole registry or of the model `name`.

    The listing covers the rules' addresses too. `on_model` first gets any models that are listed.
    """
    starts = []
    for rule in rules:
        starts.append(start := registry.WILDCARD.split(rule.model)[0])
        starts += [rule.register.start(start)] if rule.register else []
    prefix = os.path.commonprefix(starts)  # noqa: RUF071 - these are names, not paths
    if not store.service.searches:
        yield from catalog_candidates(store, rules, prefix, name, on_model)
        return
    aliases: dict[tuple[str, str], list[str]] = {}
    if any(rule.when.alias or rule.register for rule in rules):
        for model in registry.list_models(store, prefix, name):
            on_model(model)
            for alias, number in model.aliases.items():
                aliases.setdefault((model.name, str(number)), []).append(alias)
    for version in registry.list_versions(store, prefix, name):
        yield version, aliases.get((version.name, str(version.version)), ())
