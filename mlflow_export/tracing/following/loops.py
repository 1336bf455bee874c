"""Follows code that runs for each row: an applied function, or a loop over the rows.

Either is run for one row that stands for all. A loop cannot be run apart from the code around it,
so for each way through its body the run starts over; the last run goes on with the merged effects.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from mlflow_export.tracing.blockers import Blocked, Blocker, OtherRows, here
from mlflow_export.tracing.following.memory import RowScope, memory
from mlflow_export.tracing.following.paths import Exploration, Outcome, explored
from mlflow_export.tracing.following.state import Abandoned, Path, block, current, genuine, require
from mlflow_export.tracing.following.values import (
    Array,
    Frame,
    RowList,
    Rows,
    Series,
    Traced,
    Unknown,
    blocked,
)

_OWN_VALUES = "Use only the row's own values, and append one result for each row."


def applied(function: Callable[..., Any], run: Callable[[], Any], rows: Rows) -> Any:
    """What `run`, which calls `function` for one row, gives for any row."""
    memory().scopes.append(RowScope(memory().shared_now(function)))
    try:
        outcome = explored(lambda path: run(), by_row=True)
    finally:
        memory().scopes.pop()
    if outcome.error is not None:
        raise genuine(outcome.error)
    require({guard: failed & rows.mask for guard, failed in outcome.guards.items()})
    return outcome.value


@dataclass(eq=False, repr=False)
class Filled(Traced):
    """The only item of a real list to which a loop has appended for each row."""

    content: RowList

    def parts(self) -> Any:
        return self.content.parts()


@dataclass
class Loop:
    """One loop over rows, through all the runs that follow it."""

    place: Blocker
    exploration: Exploration = field(default_factory=lambda: Exploration(by_row=True))
    merged: Outcome | None = None
    assigned: set[Any] = field(default_factory=set)
    read_first: set[Any] = field(default_factory=set)
    """The variables that a turn reads before it assigns them."""
    carried: set[Any] = field(default_factory=set)
    """Those that are both, and so pass from row to row."""
    looked_at: set[int] = field(default_factory=set)
    """The shared lists, by number, that are used for more than appending."""


@dataclass
class Turn(RowScope):
    """One run of a loop's body."""

    loop: Loop
    path: Path
    rows: Rows
    start: int
    end: int | None = None
    appended: dict[int, Any] = field(default_factory=dict)
    uses: dict[int, int] = field(default_factory=dict)


@dataclass
class Loops:
    """The loops on one way through the code, and when this run last assigned each variable."""

    loops: list[Loop] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    assigned_at: dict[Any, int] = field(default_factory=dict)
    starts_over: bool = False

    @property
    def open(self) -> Turn | None:
        return self.turns[-1] if self.turns and self.turns[-1].end is None else None

    def assign(self, variable: Any) -> None:
        self.assigned_at[variable] = current().steps
        if turn := self.open:
            turn.loop.assigned.add(variable)

    def read(self, variable: Any, value: Any) -> Any:
        """A variable that a loop assigns holds the last row's value after it."""
        assigned = self.assigned_at.get(variable, 0)
        for turn in self.turns:
            if turn.end is None and assigned < turn.start:
                turn.loop.read_first.add(variable)
                is_stale = variable in turn.loop.carried
            else:
                is_stale = variable in turn.loop.assigned and assigned < (turn.end or 0)
            if is_stale:
                return Unknown(blocked(OtherRows(f"The variable '{variable[1]}'", _OWN_VALUES)))
        return value

    def run(self, function: Callable[[], Any], path: Path) -> Any:
        trace = current()
        while True:
            self.turns, self.assigned_at, self.starts_over = [], {}, False
            memory().written, memory().built, memory().scopes = {}, [], []
            trace.paths[:] = [path]
            trace.promised = {}
            vars(path).update(vars(Path(path.prefix, by_row=False)))
            try:
                value = function()
            except Abandoned:
                if not self.starts_over:
                    raise
                trace.is_abandoned = False
                continue
            except Exception as error:
                if (turn := self.open) is None or turn.loop.merged is not None:
                    raise
                self.finish(turn, Outcome.raising(error))
                continue
            trace.step()
            if turn := self.open:
                trace.blockers.add(turn.loop.place)
            trace.blockers.update(trace.promised.values())
            return value

    def finish(self, turn: Turn, outcome: Outcome) -> None:
        loop = turn.loop
        loop.exploration.add(turn.path, outcome)
        if loop.exploration.pending:
            return
        if carried := (loop.assigned & loop.read_first) - loop.carried:
            loop.carried |= carried
            loop.exploration = Exploration(by_row=True)
            return
        answered = [own.value for _, own in loop.exploration.finished if own.error is None]
        lists = {frozenset(effects["appended"]) for effects in answered}
        if len(lists) > 1 or any(own & loop.looked_at for own in lists):
            error = OtherRows(
                "A list that only some rows append to, or that rows read,", _OWN_VALUES
            )
            place = loop.place
            current().blockers.add(Blocker(place.file, place.line, error.what, error.advice))
        loop.merged = loop.exploration.merged()


