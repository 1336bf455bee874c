"""A sweep's listing on Unity Catalog, where each version's tags take a request of their own."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from mlflow_export.hooks.rules import Rule
from mlflow_export.tracking import addresses, registry, tags
from mlflow_export.tracking.store import Store, if_visible, store_errors


def catalog_candidates(
    store: Store,
    rules: Sequence[Rule],
    prefix: str,
    name: str | None,
    on_model: Callable[[Any], None],
) -> Iterator[tuple[Any, Collection[str]]]:
    """Only the versions that a rule names, and their counterparts in the rule's addresses."""
    names = registry.catalog_names(store, prefix, name, [rule.model for rule in rules])
    listed: set[str] = set()
    seen: set[tuple[str, str]] = set()
    for each in sorted(names, key=len):  # so that a source comes before its addresses
        covering = [r for r in rules if r.covers(each) and not (r.is_pattern and each in listed)]
        versions = _named_by(store, covering, each)
        for address, its_rules in _addresses_of(store, covering, each).items():
            model = addresses.read_model(store, address)
            if model is not None:
                on_model(model)
            if model is not None and addresses.is_address(model):
                listed.add(address)
                versions += _with_notice(store, each, model)
                if name is None:
                    versions += _named_by(store, its_rules, address, ever=True)
        for version in versions:
            if (key := (version.name, str(version.version))) not in seen:
                seen.add(key)
                yield version, version.aliases


def _named_by(store: Store, rules: Sequence[Rule], name: str, ever: bool = False) -> list[Any]:
    """`ever` lifts the rules' dates."""
    versions: list[Any] = []
    if dates := [rule.when.created_since for rule in rules if rule.when.created_since]:
        since = 0 if ever else min(dates).timestamp()
        versions += registry.list_versions(store, "", name, since=since)
    for alias in sorted({rule.when.alias for rule in rules if rule.when.alias}):
        is_found = any(alias in version.aliases for version in versions)
        if not is_found and (version := registry.version_by_alias(store, name, alias)):
            version.aliases = sorted({alias, *version.aliases})
            versions.append(version)
    return versions


def _addresses_of(store: Store, rules: Sequence[Rule], name: str) -> dict[str, list[Rule]]:
    found: dict[str, list[Rule]] = {}
    for rule in rules:
        for label in rule.recipes:
            if rule.register and store.service.is_name(address := rule.register.of(name, label)):
                found.setdefault(address, []).append(rule)
    return found


def _with_notice(store: Store, source: str, address: Any) -> list[Any]:
    """The versions that the address says it is behind, which may have lost their alias since."""
    text = " ".join(v for key, v in address.tags.items() if key.startswith(tags.BEHIND_PREFIX))
    numbers = set(re.findall(rf"models:/{re.escape(source)}/(\d+)", text))
    with store_errors(f"look up the versions of {source}"):
        found = [if_visible(store.client.get_model_version, source, n) for n in sorted(numbers)]
    return [version for version in found if version is not None]
