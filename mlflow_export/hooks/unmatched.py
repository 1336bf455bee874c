"""Warns of a rule that matches no version, and says which of its halves is at fault."""

from __future__ import annotations

import difflib
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mlflow_export.errors import StoreError
from mlflow_export.hooks.logs import event
from mlflow_export.hooks.plan import Plan
from mlflow_export.hooks.rules import Rule
from mlflow_export.tracking import registry
from mlflow_export.tracking.addresses import is_address
from mlflow_export.tracking.store import Store


class Unmatched:
    """Warns once of each rule, and again only if it has matched in between."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._told: set[tuple[str, str]] = set()

    def among(self, plans: Iterable[Plan], rules: Sequence[Rule]) -> Iterator[Plan]:
        """Pass on the plans of a whole sweep, and warn at their end."""
        matched: set[tuple[str, str]] = set()
        for found in plans:
            matched |= {_meaning(rule) for rule in found.rules}
            yield found
        idle = {_meaning(rule): rule for rule in rules if _meaning(rule) not in matched}
        untold = [rule for meaning, rule in idle.items() if meaning not in self._told]
        self._told = set(idle)
        models = self._models(untold) if untold else None
        for rule in untold:
            cause = "" if models is None else f": {_cause(rule, models)}"
            message = f"the rule on line {rule.line} matches nothing{cause}"
            event("rule_unused", message, logging.WARNING, rule_line=rule.line)

    def _models(self, rules: Sequence[Rule]) -> list[Any] | None:
        """Also those that no rule names, where listing them takes no request for each."""
        patterns = [rule.model for rule in rules]
        try:
            return list(registry.list_models(self._store, "", patterns=patterns))
        except StoreError:
            return None


def _meaning(rule: Rule) -> tuple[str, str]:
    return rule.model, str(rule.when)


def _cause(rule: Rule, models: Sequence[Any]) -> str:
    covered = [model for model in models if rule.covers(model.name)]
    covered = [model for model in covered if not (rule.is_pattern and is_address(model))]
    if not covered:
        stem = re.sub(r"[*?]|\[.*?\]", "", rule.model)
        which = "has the name" if stem == rule.model else "has a name that fits"
        hint = _near(stem, (model.name for model in models))
        return f"no registered model that the watcher may see {which} '{rule.model}'.{hint}"
    which = f"'{covered[0].name}'" if len(covered) == 1 else f"the {len(covered)} models it names"
    hint = _near(rule.when.alias or "", (alias for model in covered for alias in model.aliases))
    return f"no version of {which} {rule.when}.{hint}"


def _near(given: str, known: Iterable[str]) -> str:
    folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(given.casefold(), folded, n=1)
    return f" Did you mean '{folded[close[0]]}'?" if close else ""