LOOPS: list[Loops] = []


def loops() -> Loops:
    return LOOPS[-1]


def each_row(items: RowList) -> Iterator[Any]:
    own, trace = loops(), current()
    if memory().scopes:
        error = OtherRows("A loop over the rows inside the code for one row", _OWN_VALUES)
        block(error.what, error.advice)
        return
    if len(own.turns) == len(own.loops):
        own.loops.append(Loop(here("The loop over the rows is left early", _OWN_VALUES)))
    loop = own.loops[len(own.turns)]
    if loop.merged is None:
        path = loop.exploration.next_path()
    else:
        answered = (taken for taken, done in loop.exploration.finished if done.error is None)
        path = Path([answer for _, answer in next(answered, ())], by_row=True)
    turn = Turn(memory().shared_now(), loop, path, items.rows, trace.steps)
    own.turns.append(turn)
    memory().scopes.append(turn)
    trace.paths.append(path)
    yield items.item
    _close(own, turn)


def _close(own: Loops, turn: Turn) -> None:
    trace, loop, shared = current(), turn.loop, list(turn.older.values())
    trace.step()
    tables = [value for value in shared if isinstance(value, Series | Frame | Array | RowList)]
    if loop.merged is None:
        numbers = {id(value): number for number, value in enumerate(shared)}
        loop.looked_at |= {numbers[key] for key, uses in turn.uses.items() if uses > 0}
        appended = dict(sorted((numbers[key], item) for key, item in turn.appended.items()))
        effects = {"appended": appended, "tables": [table.clone() for table in tables]}
        own.finish(turn, Outcome(effects, turn.path.guards))
    if loop.merged is None:
        own.starts_over = trace.is_abandoned = True
        raise Abandoned
    turn.end = trace.steps
    memory().scopes.pop()
    trace.paths.pop()
    require({guard: failed & turn.rows.mask for guard, failed in loop.merged.guards.items()})
    effects = loop.merged.value
    if isinstance(effects, Unknown):
        trace.blockers |= effects.blockers
        return
    for number, item in effects["appended"].items():
        shared[number].append(
            item if isinstance(item, Filled) else Filled(RowList(item, turn.rows))
        )
    for table, changed in zip(tables, effects["tables"], strict=True):
        table.become(changed)


def note_use(value: list[Any]) -> None:
    if (turn := loops().open) and id(value) in turn.older:
        turn.uses[id(value)] = turn.uses.get(id(value), 0) + 1


def append(target: list[Any], item: Any) -> None:
    turn = loops().open
    if turn is None or memory().scopes[-1] is not turn or id(target) not in turn.older:
        if memory().may_change(target):
            target.append(item)
        return
    if target or id(target) in turn.appended:
        raise Blocked("A list gets more than one item for each row", _OWN_VALUES)
    turn.appended[id(target)] = item
    turn.uses[id(target)] = turn.uses.get(id(target), 0) - 1


def drained(items: Iterator[Any]) -> Any:
    """A generator's items, as a list."""
    found: list[Any] = []
    memory().built.append(found)
    for item in items:
        append(found, item)
    return found[0].content if found and isinstance(found[0], Filled) else found
