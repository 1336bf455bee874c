"""The rule for boxes in fp32 and fp16.

One score or overlap on the other side of a threshold can change many boxes, so an export's are not
compared with the source's one by one. They must be a selection from the source's candidates:

- each is a candidate, with its label, and its corners and score within the tolerance;
- none overlaps another of its class by more than `overlap`;
- every other candidate scores too little, is suppressed by one of them, or is past `most`.

Without tolerance, only the source's own selection meets these.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.normalization.detection import NO_LABEL, Found, from_basis, overlaps
from mlflow_export.records.manifest import OutputCheck, Tolerance
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case

_MOST_OVERLAP_SLACK = 0.1
_MOST_TWINS = 32
_PLOTTED_ROWS = 100


@dataclass(frozen=True)
class Verdict:
    """On one image. The pairs are for the corners and for the scores."""

    fault: str | None = None
    errors: tuple[float, ...] = (0, 0)
    usage: tuple[float, ...] = (0, 0)
    """The largest errors over those allowed."""


def judge_boxes(
    cases: Sequence[Case], answers: Sequence[Tensors], tolerance: Tolerance
) -> tuple[tuple[OutputCheck, ...], tuple[str, ...]]:
    """The outputs' checks, and what is wrong."""
    names = [f"{c.origin}[{c.first_row + row}]" for c in cases for row in range(c.rows)]
    verdicts = [
        judge_image(case.basis, answer, row, tolerance)
        for case, answer in zip(cases, answers, strict=True)
        for row in range(case.rows)
    ]
    wrong = [number for number, verdict in enumerate(verdicts) if verdict.fault]
    plotted = np.linspace(0, len(names) - 1, min(len(names), _PLOTTED_ROWS)).round().astype(int)
    outputs = []
    for index, name in enumerate(("boxes", "scores")):
        usage = np.minimum([verdict.usage[index] for verdict in verdicts], 1e30)
        order = np.argsort(-usage, kind="stable")
        outputs.append(
            OutputCheck(
                name=name,
                passed=not wrong,
                max_abs_error=max(verdict.errors[index] for verdict in verdicts),
                tolerance_used=float(usage.max()),
                worst_rows=tuple(names[row] for row in (wrong or order[usage[order] > 0])[:5]),
                row_errors=tuple(float(f"{value:.3g}") for value in usage[order][plotted]),
            )
        )
    if not wrong:
        return tuple(outputs), ()
    return tuple(outputs), (
        f"The boxes differ from the source's in {len(wrong)} of {len(names)} images. "
        f"In {names[wrong[0]]}, {verdicts[wrong[0]].fault}.",
    )


def judge_image(basis: Tensors, answer: Tensors, row: int, tolerance: Tolerance) -> Verdict:
    if fault := malformed(answer, row):
        return Verdict(fault)
    return _Pool(basis, row, tolerance).judge(Found.of(answer, row))


def malformed(answer: Tensors, row: int) -> str | None:
    found, most = Found.of(answer, row), answer["scores"].shape[1]
    if not 0 <= (count := int(answer["count"][row])) <= most:
        return f"the count is {count}, with room for {most} boxes"
    if not (np.isfinite(found.boxes).all() and np.isfinite(found.scores).all()):
        return "a box or a score is not finite"
    if (np.diff(found.scores) > 0).any():
        return "the boxes are not in the order of their scores"
    boxes, scores, labels = (answer[name][row, count:] for name in ("boxes", "scores", "labels"))
    if boxes.any() or scores.any() or (labels != NO_LABEL).any():
        return "the rows past the count are not empty"
    return None


