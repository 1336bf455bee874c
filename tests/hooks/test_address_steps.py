"""What the watcher decides about an address, over random histories of a registry in memory."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from mlflow_export.hooks.addressing.steps import (
    PRODUCTION,
    Candidate,
    Goal,
    Move,
    Register,
    Remove,
    notice_for,
    steps_for,
)
from mlflow_export.tracking.addresses import DELETED, Address, Mark, Owner, Version
from mlflow_export.tracking.registry import VersionId

CHAMPION, STAGING = Mark("champion"), Mark("Staging", is_stage=True)
MARKS = (CHAMPION, STAGING, PRODUCTION)
OWNER = Owner.of("fraud", "onnx")
TAGS = {"export_registered_from": "models:/fraud", "mlflow_export_label": "onnx"}


class World:
    """Three source versions and their address, with MLflow's rules for aliases and stages."""

    def __init__(self):
        self.clock = 1
        self.sources = {n: Candidate(VersionId("fraud", str(n), 1)) for n in (1, 2, 3)}
        self.champion, self.stages, self.faults = None, {}, {}
        self.versions, self.aliases = {}, {}

    def holder(self, mark):
        in_stage = [n for n, stage in self.stages.items() if stage == mark.name]
        return self.sources.get(max(in_stage, default=None) if mark.is_stage else self.champion)

    def good_entry(self, mark):
        holder = self.holder(mark)
        return holder.entry if holder and holder.export not in self.faults else None

    def served(self, mark):
        in_stage = [n for n, version in self.versions.items() if version.stage == mark.name]
        number = max(in_stage, default=None) if mark.is_stage else self.aliases.get(mark.name)
        return self.versions[number].entry if number else None

    def seen(self):
        wanted = [c for n, c in self.sources.items() if n == self.champion or n in self.stages]
        holders = {mark: self.holder(mark) and self.holder(mark).id for mark in MARKS}
        address = Address("fraud-onnx", True, TAGS, self.aliases, list(self.versions.values()))
        return Goal("fraud-onnx", OWNER, 1, wanted, holders), address, self.faults

    def happen(self, event, n):
        self.clock += 1
        source = self.sources[n]
        theirs = [*self.versions][n % len(self.versions)] if self.versions else None
        if event in ("Staging", "Production"):
            self.stages[n] = event
        elif event == "archive":
            self.stages.pop(n, None)
        elif event in ("champion", "no champion"):
            self.champion = n if event == "champion" else None
        elif event == "verify":
            self.sources[n] = Candidate(source.id, f"models:/m-{self.clock}")
        elif event == "refuse":
            self.sources[n] = Candidate(source.id, refusal="mismatch")
        elif event == "replace the source":
            self.sources[n] = Candidate(source.id._replace(created=self.clock))
        elif event in ("failed a recheck", DELETED) and source.export:
            self.faults[source.export] = event
        elif event == "delete a version" and theirs:
            self.delete(theirs)
        elif event == "move by hand" and theirs:
            self.aliases["champion"] = theirs
            self.stage(theirs, "Production")
        elif event == "repeat a request" and theirs:
            self.add(self.versions[theirs].entry)

    def add(self, entry):
        self.clock += 1
        self.versions[self.clock] = Version(self.clock, entry)

    def delete(self, number):
        del self.versions[number]
        self.aliases = {alias: n for alias, n in self.aliases.items() if n != number}

    def stage(self, number, stage):
        self.versions[number] = replace(self.versions[number], stage=stage)

    def step(self):
        """Take the watcher's next step, holding it to what must be true of each."""
        steps = [s for s in steps_for(*self.seen()) if not isinstance(s, Move) or s.number]
        if not steps:
            return False
        step, production = steps[0], self.served(PRODUCTION)
        if isinstance(step, Register):
            assert step.entry not in [version.entry for version in self.versions.values()]
            assert step.entry.export not in self.faults
            self.add(step.entry)
        elif isinstance(step, Move):
            assert self.versions[step.number].entry == self.good_entry(step.mark) is not None
            if step.mark.is_stage:
                for number, version in self.versions.items():
                    if version.stage == step.mark.name:
                        self.stage(number, "Archived")
                self.stage(step.number, step.mark.name)
            else:
                self.aliases[step.mark.name] = step.number
            assert self.served(PRODUCTION) or not (production and self.holder(PRODUCTION))
        elif isinstance(step, Remove):
            assert self.served(step.mark).export in self.faults
            if step.mark.is_stage:
                self.stage(step.number, "Archived")
            else:
                del self.aliases[step.mark.name]
        else:
            twin, original = step.twin, step.original
            assert twin.entry == original.entry and twin.number > original.number
            for alias in [alias for alias, n in self.aliases.items() if n == twin.number]:
                self.aliases[alias] = original.number
            if twin.stage in ("Staging", "Production") and original.stage != "Production":
                self.stage(original.number, twin.stage)
            self.delete(twin.number)
        return True


COMMON = ["Staging", "Production", "champion", "verify", "verify"] * 2
RARE = ["archive", "no champion", "refuse", "replace the source", "failed a recheck", DELETED]
BY_OTHERS = ["delete a version", "move by hand", "repeat a request"]
EVENTS = st.tuples(st.sampled_from(COMMON + RARE + BY_OTHERS), st.integers(1, 3), st.integers(0, 4))


@settings(max_examples=300)
@given(st.lists(EVENTS, min_size=10, max_size=40))
def test_address_follows_through_any_history_and_kills_after_any_step(history):
    world = World()
    for event, number, steps_before_a_kill in history:
        world.happen(event, number)
        for _ in range(steps_before_a_kill):
            world.step()
    assert not all(world.step() for _ in range(60)), "it never comes to rest"

    entries = [version.entry for version in world.versions.values()]
    assert len(entries) == len(set(entries))
    for mark in MARKS:
        wanted, served, holder = world.good_entry(mark), world.served(mark), world.holder(mark)
        notice = notice_for(mark, *world.seen())
        if wanted and not (mark == STAGING and wanted == world.served(PRODUCTION)):
            assert (served, notice) == (wanted, None)
        elif holder and (served is None or served[:2] != (holder.id.uri, holder.id.created)):
            assert holder.id.uri in notice
        if served and served.export in world.faults:
            assert holder.is_awaited or world.faults[holder.export] == DELETED
            assert world.faults[served.export] in notice


def test_without_an_alias_versions_are_registered_in_their_sources_order():
    first, second, third = (VersionId("fraud", str(n), 1) for n in (1, 2, 3))

    def order(*candidates):
        goal = Goal("fraud-onnx", OWNER, 1, candidates, {})
        return [step.version for step in steps_for(goal, Address("fraud-onnx"), {})]

    newest = Candidate(third, "models:/m-3")
    assert order(Candidate(first, "models:/m-1"), Candidate(second), newest) == [first]
    assert order(Candidate(first, "m-1"), Candidate(second, refusal="no"), newest) == [first, third]
