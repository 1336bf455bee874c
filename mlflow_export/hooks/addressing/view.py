"""A source model and its addresses at one moment, and the writes that would bring them in step."""

from __future__ import annotations

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from mlflow_export.errors import UsageError
from mlflow_export.hooks.addressing.goals import Notices, Sight
from mlflow_export.hooks.addressing.steps import (
    Faults,
    Goal,
    Move,
    Step,
    notice_for,
    steps_for,
)
from mlflow_export.hooks.losses import Links
from mlflow_export.hooks.plan import Lost, Plan, States, Want, survey
from mlflow_export.hooks.rules import Rule
from mlflow_export.pipeline.intact import find_earlier
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tracking import addresses, tags
from mlflow_export.tracking.addresses import Address, Entry, Mark, Owner
from mlflow_export.tracking.registry import VersionId
from mlflow_export.tracking.resolve import resolve_version
from mlflow_export.tracking.store import Store

_MAX_NOTICE_BYTES = 1000


class _Source(NamedTuple):
    """Stands in for a source's version, which may be gone."""

    name: str
    version: str
    creation_timestamp: int | None
    source: str = ""


@dataclass(frozen=True)
class Change:
    address: str
    owner: Owner
    step: Step


@dataclass(frozen=True)
class Notice:
    on: str | VersionId
    """An address, or a version of the source."""
    tag: str
    text: str | None


@dataclass(frozen=True)
class View:
    goals: Sequence[Goal]
    addresses: Mapping[str, Address]
    notices: Notices
    faults: Faults

    @classmethod
    def of(cls, sight: Sight, name: str, faults: Faults) -> Self:
        goals = list(sight.goals(name))
        found = {goal.address: sight.address(goal.address) for goal in goals}
        return cls(goals, found, sight.notices.get(name, {}), faults)

    @functools.cached_property
    def changes(self) -> list[Change]:
        """Those that can be made now, with every address's moves first."""
        changes = [
            Change(goal.address, goal.owner, step)
            for goal in self.goals
            for step in steps_for(goal, self.addresses[goal.address], self.faults)
            if not (isinstance(step, Move) and step.number is None)
        ]
        return sorted(changes, key=lambda change: not isinstance(change.step, Move))

    @functools.cached_property
    def corrections(self) -> list[Notice]:
        """The notices to write, and those that no longer hold."""
        corrections, keys = [], set()
        on_source: dict[tuple[VersionId, str], list[str]] = defaultdict(list)
        for goal in self.goals:
            address = self.addresses[goal.address]
            for mark, holder in goal.holders.items():
                keys.add(key := _tag(goal, mark))
                text = notice_for(mark, goal, address, self.faults)
                if text and holder:
                    on_source[holder, key].append(text)
                text = _fitted(text or "")
                is_ours = address.exists and not address.refusal(goal.owner)
                if is_ours and text != (address.tags.get(key) or None):
                    corrections.append(Notice(address.name, key, text))
        for place in dict.fromkeys((*on_source, *(p for p in self.notices if p[1] in keys))):
            text = _fitted("\n".join(on_source.get(place, ())))
            if text != self.notices.get(place):
                corrections.append(Notice(*place, text))
        return corrections

    @property
    def refusals(self) -> Iterator[str]:
        for goal in self.goals:
            if goal.candidates and (refusal := self.addresses[goal.address].refusal(goal.owner)):
                yield refusal

    @property
    def served(self) -> Iterator[Entry]:
        """What a followed alias or stage leads to."""
        for goal in self.goals:
            for mark in goal.holders:
                if (version := self.addresses[goal.address].under(mark)) and version.entry:
                    yield version.entry

    def link_served(self, links: Links, lost: Collection[str]) -> None:
        """No rule may want the version of a last good export, and then no plan names it."""
        for entry in self.served:
            if entry.export not in lost:
                name, _, number = entry.source.removeprefix("models:/").rpartition("/")
                links.versions.setdefault(entry.export, [_Source(name, number, entry.created)])


def read_view(
    store: Store,
    name: str,
    rules: Sequence[Rule],
    remembered: Mapping[VersionId, States],
    recheck: bool,
    lost: Mapping[VersionId, Lost],
) -> View:
    """Read the model `name` and its addresses afresh, the source last: it is what they follow."""
    sight = Sight(rules)
    names = {goal.address for goal in sight.goals(name)}
    found = {address: addresses.read_address(store, address) for address in names}
    plans = {plan.id: plan for plan in survey(store, rules, remembered, name, recheck, lost, sight)}
    goals = [
        _with_published(store, goal, found[goal.address], plans, recheck)
        for goal in sight.goals(name)
    ]
    return View(goals, found, sight.notices.get(name, {}), {})


def _with_published(
    store: Store, goal: Goal, address: Address, plans: Mapping[VersionId, Plan], recheck: bool
) -> Goal:
    """A holder whose export only needs linking does not wait for its job, behind a conversion."""
    candidates = list(goal.candidates)
    for index, candidate in enumerate(candidates):
        marks = [mark for mark, holder in goal.holders.items() if holder == candidate.id]
        if candidate.is_awaited and not all(
            candidate.is_source_of(address.under(m)) for m in marks
        ):
            plan = plans[candidate.id]
            want = next(want for want in plan.wants if want.label == goal.owner.label)
            candidates[index] = replace(candidate, export=_published(store, plan, want, recheck))
    return replace(goal, candidates=candidates)


def _published(store: Store, plan: Plan, want: Want, recheck: bool) -> str | None:
    is_pointed = tags.pointer(want.label) in plan.version.tags
    needs_no_download = re.match(r"models:/m-|.*[/_]models/m-", plan.version.source or "")
    if want.state is None and (is_pointed or needs_no_download):
        with scratch_folder() as work, contextlib.suppress(UsageError):
            source = resolve_version(store, plan.version, work)
            key = want.rule.request.key(source.identity, want.target)
            standing = find_earlier(store, source, want.label, key).standing
            if standing and not (recheck and standing[0].is_older):
                return standing[0].uri
    return None


def _fitted(text: str) -> str | None:
    """As every registry will store it, or it would be written again in each sweep."""
    cut = text.encode(errors="replace")[:_MAX_NOTICE_BYTES].decode(errors="ignore")
    return cut.strip() or None


def _tag(goal: Goal, mark: Mark) -> str:
    """Unity Catalog allows a hyphen in an alias, but not in a tag's key."""
    name = f"stage_{mark.name.lower()}" if mark.is_stage else mark.name
    return f"{tags.BEHIND_PREFIX}{goal.owner.label}_{name}".replace("-", "__")
