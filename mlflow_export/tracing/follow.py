"""The way into this package: follow one call of a user's code."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mlflow_export.records.manifest import Guard
from mlflow_export.tracing import library  # noqa: F401 - it registers the rules
from mlflow_export.tracing.blockers import Blocker
from mlflow_export.tracing.following import hooks
from mlflow_export.tracing.following.calls import call, settled
from mlflow_export.tracing.following.loops import LOOPS, Loops
from mlflow_export.tracing.following.memory import MEMORIES, Memory
from mlflow_export.tracing.following.paths import Outcome, explored, options_of, variables
from mlflow_export.tracing.following.rewrite import Rewriter
from mlflow_export.tracing.following.rules import followed
from mlflow_export.tracing.following.state import TRACES, Abandoned, Models, Path, Trace
from mlflow_export.tracing.following.values import Unknown, blockers_in
from mlflow_export.tracing.symbols.expressions import FALSE, Expr

_REWRITER = Rewriter(hooks.dispatch)


@dataclass(frozen=True)
class Followed:
    value: Any
    """What `finish` made of the result; None if nothing of that is known."""
    guards: Mapping[Guard, Expr]
    """Where the code raises."""
    blockers: frozenset[Blocker]
    warnings: Sequence[str]
    index: Collection[str]


def follow(
    run: Callable[[], Any], lasting: Any, models: Models, finish: Callable[[Any], Any]
) -> Followed:
    """Follow `run`, which makes stand-ins and hands them to the user's code with `call`.

    It is run once for each way through that code. `lasting` is the model, which is left unchanged.
    `finish` takes the merged result, which may be `Variants`.
    """
    trace, memory = Trace(call, _REWRITER.function, models, variables), Memory()
    memory.keep(lasting)

    def run_path(path: Path) -> Any:
        LOOPS[-1] = Loops()
        return LOOPS[-1].run(lambda: settled(run()), path)

    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for known, own in ((TRACES, trace), (MEMORIES, memory), (LOOPS, Loops())):
            known.append(own)  # type: ignore[arg-type]
            stack.callback(known.pop)
        carried = -1
        while carried != len(memory.carried):
            carried, trace.blockers = len(memory.carried), set()
            try:
                outcome = explored(run_path, by_row=False)
            except Abandoned:
                outcome = Outcome(Unknown(frozenset(trace.blockers)))
                break
            memory.carry_changed()
        trace.blockers |= blockers_in([value for _, value in options_of(outcome.value)])
        if outcome.error is not None and not trace.blockers:
            trace.blockers.add(outcome.error.traced_at)  # type: ignore[attr-defined]
        trace.paths[:], trace.is_abandoned = [Path((), False, guards=dict(outcome.guards))], False
        value = _finished(finish, outcome, trace)
    guards = {guard: own for guard, own in trace.paths[0].guards.items() if own is not FALSE}
    return Followed(
        value, guards, frozenset(trace.blockers), list(dict.fromkeys(trace.warnings)), trace.index
    )


def _finished(finish: Callable[[Any], Any], outcome: Outcome, trace: Trace) -> Any:
    if outcome.error is not None or type(outcome.value) is Unknown:
        return None
    try:
        value = followed(finish, "the result", [outcome.value], {}, changes=True)
    except Exception as error:
        trace.blockers.add(error.traced_at)  # type: ignore[attr-defined]
        return None
    return None if isinstance(value, Unknown) else value
