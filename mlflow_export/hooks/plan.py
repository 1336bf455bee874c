"""Compares the rules with a version's tags. Deciding takes no request beyond the listing."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mlflow_export.hooks.candidates import candidates
from mlflow_export.hooks.rules import Rule
from mlflow_export.hooks.state import PREFIX, State, iso_time, parse_state, stamp_of
from mlflow_export.pipeline.request import Target
from mlflow_export.records.manifest import CHECK_REVISION, SourceInfo
from mlflow_export.records.results import Export, ExportResult
from mlflow_export.tracking import tags
from mlflow_export.tracking.addresses import holds_export, is_address
from mlflow_export.tracking.registry import VersionId
from mlflow_export.tracking.store import Store

States = Mapping[str, State]
"""By label."""
Lost = Mapping[str, str]
"""What happened to exports that were verified, by URI."""


@dataclass(frozen=True)
class Want:
    """One export that a rule asks of a version."""

    rule: Rule
    target: Target
    label: str
    stamp: str
    state: State | None
    """Only if it is about this very version and recipe."""
    due: bool
    why: str
    rechecks: bool = False
    """The export is in place, and only its recheck is wanting."""

    def entry(self) -> Export:
        """The result as far as the tags tell it."""
        known: dict[str, Any] = {"status": "failed", "error": f"{self.label}: {self.why}"}
        if self.state is not None and not self.due and not self.rechecks:
            if self.state.status == "verified":
                known = {"status": "verified", "reused": True, "model_uri": self.state.text}
            else:
                known = {"status": self.state.status, "error": self.state.text}
        return Export(target=self.target.route.name, label=self.label, **known)


@dataclass(frozen=True)
class Plan:
    version: Any
    wants: tuple[Want, ...]
    leftovers: States
    """Labels that show as running, though no rule asks for them any more."""
    rules: tuple[Rule, ...] = ()
    """Those that match, even where earlier ones decide all their labels."""

    @property
    def id(self) -> VersionId:
        return VersionId.of(self.version)

    @property
    def due(self) -> list[Want]:
        return [want for want in self.wants if want.due]

    def result(self) -> ExportResult:
        exports = tuple(want.entry() for want in self.wants)
        source = SourceInfo(uri=self.id.uri, flavor="")
        return ExportResult(source=source, run_id=None, exports=exports)


class Observer(Protocol):
    """Is shown all that a survey lists, which spares it a listing of its own."""

    def see_model(self, model: Any) -> None: ...
    def see_version(self, version: Any) -> None: ...
    def see_plan(self, plan: Plan) -> None: ...


def survey(
    store: Store,
    rules: Sequence[Rule],
    remembered: Mapping[VersionId, States] | None = None,
    name: str | None = None,
    recheck: bool = False,
    lost: Mapping[VersionId, Lost] | None = None,
    observer: Observer | None = None,
) -> Iterator[Plan]:
    """Plan each version that a rule applies to, in the whole registry or of the model `name`."""
    covering: dict[str, list[Rule]] = {}

    def on_model(model: Any) -> None:
        if is_address(model):  # patterns skip even the versions that someone else added to it
            covering[model.name] = [rule for rule in rules if rule.model == model.name]
        if observer is not None:
            observer.see_model(model)

    for version, aliases in candidates(store, rules, name, on_model):
        if observer is not None:
            observer.see_version(version)
        if version.name not in covering:
            covering[version.name] = [rule for rule in rules if rule.covers(version.name)]
        if covering[version.name]:
            found = plan(
                version,
                aliases,
                covering[version.name],
                remembered.get(VersionId.of(version), {}) if remembered else {},
                recheck,
                lost.get(VersionId.of(version)) if lost else None,
            )
            if observer is not None:
                observer.see_plan(found)
            if found.wants or found.leftovers:
                yield found


def plan(
    version: Any,
    aliases: Collection[str],
    rules: Sequence[Rule],
    remembered: States,
    recheck: bool = False,
    lost: Lost | None = None,
) -> Plan:
    """`rules` cover the version's name. `remembered` are states that the registry did not take."""
    wants: dict[str, Want] = {}
    ready = rules if version.status == "READY" else ()
    if holds_export(version):
        ready = [rule for rule in ready if not rule.is_pattern]
    matching = tuple(rule for rule in ready if rule.when.holds(version, aliases))
    for rule in matching:
        for target in rule.request.targets:
            if (label := target.label) not in wants:  # a label has one pointer: the first's
                state = remembered.get(label)
                wants[label] = _want(version, rule, target, state, recheck, lost or {})
    leftovers = {
        key.removeprefix(PREFIX): state
        for key, value in version.tags.items()
        if value.startswith("running")
        and key.startswith(PREFIX)
        and key.removeprefix(PREFIX) not in wants
        and (state := parse_state(value))
    }
    return Plan(version, tuple(wants.values()), leftovers, matching)


def _want(
    version: Any, rule: Rule, target: Target, remembered: State | None, recheck: bool, lost: Lost
) -> Want:
    label = target.label
    stamp = stamp_of(version, rule.recipes[label])
    pointer = version.tags.get(tags.pointer(label))
    tagged = parse_state(version.tags.get(PREFIX + label))
    state = tagged if tagged and tagged.stamp == stamp else None
    gone = [s.text for s in (remembered, state) if s and s.status == "verified" and s.text in lost]
    state, remembered = (None if s and s.text in gone else s for s in (state, remembered))
    least = CHECK_REVISION if recheck else 1
    if state and state.status == "verified" and state.text == pointer and state.revision >= least:
        return Want(rule, target, label, stamp, state, False, "it is verified and linked")
    if remembered and remembered.stamp == stamp:
        state = remembered
    is_in_place = state and (state is remembered or state.text == pointer)
    if state and is_in_place and state.status == "verified" and state.revision < least:
        return Want(rule, target, label, stamp, state, *_is_rechecked(state, rule), rechecks=True)
    if state is None:
        due, why = True, "it has no export"
        if gone:
            why = f"its export {gone[0]} is lost: {lost[gone[0]]}"
        elif tagged or pointer:
            why = "its tags were written for other options, by another version or by hand"
    elif state.status == "verified":
        due = state is not remembered
        why = "its pointer was changed or removed" if due else "it is verified, but not linked"
    else:
        due, why = _is_retried(state, rule)
    return Want(rule, target, label, stamp, state, due, why)


def _is_rechecked(state: State, rule: Rule) -> tuple[bool, str]:
    if rule.setup in state.setups and state.retry_at is not None and state.retry_at > time.time():
        return False, f"it could not be rechecked, and is tried again at {iso_time(state.retry_at)}"
    return True, f"it passed revision {state.revision} of the check, which is now {CHECK_REVISION}"


def _is_retried(state: State, rule: Rule) -> tuple[bool, str]:
    if state.status == "running":
        return True, f"it was started {state.text}, and is taken over if that watcher is dead"
    if rule.setup not in state.setups:
        return True, f"the rule or the converters have changed since the last try ({state.status})"
    if state.status != "failed":
        return False, f"it was refused ({state.status}), and nothing has changed since"
    if state.retry_at is not None and state.retry_at > time.time():
        return False, f"it failed, and is tried again at {iso_time(state.retry_at)}"
    return True, f"attempt {state.attempts} failed"
