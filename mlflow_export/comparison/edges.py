"""Judges an export on the edge rows, kind by kind."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mlflow_export.comparison.compare import compare, differing_rows
from mlflow_export.comparison.scales import Scales
from mlflow_export.errors import ExportError, summarize
from mlflow_export.jobs.check_options import EDGE_KINDS
from mlflow_export.records.manifest import Calling, EdgeKind, Limit, OutputCheck, Tolerance
from mlflow_export.runtime.batching import take_rows
from mlflow_export.runtime.limits import outside
from mlflow_export.runtime.recipes import Unanswerable
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case
from mlflow_export.samples.edges import Edges

Run = Callable[[Tensors], Tensors]
_FP16_NOISE = 2.0**11  # over float32's


@dataclass(frozen=True)
class Trial:
    """One edge row; or one whole call, where rows affect each other."""

    case: Case
    state: Literal["compared", "rejected", "limited", "differing", "left_out"]
    answer: Tensors | None = None
    error: str | None = None

    def breaks(self, limits: Sequence[Limit]) -> bool:
        return breaks(self.case, limits)


def breaks(case: Case, limits: Sequence[Limit]) -> bool:
    return any(outside(vars(limit), case.inputs[limit.input]).any() for limit in limits)


@dataclass(frozen=True)
class EdgeJudge:
    run: Run
    calling: Calling
    tolerance: Tolerance
    scales: Scales
    limits: Sequence[Limit] = ()
    alone_too: bool = False
    """A runtime may have other kernels for a single row, which is what a service mostly sends."""

    def trials(self, cases: Sequence[Case]) -> list[Trial]:
        return [trial for case in cases for trial in self._trials(case)]

    def _trials(self, case: Case) -> Iterator[Trial]:
        splits = self.calling.batched and case.rows > 1
        answer = error = None
        is_limit = False
        if case.outputs or not splits:
            try:
                answer = self.run(case.inputs)
            except ExportError:
                raise
            except Exception as raised:
                error, is_limit = summarize(raised, 300), isinstance(raised, Unanswerable)
        if answer is None and splits:
            yield from self.trials(case.each_row())
        elif not case.outputs:
            answered = answer is not None and self._is_finite(answer)
            yield Trial(case, "differing" if answered else "rejected", answer)
        elif answer is None:
            is_limit = is_limit or breaks(case, self.limits)
            yield Trial(case, "limited" if is_limit else "differing", error=error)
        elif not splits:
            wrong = differing_rows(case, answer, self.tolerance, self.scales).any()
            yield Trial(case, "differing" if wrong else "compared", answer)
        else:
            rows = differing_rows(case, answer, self.tolerance, self.scales)
            for number, row in enumerate(case.each_row()):
                own = take_rows(answer, slice(number, number + 1))
                if self.alone_too and not rows[number]:
                    yield from self._trials(row)
                else:
                    yield Trial(row, "differing" if rows[number] else "compared", own)

    def _is_finite(self, answer: Tensors) -> bool:
        returned = [answer[name] for name in self.calling.returned or answer]
        return all(np.isfinite(array).all() for array in returned if array.dtype.kind == "f")

    def problem(self, trials: Sequence[Trial]) -> tuple[str, tuple[OutputCheck, ...]]:
        """What is wrong with the first kind that differs, and the outputs that show it."""
        kinds = differing_kinds(trials)
        own = [trial for trial in trials if trial.case.origin == kinds[0]]
        wrong = [trial for trial in own if trial.state == "differing"]
        first = wrong[0]
        row = f"{first.case.origin}[{first.case.first_row}]"
        outputs: tuple[OutputCheck, ...] = (
            OutputCheck(name="all", passed=False, worst_rows=(row,)),
        )
        if first.error is not None:
            detail = f"The export fails on {row}, which the source answers: {first.error}"
        elif not first.case.outputs:
            detail = f"The source raises an error for {row}, and the export gives an answer."
        else:
            pairs = [(t.case, t.answer) for t in own if t.answer is not None and t.case.outputs]
            cases, answers = zip(*pairs, strict=True)
            found = compare(cases, answers, self.tolerance, self.scales, advise=False)
            detail = found.problems[0] if found.problems else ""
            outputs = tuple(
                o.model_copy(update={"worst_rows": o.worst_rows or (row,)}) for o in found.outputs
            )
        if kinds[0] == "sizes":
            shapes = ", ".join(f"'{name}' {a.shape}" for name, a in first.case.inputs.items())
            detail += f" The first such call has {shapes}."
        others = f" So does it on: {', '.join(kinds[1:])}." if len(kinds) > 1 else ""
        return (
            f"The export differs from the source on {len(wrong)} of {len(own)} edge rows of the "
            f"kind '{kinds[0]}' ({EDGE_KINDS[kinds[0]]}).{others}\n{detail}\n"
            f"If such rows never occur, say so with --set check.skip={','.join(kinds)}."
        ), outputs


def with_fp16_noise(cases: Sequence[Case]) -> list[Case]:
    return [replace(c, noise={n: own * _FP16_NOISE for n, own in c.noise.items()}) for c in cases]


def differing_kinds(trials: Sequence[Trial]) -> list[str]:
    return list(dict.fromkeys(t.case.origin for t in trials if t.state == "differing"))


def within(trials: Sequence[Trial], limits: Sequence[Limit]) -> list[Trial]:
    """The trials as they would be with a loader that has these limits too."""
    return [
        replace(trial, state="limited" if trial.case.outputs else "rejected")
        if limits and trial.breaks(limits)
        else trial
        for trial in trials
    ]


def spread(cases: Sequence[Case], most: int, batched: bool) -> list[Case]:
    """About `most` rows for a slow runner, with each kind getting its turn."""
    if sum(case.rows for case in cases) <= most:
        return list(cases)
    by_kind: dict[str, list[Case]] = {}
    for case in cases:
        by_kind.setdefault(case.origin, []).append(case)
    share = max(most // len(by_kind), 1)
    firsts = (own[0].head(share) if batched else own[0] for own in by_kind.values())
    return list(itertools.islice(firsts, max(most, 0)))


def summary(trials: Sequence[Trial], edges: Edges) -> tuple[EdgeKind, ...]:
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in ("generated", *EDGE_KINDS)}
    for trial in trials:
        counts[trial.case.origin][trial.state] += 1
        counts[trial.case.origin]["compared"] += trial.state == "differing"
    for kind, count in edges.left_out.items():
        counts[kind]["left_out"] += count
    return tuple(EdgeKind(kind=kind, **own) for kind, own in counts.items() if own.total())


def gaps(edges: Edges, ordinary: Sequence[Case]) -> list[str]:
    """Warnings for the kinds of row that the check says nothing about."""
    tried = {case.origin for case in (*edges.cases, *ordinary)}
    tried |= {"generated"} if tried & {"shuffled", "smoothed"} else set()
    warnings = []
    if gone := [kind for kind in edges.lost if kind not in tried]:
        warnings.append(
            f"No row of these kinds could be checked: {', '.join(gone)}. The source's own answers "
            "to them are unspecified, or lost in rounding."
        )
    if edges.skipped:
        warnings.append(
            f"check.skip left these kinds of row out, and the export may be wrong on them: "
            f"{', '.join(edges.skipped)}."
        )
    return warnings
