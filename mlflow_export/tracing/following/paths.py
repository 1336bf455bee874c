"""Runs code once for each way through it, and merges the results into one.

- A condition on the row, or on a param, chooses between the two results.
- A condition on the batch, as in `if mask.any():`, must be shown not to matter to a row: where the
  mask is false, both ways must give the very same formulas.
- A condition that cannot be followed must not matter at all, nor may whether a file opens.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mlflow_export.records.manifest import Guard
from mlflow_export.tracing.blockers import Blocked, followed_frames, here
from mlflow_export.tracing.following.forms import assemble, chosen, split
from mlflow_export.tracing.following.liveness import still_read
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.state import (
    AnyRow,
    Path,
    Question,
    Succeeds,
    current,
    guard_for,
)
from mlflow_export.tracing.following.values import Cell, Scalar, Unknown, blockers_in
from mlflow_export.tracing.symbols.expressions import (
    FALSE,
    TRUE,
    Expr,
    implied,
    substituted,
    where,
)

_MOST_PATHS = 4096
_MOST_BATCH_PATHS = 600
_MOST_REFUSED_PATHS = 32  # once the code is refused, further paths only add to the list


@dataclass(frozen=True)
class Outcome:
    value: Any = None
    guards: Mapping[Guard, Expr] = field(default_factory=dict)
    error: BaseException | None = None
    """Every way to here raises, and this is the first exception."""

    @classmethod
    def raising(cls, error: BaseException) -> Outcome:
        return cls(None, {guard_for(error): TRUE}, error)


@dataclass(frozen=True)
class Variants:
    """Results of different forms, among which params choose; each with its condition."""

    options: tuple[tuple[Expr, Any], ...]


class Exploration:
    def __init__(self, by_row: bool) -> None:
        self.by_row = by_row
        self.pending: list[tuple[bool, ...]] = [()]
        self.finished: list[tuple[Sequence[tuple[Question, bool]], Outcome]] = []
        self._paths: list[tuple[Path, Outcome]] = []
        self._model: tuple[Path, Outcome] | None = None
        self._diverges: tuple[bool, ...] | None = None

    def next_path(self) -> Path:
        """The other side of a test of the batch is first run with all later answers unchanged.

        If it then meets the next test with the same variables, and ends alike, it has joined the
        side that is done. Otherwise a test for each column would double the paths each time.
        """
        prefix, self._model = self.pending[-1], None
        fork = len(prefix) - 1
        for path, outcome in self._paths if prefix != self._diverges else ():
            answers = [answer for _, answer in path.taken]
            is_beside = answers[: fork + 1] == [*prefix[:-1], True] and outcome.error is None
            if is_beside and fork in path.seen and fork + 1 in path.seen:
                self._model = (path, outcome)
                return Path((*prefix, *answers[fork + 1 :]), self.by_row)
        return Path(prefix, self.by_row)

    def add(self, path: Path, outcome: Outcome) -> None:
        if self._model is not None:
            if _has_joined(self._model, (path, outcome), len(self.pending[-1]) - 1):
                self.pending.pop()
            else:
                self._diverges = self.pending[-1]
            return
        self._paths += [(path, outcome)] * bool(path.seen)
        self.pending.pop()
        answers = tuple(answer for _, answer in path.taken)
        self.pending += [(*answers[:n], False) for n in range(len(path.prefix), len(answers))]
        self.finished.append((path.taken, outcome))
        trace = current()
        if len(self.finished) >= (_MOST_PATHS if self.by_row else _MOST_BATCH_PATHS):
            advice = "Split the function, or write its conditions with np.where or np.select."
            asked = (q.blocker for q, _ in path.taken if isinstance(q, AnyRow))
            trace.blockers.add(next(asked, here("There are too many ways through this", advice)))
        if trace.blockers and len(self.finished) >= _MOST_REFUSED_PATHS:
            self.pending.clear()

    def merged(self) -> Outcome:
        return self._merged(self.finished, 0)

    def _merged(self, runs: Sequence[Any], depth: int) -> Outcome:
        if len(runs) == 1:
            outcome: Outcome = runs[0][1]
            return outcome
        question = runs[0][0][depth][0]
        sides = [[run for run in runs if run[0][depth][1] == side] for side in (True, False)]
        if not all(sides):  # the other side has joined this one, or the code is refused
            return self._merged(runs, depth + 1)
        yes, no = (self._merged(side, depth + 1) for side in sides)
        if isinstance(question, Expr):
            return self._either(question, yes, no)
        if isinstance(question, AnyRow):
            if yes.error is not None and no.error is None:
                more = {g: question.holds | no.guards.get(g, FALSE) for g in yes.guards}
                return Outcome(no.value, {**no.guards, **more})
            return _proven(yes, no, implied(question.holds, False), {question.blocker})
        if isinstance(question, Succeeds):
            return yes if no.error is not None else _proven(yes, no, {}, {question.blocker})
        return _proven(yes, no, {}, question)

    def _either(self, condition: Expr, yes: Outcome, no: Outcome) -> Outcome:
        guards = {
            guard: where(condition, yes.guards.get(guard, FALSE), no.guards.get(guard, FALSE))
            for guard in (*yes.guards, *no.guards)
        }
        if yes.error is not None or no.error is not None:
            other = yes if no.error is not None else no
            return Outcome(other.value, guards, other.error)
        if self.by_row:
            return Outcome(_joined(condition, yes.value, no.value), guards)
        return Outcome(_variants(condition, yes.value, no.value), guards)


def _joined(condition: Expr, yes: Any, no: Any) -> Any:
    try:
        (form, first), (other, second) = split(yes), split(no)
        if form != other:
            advice = "Return the same number of values, under the same names, from each branch."
            raise Blocked("The branches give results of different forms", advice)
    except Blocked as error:
        return Unknown(blockers_in([yes, no]) or frozenset({here(error.what, error.advice)}))
    return assemble(form, [chosen(condition, a, b) for a, b in zip(first, second, strict=True)])


def options_of(value: Any) -> tuple[tuple[Expr, Any], ...]:
    return value.options if isinstance(value, Variants) else ((TRUE, value),)


def _variants(condition: Expr, yes: Any, no: Any) -> Any:
    found: dict[Any, tuple[Expr, Any]] = {}
    for side, result in ((condition, yes), (~condition, no)):
        for own, value in options_of(result):
            try:
                form, cells = split(value)
                key: Any = (form, *(str(cell.dtype) for cell in cells))
            except Blocked:
                key = id(value)
            earlier, known = found.get(key, (FALSE, value))
            joined = value if known is value else _joined(earlier, known, value)
            found[key] = (earlier | (side & own), joined)
    options = tuple(found.values())
    return Variants(options) if len(options) > 1 else options[0][1]


def _proven(yes: Outcome, no: Outcome, facts: Mapping[Expr, Expr], blockers: Any) -> Outcome:
    """`yes`, which must be the same as `no` in a row of which `facts` are true."""
    if yes.error is not None and no.error is not None:
        return yes
    try:
        same = yes.error is no.error and _are_alike(yes, no, facts)
    except Blocked:
        same = False
    if not same:
        values = [value for own in (yes, no) for _, value in options_of(own.value)]
        current().blockers |= {*blockers, *blockers_in(values)}
    return yes if yes.error is None else no


def _are_alike(yes: Outcome, no: Outcome, facts: Mapping[Expr, Expr]) -> bool:
    pairs = [(yes.guards.get(g, FALSE), no.guards.get(g, FALSE)) for g in (*yes.guards, *no.guards)]
    if len(options_of(yes.value)) != len(options_of(no.value)):
        return False
    for (when, value), (other_when, other) in zip(
        *map(options_of, (yes.value, no.value)), strict=True
    ):
        (form, first), (other_form, second) = split(value), split(other)
        if form != other_form:
            return False
        pairs += [(when, other_when)]
        for a, b in zip(first, second, strict=True):
            widens = a.expr.dtype.kind == "f" and b.expr.dtype.kind in "iuf"
            pairs.append((a.expr, b.expr.cast(a.expr.dtype) if widens else b.expr))
    found = substituted([expr for pair in pairs for expr in pair], facts)
    return all(a is b for a, b in zip(found[::2], found[1::2], strict=True))


def _has_joined(done: tuple[Path, Outcome], other: tuple[Path, Outcome], fork: int) -> bool:
    question = done[0].taken[fork][0]
    if not isinstance(question, AnyRow) or other[1].error or fork + 1 not in other[0].seen:
        return False
    if question in current().asked_again or len(done[0].taken) != len(other[0].taken):
        return False
    (place, ours), (other_place, theirs) = (_state(own[0], fork + 1) for own in (done, other))
    facts = implied(question.holds, False)
    try:
        alike = place == other_place and _are_alike(ours, theirs, facts)
        return alike and _are_alike(done[1], other[1], facts)
    except Blocked:
        return False


def _state(path: Path, number: int) -> tuple[Any, Outcome]:
    """The question itself shows how far a loop has come, whose iterator is in no variable."""
    (question, _), (place, (*frames, rest)) = path.taken[number], path.seen[number]
    assert isinstance(question, AnyRow)
    if not current().reads_variables:
        live = still_read(*place[0])  # the callers' variables may be operands that are waiting
        frames[0] = {name: value for name, value in frames[0].items() if name in live}
    return place, Outcome([Scalar(Cell(question.holds, bool)), frames, rest])


def variables() -> tuple[Any, list[Any]]:
    """Where the followed code is, and a copy of what it holds."""
    frames, own = followed_frames(), memory()
    rest = [*own.written.values(), *(container for container in own.built if container)]

    def copied(value: Any) -> Any:
        if isinstance(value, pd.Index):
            value = list(value)
        elif isinstance(value, Iterator | types.FunctionType) and id(value) not in own.lasting:
            return type(value)  # such as a comprehension's, which each run makes anew
        try:
            return id(value) if id(value) in own.lasting else assemble(*split(value))
        except Blocked:
            return object()

    held = [{name: copied(value) for name, value in frame.f_locals.items()} for frame in frames]
    return [(frame.f_code, frame.f_lasti) for frame in frames], [*held, list(map(copied, rest))]


def explored(run: Callable[[Path], Any], by_row: bool) -> Outcome:
    trace, exploration = current(), Exploration(by_row)
    assumed, trace.assumed = trace.assumed, []
    depth = len(trace.paths)
    try:
        while exploration.pending:
            trace.paths.append(path := exploration.next_path())
            try:
                outcome = Outcome(run(path), path.guards)
            except Exception as error:
                outcome = Outcome.raising(error)
            finally:
                del trace.paths[depth:]
            exploration.add(path, outcome)
    finally:
        trace.assumed = assumed
    return exploration.merged()
