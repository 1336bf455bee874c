"""What `--dry-run` shows of addresses, as if every export that is due were verified."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from mlflow_export.hooks.addressing.goals import Sight
from mlflow_export.hooks.addressing.steps import (
    Faults,
    Goal,
    Move,
    Register,
    Remove,
    RemoveTwin,
    steps_for,
)
from mlflow_export.hooks.plan import Lost
from mlflow_export.tracking.addresses import DAMAGED, DELETED, Address

_AWAITED = "its export, if that is verified,"


class Row(NamedTuple):
    model: str
    label: str
    rule_line: int
    action: Literal["register", "move", "remove", "refuse"]
    address: str
    why: str


def forecast(sight: Sight, losses: Iterable[Lost]) -> Iterator[Row]:
    faults = {
        uri: DELETED if loss.endswith(DELETED) else DAMAGED
        for lost in losses
        for uri, loss in lost.items()
    }
    for name in sight.sources():
        for goal in sight.goals(name):
            yield from _rows(goal, sight.address(goal.address), faults)


def _rows(goal: Goal, address: Address, faults: Faults) -> Iterator[Row]:
    label, line, uri = goal.owner.label, goal.rule_line, f"models:/{address.name}"
    if goal.candidates and (refusal := address.refusal(goal.owner)):
        yield Row(goal.owner.source, label, line, "refuse", uri, refusal)
    hoped = [replace(c, export=_AWAITED) if c.is_awaited else c for c in goal.candidates]
    steps = steps_for(replace(goal, candidates=hoped), address, faults)
    for step in sorted(steps, key=lambda step: not isinstance(step, Register)):
        match step:
            case Register(_, entry):
                why = f"{entry.export} becomes a version of {uri}"
                yield Row(entry.source, label, line, "register", uri, why)
            case Move(mark, entry, _):
                why = f"{entry.export} gets {mark.on(address.name)}"
                yield Row(entry.source, label, line, "move", mark.on(address.name), why)
            case Remove(mark, _, cause):
                why = f"{mark.on(address.name)} is removed, because {cause}"
                yield Row(goal.owner.source, label, line, "remove", mark.on(address.name), why)
            case RemoveTwin(twin, original):
                why = f"{address.uri(twin)} repeats version {original.number}"
                yield Row(goal.owner.source, label, line, "remove", address.uri(twin), why)
