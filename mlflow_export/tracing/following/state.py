"""The run that is being followed: the branches that it took, and the rows that it rejects."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from mlflow_export.errors import summarize
from mlflow_export.records.manifest import Guard
from mlflow_export.runtime.tables import INDEX_KINDS
from mlflow_export.tracing.blockers import (
    FOLLOWED,
    LISTED,
    Blocker,
    file_of,
    followed_frames,
    here,
    located,
)
from mlflow_export.tracing.symbols.expressions import FALSE, TRUE, Expr, all_of, implied

_MOST_DECISIONS = 300
_MOST_STEPS = 20_000_000
SET_OUTPUT = "set_output"
"""The method under which `Models` is asked to wrap the result of a user's own `transform`."""
Error = TypeVar("Error", bound=BaseException)


class Models(Protocol):
    """Converts the models that the code calls."""

    def __call__(
        self, model: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """The stand-in for the result, or NotImplemented if `model` is of no known kind."""


@dataclass(frozen=True)
class AnyRow:
    """The question whether `holds` is true in some row of the batch."""

    holds: Expr
    blocker: Blocker = field(compare=False)
    """For when the answer turns out to matter to the other rows."""


@dataclass(frozen=True)
class Succeeds:
    """The question whether a call that is not made, such as one to open a file, would return."""

    blocker: Blocker


class OutsideError(FileNotFoundError, ConnectionError, TimeoutError, KeyError, ValueError):
    """Stands for whatever such a call raises."""


Question = Expr | AnyRow | Succeeds | frozenset[Blocker]
"""A set of blockers stands for a condition that cannot be followed."""


class Abandoned(BaseException):
    """Ends a run. It is raised again at each step, in case the code catches everything."""


@dataclass
class Path:
    """One way through some code. Past `prefix`, every condition is taken to hold."""

    prefix: Sequence[bool]
    by_row: bool
    """The code handles one row: it is an applied function, or the body of a loop over rows."""
    taken: list[tuple[Question, bool]] = field(default_factory=list)
    guards: dict[Guard, Expr] = field(default_factory=dict)
    seen: dict[int, Any] = field(default_factory=dict)
    """By the number of a question about the batch: the code's variables when it was asked."""
    known: dict[Any, Expr] = field(default_factory=dict)
    possible: dict[tuple[Expr, int], np.ndarray] = field(default_factory=dict)
    """For the index of a `lookup`: the items that it can still name."""


@dataclass
class Trace:
    call: Callable[..., Any]
    """Calls a function as the followed code would."""
    rewritten: Callable[[Any], Any]
    """Gives a function's twin, whose code goes through the hooks."""
    models: Models
    variables: Callable[[], Any]
    blockers: set[Blocker] = field(default_factory=set)
    """Those that refuse the code even if no answer is made of them."""
    warnings: list[str] = field(default_factory=list)
    index: set[str] = field(default_factory=set)
    """What the index of the caller's frame must be like for the code to keep rows together."""
    paths: list[Path] = field(default_factory=list)
    assumed: list[Expr] = field(default_factory=list)
    promised: dict[Any, Blocker] = field(default_factory=dict)
    """What the run must yet do for an earlier step to have been followed rightly."""
    asked_again: set[Question] = field(default_factory=set)
    """A run has relied on its earlier answer to these, which no variable shows."""
    reads_variables: bool = False
    """The code reads its variables by their names, as `DataFrame.eval` does."""
    is_abandoned: bool = False
    steps: int = 0

    def step(self) -> None:
        self.steps += 1
        if self.steps > _MOST_STEPS and not self.is_abandoned:
            self.give_up("The code does not come to an end")
        if self.is_abandoned:
            raise Abandoned

    def give_up(self, what: str) -> None:
        self.blockers.add(here(what, "Bound the loop by a constant, or write it on whole columns."))
        self.is_abandoned = True
        raise Abandoned


TRACES: list[Trace] = []


def current() -> Trace:
    return TRACES[-1]


def block(what: str, advice: str = LISTED) -> None:
    current().blockers.add(here(what, advice))


def assume_index(kind: Literal["rising", "from_zero"]) -> None:
    place = here("")
    current().index.add(kind)
    current().warnings.append(
        f"{place.file}, line {place.line} mixes rows up unless the index of its frame "
        f"{INDEX_KINDS[kind]}. The export's pyfunc raises for any other."
    )


def genuine(error: Error) -> Error:
    """Mark an exception as one that the source raises too, so that its handlers may catch it."""
    if not hasattr(error, "traced_at"):
        places = [(file_of(frame), frame.f_lineno) for frame in followed_frames()]
        trail = error.__traceback__
        while trail is not None:
            if id(trail.tb_frame.f_code) in FOLLOWED:
                places.insert(0, (file_of(trail.tb_frame), trail.tb_lineno))
            trail = trail.tb_next
        what = f"It raises {summarize(error, 200)}"
        advice = "Check that the model's own pyfunc answers rows that follow its signature."
        error.traced_at = located(places, what, advice)  # type: ignore[attr-defined]
    return error


def really(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a library on real values, where the source would get the same exception."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise genuine(error) from None


def guard_for(error: BaseException, is_limit: bool = False) -> Guard:
    place = genuine(error).traced_at  # type: ignore[attr-defined]
    where = f" ({PurePath(place.file).name}, line {place.line})" if place.line else ""
    if is_limit:
        return Guard(reason=f"{error}{where}.", is_limit=True)
    return Guard(reason=f"The source model raises {summarize(error, 200)}{where}.")


@contextlib.contextmanager
def assuming(condition: Expr) -> Iterator[None]:
    """What fails in here fails only for the rows in which `condition` holds."""
    current().assumed.append(condition)
    try:
        yield
    finally:
        current().assumed.pop()


def fail(condition: Expr, error: Exception, is_limit: bool = False) -> None:
    """The source raises `error` where `condition` holds; with `is_limit`, only the export does."""
    condition = all_of([*current().assumed, condition])
    if condition is FALSE or condition.blockers:
        return
    if is_limit or not (current().paths[-1].by_row or condition is TRUE):
        require({guard_for(error, is_limit): condition})
    elif decide(condition):
        raise genuine(error)


def require(guards: Mapping[Guard, Expr]) -> None:
    own = current().paths[-1].guards
    for guard, failed in guards.items():
        own[guard] = own.get(guard, FALSE) | failed


def decide(question: Question) -> bool:
    """Take a branch. The other one is taken in another run."""
    trace = current()
    if isinstance(question, Expr) and question.blockers:
        question = question.blockers
    if (settled := _settled(question, trace.paths)) is not None:
        return settled
    path = trace.paths[-1]
    if len(path.taken) >= _MOST_DECISIONS:
        trace.give_up("The number of turns of this loop depends on the data")
    if len(path.taken) < len(path.prefix):
        answer = path.prefix[len(path.taken)]
    elif isinstance(question, frozenset) and (question, True) in path.taken:
        trace.blockers |= question  # a loop on it may have no end
        return trace.steps % 3 == 0
    else:
        answer = True
    if isinstance(question, AnyRow) and not path.by_row:
        path.seen[len(path.taken)] = trace.variables()
    path.taken.append((question, answer))
    if isinstance(question, AnyRow | Succeeds):
        path.known[question] = TRUE if answer else FALSE
    elif isinstance(question, Expr):
        path.known |= implied(question, answer)
        if question.op == "lookup":
            key = (question.args[0], len(question.data))
            path.possible[key] = path.possible.get(key, True) & (question.data == answer)
    return answer


def _settled(question: Question, paths: Sequence[Path]) -> bool | None:
    plain = question.holds if isinstance(question, AnyRow) else question
    if plain is TRUE or plain is FALSE:
        return plain is TRUE
    for path in paths:
        if question in path.known:
            current().asked_again.add(question)
            return path.known[question] is TRUE
        if isinstance(question, Expr) and question.op == "lookup":
            possible = path.possible.get((question.args[0], len(question.data)))
            if possible is not None and len(answers := set(question.data[possible])) == 1:
                return bool(answers.pop())
    return None
