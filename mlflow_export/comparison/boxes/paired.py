"""The rule for boxes in int8: most must have a partner, and partners be close as a whole."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mlflow_export.comparison.advice import round_up
from mlflow_export.comparison.boxes.exact import malformed
from mlflow_export.normalization.detection import Found, Selection, from_basis, overlaps
from mlflow_export.records.manifest import OutputCheck, Tolerance
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case

_LEAST_OVERLAP = 0.5
_MOST_ADVISED_LOSS = 0.2
_NOTHING_TO_JUDGE = (
    "No held-out sample has a detection that is clear of the thresholds, so int8 cannot be judged. "
    "Pass samples in which the model finds objects, or use precision=fp16."
)


class Pairing:
    """Pairs the source's boxes with the export's, by label and overlap, in all images."""

    def __init__(self, cases: Sequence[Case], answers: Sequence[Tensors], margin: float) -> None:
        """A box without a partner is excused within `margin` of the least score or the overlap."""
        self.faults: list[str] = []
        self.lone_rows: list[str] = []
        """An image's name for each box that has neither a partner nor an excuse."""
        self._margin, self._lone_scores = margin, [np.zeros(0)]
        boxes, scores = [np.zeros((2, 0, 4))], [np.zeros((2, 0))]
        for case, answer in zip(cases, answers, strict=True):
            for row in range(case.rows):
                name = f"{case.origin}[{case.first_row + row}]"
                if fault := malformed(answer, row):
                    self.faults.append(f"In {name}, {fault}.")
                    continue
                want, got = Found.of(case.outputs, row), Found.of(answer, row)
                ours, theirs = self._pair(name, want, got, from_basis(case.basis, row)[1])
                boxes.append(np.stack([want.boxes[ours], got.boxes[theirs]]))
                scores.append(np.stack([want.scores[ours], got.scores[theirs]]))
        self._boxes, self._scores = np.concatenate(boxes, axis=1), np.concatenate(scores, axis=1)
        self.pairs = self._scores.shape[1]

    def errors(self) -> dict[str, tuple[float, float]]:
        """By output: the partners' largest error, and their relative error as a whole."""
        (want, got), (wanted, given) = self._boxes, self._scores
        sizes = np.maximum((want[:, 2:] - want[:, :2]).max(axis=1, keepdims=True), 1)
        off = given - wanted
        return {
            "boxes": (abs(got - want).max(initial=0), _root_mean_square((got - want) / sizes)),
            "scores": (
                abs(off).max(initial=0),
                _root_mean_square(off) / (_root_mean_square(wanted) or 1),
            ),
        }

    def relative_error(self) -> float:
        """One figure for all of it. A box without a partner counts with its score."""
        if self.faults:
            return math.inf
        lone = float(np.square(np.concatenate(self._lone_scores)).sum())
        lost = lone / (lone + float(np.square(self._scores[0]).sum())) if lone else 0
        return math.hypot(*(error for _, error in self.errors().values()), math.sqrt(lost))

    def _pair(self, name: str, want: Found, got: Found, selection: Selection) -> np.ndarray:
        alike = want.labels[:, None] == got.labels
        same = alike & (abs(want.boxes[:, None] - got.boxes).max(axis=2) <= 1)  # it may be a line
        shared = np.maximum(overlaps(want.boxes, got.boxes) * alike, same)
        pairs: dict[int, int] = {}
        for ours, theirs in sorted(
            np.argwhere(shared >= _LEAST_OVERLAP), key=lambda p: -shared[*p]
        ):
            if ours not in pairs and theirs not in pairs.values():
                pairs[ours] = theirs
        paired = np.array([list(pairs), list(pairs.values())], int)
        cuts = [own.scores[-1] for own in (want, got) if len(own.scores) == selection.most]
        for found, own, axis in ((want, paired[0], 1), (got, paired[1], 0)):
            lone = ~np.isin(np.arange(len(found.scores)), own)
            self._lone_scores.append(found.scores[lone])
            lone &= found.scores > max([selection.score, *cuts]) + self._margin
            if selection.overlap < 1:  # the other side has suppressed it, and this one nearly
                among = overlaps(found.boxes, found.boxes) * (found.labels[:, None] == found.labels)
                np.fill_diagonal(among, 0)
                is_covered = shared.max(axis=axis, initial=0) > selection.overlap - self._margin
                lone &= ~(is_covered & (among <= selection.overlap + self._margin).all(axis=1))
            self.lone_rows += [name] * int(lone.sum())
        return paired


def judge_pairs(
    cases: Sequence[Case], answers: Sequence[Tensors], tolerance: Tolerance, held_out: bool
) -> tuple[tuple[OutputCheck, ...], tuple[str, ...]]:
    """The outputs' checks, and what is wrong. `held_out` images must have boxes to judge by."""
    pairing = Pairing(cases, answers, 2 * tolerance.rtol)
    total, problems = pairing.pairs + len(pairing.lone_rows), pairing.faults[:1]
    agreement = pairing.pairs / total if total else 1.0
    needed = 1.0 if tolerance.agreement is None else tolerance.agreement
    rows = tuple(dict.fromkeys(pairing.lone_rows))[:5]
    if held_out and not total:
        problems.append(_NOTHING_TO_JUDGE)
    if agreement < needed - 1e-12:
        setting = f"check.agreement={math.floor(agreement * 1000) / 1000:g}"
        problems.append(
            f"Of {total} boxes that the source or the export finds, both find {agreement:.1%}, and "
            f"int8 must reach {needed:.1%}. One image that differs is {rows[0]}. "
            + _advice(1 - agreement, setting)
        )
    outputs = [
        OutputCheck(name="labels", passed=not problems, agreement=agreement, worst_rows=rows)
    ]
    for name, (largest, error) in pairing.errors().items():
        passed, used = error <= tolerance.rtol, min(error / max(tolerance.rtol, 1e-30), 1e30)
        outputs.append(
            OutputCheck(name=name, passed=passed, max_abs_error=largest, tolerance_used=used)
        )
        if not passed:
            problems.append(
                f"Output '{name}' has a relative error of {error:.3g} in the boxes that both find, "
                f"and int8 must stay within {tolerance.rtol:.3g}. "
                + _advice(error, f"check.rtol={round_up(error)}")
            )
    return tuple(outputs), tuple(problems)


def _advice(loss: float, setting: str) -> str:
    if loss > _MOST_ADVISED_LOSS:
        return "That is too much to be rounding."
    return f"Use precision=fp16, or accept the loss with {setting}."


def _root_mean_square(values: np.ndarray) -> float:
    return math.sqrt(float(np.square(values).mean())) if values.size else 0.0
