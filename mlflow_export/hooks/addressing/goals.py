"""Gathers, from a listing of the registry, what the rules ask of each address and what it holds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mlflow_export.hooks.addressing.steps import Candidate, Goal
from mlflow_export.hooks.plan import Plan, Want
from mlflow_export.hooks.rules import Rule
from mlflow_export.tracking import tags
from mlflow_export.tracking.addresses import (
    ACTIVE_STAGES,
    Address,
    Mark,
    Owner,
    Version,
    holds_export,
    is_address,
)
from mlflow_export.tracking.registry import VersionId

_MAX_REASON = 300

Notices = Mapping[tuple[VersionId, str], str]
"""Those on a source's versions, by version and tag."""


@dataclass
class _Draft:
    rule_line: int
    candidates: dict[VersionId, Candidate] = field(default_factory=dict)
    holders: dict[Mark, VersionId | None] = field(default_factory=dict)


class Sight:
    """Is shown each model, version and plan of a survey, and keeps what addresses depend on."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [rule for rule in rules if rule.register is not None]
        self._models: dict[str, Address] = {}
        self._versions: dict[str, list[Version]] = defaultdict(list)
        self._drafts: dict[str, dict[tuple[str, str], _Draft]] = {}
        self.notices: dict[str, dict[tuple[VersionId, str], str]] = defaultdict(dict)

    def see_model(self, model: Any) -> None:
        self._models[model.name] = address = Address.of(model)
        if is_address(model):  # its source may be gone, or have no version that a rule applies to
            source = address.tags[tags.REGISTERED_FROM]
            if source.startswith("models:/"):
                self._drafts_of(source.removeprefix("models:/"))

    def see_version(self, version: Any) -> None:
        model = self._models.get(version.name)
        if holds_export(version) or (model is not None and tags.REGISTERED_FROM in model.tags):
            self._versions[version.name].append(Version.of(version))
        for key, value in version.tags.items():
            if key.startswith(tags.BEHIND_PREFIX) and value:
                self.notices[version.name][VersionId.of(version), key] = value
                self._drafts_of(version.name)

    def see_plan(self, plan: Plan) -> None:
        name, wants = plan.id.name, {want.label: want for want in plan.wants}
        for rule in plan.rules:
            if rule.register is None:
                continue
            for label in rule.recipes:
                address = rule.register.of(name, label)
                draft = self._drafts_of(name)[address, label]
                candidate = _candidate(plan.id, wants[label], rule, address)
                draft.candidates.setdefault(plan.id, candidate)
                if mark := _mark_of(rule):
                    rivals = filter(None, (draft.holders[mark], plan.id))
                    draft.holders[mark] = max(rivals, key=_by_number)

    def sources(self) -> list[str]:
        return [name for name, drafts in self._drafts.items() if drafts]

    def goals(self, name: str) -> Iterator[Goal]:
        for (address, label), draft in self._drafts_of(name).items():
            candidates = [draft.candidates[id] for id in sorted(draft.candidates, key=_by_number)]
            yield Goal(address, Owner.of(name, label), draft.rule_line, candidates, draft.holders)

    def address(self, name: str) -> Address:
        if (model := self._models.get(name)) is None:
            return Address(name)
        versions = sorted(self._versions.get(name, ()), key=lambda version: version.number)
        return replace(model, versions=versions)

    def _drafts_of(self, name: str) -> dict[tuple[str, str], _Draft]:
        if name not in self._drafts:
            drafts = self._drafts.setdefault(name, {})
            for rule in self._rules:
                assert rule.register is not None
                for label in rule.recipes if rule.covers(name) else ():
                    key = rule.register.of(name, label), label
                    draft = drafts.setdefault(key, _Draft(rule.line))
                    if mark := _mark_of(rule):
                        draft.holders[mark] = None
        return self._drafts[name]


def _mark_of(rule: Rule) -> Mark | None:
    """`None` and `Archived` hold whatever is not in use, so there is nothing to follow in them."""
    if rule.when.alias:
        return Mark(rule.when.alias)
    return Mark(str(rule.when.stage), True) if rule.when.stage in ACTIVE_STAGES else None


def _candidate(version: VersionId, want: Want, rule: Rule, address: str) -> Candidate:
    first, label = want.rule, want.label
    is_same_address = first.register and first.register.of(version.name, label) == address
    if first.recipes[label] != rule.recipes[label] and not is_same_address:
        return Candidate(
            version,
            refusal=f"the rule on line {first.line} gives it the label {label} with other options. "
            f"Set {want.target.route.name}.variant in one of the two rules",
        )
    if (state := want.state) is None or state.status == "running":
        return Candidate(version)
    if state.status == "verified":
        return Candidate(version, state.text if want.rechecks or not want.due else None)
    cause = state.text.split("\n")[:2][-1].strip()  # the first line repeats the version and label
    refusal = f"{state.status}: {cause[:_MAX_REASON]}"
    return Candidate(version, refusal=refusal, is_retried=state.status == "failed")


def _by_number(version: VersionId) -> int:
    return int(version.number)