class _Pool:
    """The candidates of one image that may take part, sorted by label."""

    def __init__(self, basis: Tensors, row: int, tolerance: Tolerance) -> None:
        candidates, selection, view = from_basis(basis, row)
        self._selection, scores = selection, candidates.scores
        slack = tolerance.rtol * scores + tolerance.atol * max(scores.max(), selection.score)
        # A rival's score has an error too.
        above, lead = scores - selection.score, (scores - selection.rivals(scores)[1]) / 2
        margin = np.minimum(above, lead)
        at = classes, places = np.nonzero(margin >= -slack)
        self._labels, self._scores = classes + selection.first_label, scores[at]
        self._slack, self._is_due = slack[at], margin[at] > slack[at]
        self._raw = candidates.boxes_at(classes, places)
        self._boxes = view.to_image(self._raw, selection.clips)
        sides, (_, _, rows, columns) = self._raw[:, 2:] - self._raw[:, :2], view.placed
        floor = tolerance.atol * max(rows, columns)
        gain = max(view.height / rows, view.width / columns)
        self._allowed = gain * (tolerance.rtol * np.abs(sides).max(axis=1) + floor)
        moved = tolerance.rtol + 2 * floor / np.maximum(sides.min(axis=1), 1e-9)
        self._overlap_slack = np.minimum(moved, _MOST_OVERLAP_SLACK)

    def judge(self, found: Found) -> Verdict:
        taken: list[int] = []
        missing, errors, usage = self._is_due.copy(), np.zeros(2), np.zeros(2)
        for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True):
            alike = np.arange(*np.searchsorted(self._labels, [label, label + 1]))
            free = alike[~np.isin(alike, taken)]
            off = np.stack([abs(self._boxes[free] - box).max(1), abs(self._scores[free] - score)])
            used = off / np.maximum([self._allowed[free], self._slack[free]], 1e-30)
            order = np.argsort(used.max(axis=0), kind="stable")[:_MOST_TWINS]
            if not len(order):
                return Verdict(f"the export has {_shown(box, score, label)}, and the source none")
            errors, usage = (
                np.maximum(errors, off[:, order[0]]),
                np.maximum(usage, used[:, order[0]]),
            )
            twins = free[order[used[:, order].max(axis=0) <= 1]]
            if not len(twins):
                fault = (
                    f"the export has {_shown(box, score, label)}, and the source's nearest is "
                    f"{self._shown(free[order[0]])}"
                )
                return Verdict(fault, tuple(errors), tuple(usage))
            taken.append(int(twins[missing[twins].argmax()]))
            missing[taken[-1]] = False
            missing[self._suppressed(alike[missing[alike]], twins, score)] = False
        if len(taken) == self._selection.most:
            missing &= self._scores > found.scores[-1] + 2 * self._slack
        lacks = self._unsuppressed(np.array(taken, int), found)
        if missing.any():
            lacks = f"the export lacks {self._shown(int((self._scores * missing).argmax()))}"
        return Verdict(lacks, tuple(errors), tuple(usage))

    def _suppressed(self, others: np.ndarray, twins: np.ndarray, score: float) -> np.ndarray:
        """`twins` are the candidates that a kept box may be: clipping makes some look alike."""
        if self._selection.overlap >= 1:
            return others[:0]
        shared = overlaps(self._raw[twins], self._raw[others]).max(axis=0)
        covered = shared > self._selection.overlap - self._overlap_slack[others]
        return np.asarray(
            others[covered & (self._scores[others] <= score + 2 * self._slack[others])]
        )

    def _unsuppressed(self, taken: np.ndarray, found: Found) -> str | None:
        for label in np.unique(found.labels):
            own, boxes = taken[found.labels == label], found.boxes[found.labels == label]
            shared = np.minimum(overlaps(self._raw[own], self._raw[own]), overlaps(boxes, boxes))
            slack = np.maximum.outer(self._overlap_slack[own], self._overlap_slack[own])
            if len(pairs := np.argwhere(np.triu(shared > self._selection.overlap + slack, 1))):
                first, second = pairs[0]
                return (
                    f"the export has both {self._shown(own[first])} and "
                    f"{self._shown(own[second])}, whose IoU is {shared[first, second]:.3f}"
                )
        return None

    def _shown(self, index: int) -> str:
        return _shown(self._boxes[index], self._scores[index], self._labels[index])


def _shown(box: np.ndarray, score: float, label: int) -> str:
    return f"({', '.join(f'{x:.2f}' for x in box)}) of label {label} and score {score:.5g}"
