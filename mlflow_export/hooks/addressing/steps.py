"""What an address lacks, from what the rules ask of it and what it holds. It makes no request."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from mlflow_export.tracking.addresses import DAMAGED, LOST, Address, Entry, Mark, Owner, Version
from mlflow_export.tracking.registry import VersionId

PRODUCTION = Mark("Production", is_stage=True)

Faults = Mapping[str, str]
"""By an export's URI: why nothing may be led to it."""


@dataclass(frozen=True)
class Candidate:
    """A source version whose export is to be registered. Without either field, it is awaited."""

    id: VersionId
    export: str | None = None
    refusal: str | None = None
    is_retried: bool = False
    """The refusal may pass, as when the artifact store is away."""

    @property
    def entry(self) -> Entry | None:
        return None if self.export is None else Entry(self.id.uri, self.id.created, self.export)

    @property
    def is_awaited(self) -> bool:
        return self.export is None and self.refusal is None

    def is_source_of(self, version: Version | None) -> bool:
        entry = version.entry if version else None
        return entry is not None and (entry.source, entry.created) == (self.id.uri, self.id.created)


@dataclass(frozen=True)
class Goal:
    """What the rules ask of one address."""

    address: str
    owner: Owner
    rule_line: int
    candidates: Sequence[Candidate]
    """In ascending order."""
    holders: Mapping[Mark, VersionId | None]
    """For each alias or stage that is followed: the version that MLflow loads for it."""

    def holder(self, mark: Mark) -> Candidate | None:
        return next((c for c in self.candidates if c.id == self.holders.get(mark)), None)


@dataclass(frozen=True)
class Register:
    version: VersionId
    entry: Entry


@dataclass(frozen=True)
class Move:
    mark: Mark
    entry: Entry
    number: int | None
    """None while it waits for another step."""


@dataclass(frozen=True)
class Remove:
    mark: Mark
    number: int
    why: str


@dataclass(frozen=True)
class RemoveTwin:
    twin: Version
    original: Version


Step = Register | Move | Remove | RemoveTwin


def with_faults(goal: Goal, faults: Faults) -> Goal:
    """A status tag may not know yet. A lost export is made again; a wrong one may not be."""

    def known(candidate: Candidate) -> Candidate:
        if (fault := faults.get(candidate.export or "")) is None:
            return candidate
        refusal = None if fault in LOST else f"{candidate.export} {fault}"
        return Candidate(candidate.id, refusal=refusal)

    return replace(goal, candidates=[known(candidate) for candidate in goal.candidates])


def steps_for(goal: Goal, address: Address, faults: Faults) -> list[Step]:
    """The most urgent first. Each is right on its own, so a kill may come after any."""
    if address.refusal(goal.owner):
        return []
    goal = with_faults(goal, faults)
    moves: list[Move | Remove] = []
    for mark in sorted(goal.holders, key=lambda mark: (mark != PRODUCTION, mark)):
        if step := _step_for(mark, goal, address, faults, moves):
            moves.append(step)
    twins = [RemoveTwin(*pair) for pair in address.twins()]
    return [*moves, *twins, *_registrations(goal, address)]


def notice_for(mark: Mark, goal: Goal, address: Address, faults: Faults) -> str | None:
    """Say why the address's alias or stage is not the export of the source's, if it is not."""
    holder, current = with_faults(goal, faults).holder(mark), address.under(mark)
    if refusal := address.refusal(goal.owner):
        return refusal if holder else None
    fault = _fault_of(current, faults)
    if holder is None:
        if current is None:
            return None
        reason = (
            f"no version of {goal.owner.source} has that {'stage' if mark.is_stage else 'alias'}"
        )
    elif holder.refusal is not None:
        reason = f"{holder.id.uri} has no verified export: {holder.refusal}"
    elif holder.is_awaited:
        if not address.exists or (holder.is_source_of(current) and not fault):
            return None
        reason = f"{holder.id.uri} is yet to be exported"
    elif current is not None and current.entry == holder.entry:
        return None
    elif _is_needed_in_production(mark, holder, goal, address):
        reason = f"the export of {holder.id.uri} is the last good one in Production"
    else:
        reason = f"it could not be moved to the export of {holder.id.uri}; see the watcher's log"
    place = "leads nowhere" if current is None else f"stays on version {current.number}"
    if current is not None and current.entry is not None:
        is_namesake = (
            holder and holder.id.uri == current.entry.source and not holder.is_source_of(current)
        )
        place += f", the export of {'an earlier ' if is_namesake else ''}{current.entry.source}"
        place += f", which {fault}" if fault else ""
    return f"{mark.on(address.name)} {place}, because {reason.rstrip('.')}."


def _step_for(
    mark: Mark, goal: Goal, address: Address, faults: Faults, earlier: Sequence[Move | Remove]
) -> Move | Remove | None:
    holder, current = goal.holder(mark), address.under(mark)
    if holder is not None and (entry := holder.entry) is not None:
        if current is not None and current.entry == entry:
            return None
        if not _is_needed_in_production(mark, holder, goal, address):
            target = address.find(entry)
            return Move(mark, entry, target.number if target else None)
        if any(step.mark == PRODUCTION for step in earlier):
            return Move(mark, entry, None)
    # While its successor is being made it stays, as the source's pointer does. So it does while
    # that is being retried, if only files are missing: they may come back, and then serve at once.
    fault = _fault_of(current, faults)
    if fault and not (holder and (holder.is_awaited or (holder.is_retried and fault == DAMAGED))):
        assert current is not None and current.entry is not None
        return Remove(mark, current.number, f"{current.entry.export} {fault}")
    return None


def _is_needed_in_production(mark: Mark, holder: Candidate, goal: Goal, address: Address) -> bool:
    """A version has one stage, so to give it another would leave Production empty."""
    serving = address.under(PRODUCTION)
    is_other_stage = mark.is_stage and mark != PRODUCTION
    is_serving = serving is not None and serving.entry == holder.entry
    return is_other_stage and is_serving and goal.holder(PRODUCTION) is not None


def _registrations(goal: Goal, address: Address) -> Iterator[Register]:
    known = {version.entry for version in address.versions if version.is_ready}
    holders = set(goal.holders.values())
    for candidate in sorted(goal.candidates, key=lambda candidate: candidate.id not in holders):
        # With nothing to follow, people load `latest`; and a backfill converts the newest first.
        if candidate.is_awaited and not goal.holders:
            return
        if candidate.entry is not None and candidate.entry not in known:
            yield Register(candidate.id, candidate.entry)


def _fault_of(version: Version | None, faults: Faults) -> str | None:
    return faults.get(version.entry.export) if version and version.entry else None
