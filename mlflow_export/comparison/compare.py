"""Compares answers with the source's, output by output, by name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.comparison.advice import are_probabilities, shared_input, tolerance_advice
from mlflow_export.comparison.boxes import has_boxes
from mlflow_export.comparison.boxes.exact import judge_boxes, judge_image
from mlflow_export.comparison.scales import (
    Scale,
    Scales,
    allowed_errors,
    by_row,
    magnitudes,
    output_scales,
)
from mlflow_export.normalization.segmentation import MASK, near_ties
from mlflow_export.records.manifest import OutputCheck, Tolerance
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import dtype_name
from mlflow_export.samples.cases import Case

LABEL = "label"
SCORE_NAMES = ("logits", "probabilities", "scores")
_SCORES = ("probabilities", "scores")
_THRESHOLDED = {"pred_label": "pred_score", "pred_mask": "anomaly_map"}
_PLOTTED_ROWS = 100


@dataclass(frozen=True)
class Comparison:
    outputs: tuple[OutputCheck, ...]
    problems: tuple[str, ...]

    @property
    def max_abs_error(self) -> float | None:
        errors = [o.max_abs_error for o in self.outputs if o.max_abs_error is not None]
        return max(errors, default=None if self.problems else 0.0)


def compare(
    cases: Sequence[Case],
    answers: Sequence[Tensors],
    tolerance: Tolerance,
    scales: Scales | None = None,
    advise: bool = True,
) -> Comparison:
    """Judge `answers`, one for each case. `scales` default to those of the cases."""
    if has_boxes(cases[0]):
        return unlike_in_form(cases, answers) or Comparison(*judge_boxes(cases, answers, tolerance))
    scales = output_scales(cases) if scales is None else scales
    outputs, problems = [], []
    for name in cases[0].outputs:
        problem = different_form(name, cases, answers)
        if problem:
            output = OutputCheck(name=name, passed=False)
        elif name in scales and not _is_label(name, cases[0]):
            output, problem = _compare_values(name, cases, answers, tolerance, scales[name], advise)
        else:
            output, problem = _compare_labels(name, cases, answers, tolerance, scales)
        outputs.append(output)
        problems += [problem] if problem else []
    return Comparison(tuple(outputs), tuple(problems))


def differing_rows(case: Case, answer: Tensors, tolerance: Tolerance, scales: Scales) -> np.ndarray:
    """For each row of one call: whether `compare` finds fault with it."""
    wrong = np.zeros(case.rows, bool)
    if unlike_in_form([case], [answer]):
        return ~wrong
    if has_boxes(case):
        verdicts = (judge_image(case.basis, answer, row, tolerance) for row in range(case.rows))
        return np.array([verdict.fault is not None for verdict in verdicts])
    for name in case.outputs:
        if name in scales and not _is_label(name, case):
            wrong |= (_errors(name, case, answer, tolerance, scales[name])[1] > 1).any(axis=1)
        else:
            borderline = _share_a_threshold(name, [case], [answer])
            wrong |= _wrong_labels(name, case, answer, tolerance, scales, borderline).any(axis=1)
    return wrong


def tied_values(name: str, case: Case, tolerance: Tolerance, scales: Scales) -> int:
    """How many values of a label or a mask may rightly be another class than the source's."""
    if _is_label(name, case):
        shape = by_row(case.outputs[name], case).shape
        return int(_near_ties(case, shape, tolerance, scales).sum())
    if name == MASK and case.basis:
        return int(near_ties(case.basis, case.basis["rivals"][:, 0], tolerance).sum())
    return 0


def _is_label(name: str, case: Case) -> bool:
    return name == LABEL and any(scores in case.outputs for scores in _SCORES)


def unlike_in_form(cases: Sequence[Case], answers: Sequence[Tensors]) -> Comparison | None:
    """The verdict where an output is missing, or has another shape or type."""
    found = {n: text for n in cases[0].outputs if (text := different_form(n, cases, answers))}
    outputs = tuple(OutputCheck(name=name, passed=False) for name in found)
    return Comparison(outputs, tuple(found.values())) if found else None


def different_form(name: str, cases: Sequence[Case], answers: Sequence[Tensors]) -> str | None:
    for case, answer in zip(cases, answers, strict=True):
        if name not in answer:
            return f"Output '{name}' is missing."
        got, want = answer[name], case.outputs[name]
        if got.shape != want.shape:
            return (
                f"Output '{name}' has shape {got.shape} for a batch of {case.rows}, "
                f"where the source's has {want.shape}."
            )
        if dtype_name(got) != dtype_name(want):
            return (
                f"Output '{name}' is {dtype_name(got)}, where the source's is {dtype_name(want)}."
            )
    return None


def _row_names(name: str, cases: Sequence[Case]) -> list[str]:
    return [
        f"{case.origin}[{case.first_row + row}]"
        for case in cases
        for row in range(len(by_row(case.outputs[name], case)))
    ]


def _errors(
    name: str, case: Case, answer: Tensors, tolerance: Tolerance, scale: Scale
) -> tuple[np.ndarray, np.ndarray]:
    """Rows by values: the errors, and those over the errors allowed."""
    got, want = (by_row(t[name], case).astype(np.float64) for t in (answer, case.outputs))
    allowed = by_row(allowed_errors(name, case, tolerance, scale), case)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        finite = np.isfinite(got) & np.isfinite(want)
        error = np.where(same, 0.0, np.where(finite, np.abs(got - want), np.inf))
        return error, np.where(same, 0.0, error / allowed)


def _compare_values(
    name: str,
    cases: Sequence[Case],
    answers: Sequence[Tensors],
    tolerance: Tolerance,
    scale: Scale,
    advise: bool,
) -> tuple[OutputCheck, str | None]:
    row_usage: list[np.ndarray] = []
    largest = needed = 0.0
    worst = (1.0, "")  # the share of the tolerance that is used, and where
    for case, answer in zip(cases, answers, strict=True):
        error, usage = _errors(name, case, answer, tolerance, scale)
        row_usage.append(usage.max(axis=1, initial=0))
        largest = max(largest, float(magnitudes(error).max(initial=0)))
        if not (wrong := usage > 1).any():
            continue
        want = case.outputs[name]
        scales = by_row(scale.at(want.shape), case)
        excess = error - tolerance.rtol * by_row(magnitudes(want), case)
        with np.errstate(divide="ignore"):
            needed = max(needed, float((excess[wrong] / scales[wrong]).max()))
        if usage.max() > worst[0]:
            worst = (usage.max(), _described(name, case, answer, scale, int(usage.argmax())))
    usage = np.concatenate(row_usage)
    order = np.argsort(-usage, kind="stable")
    names = _row_names(name, cases)
    plotted = np.linspace(0, len(usage) - 1, min(len(usage), _PLOTTED_ROWS)).round().astype(int)
    bounded = np.minimum(usage[order], 1e30)  # JSON has no infinity
    output = OutputCheck(
        name=name,
        passed=worst[0] <= 1,
        max_abs_error=largest,
        scale=scale.whole,
        tolerance_used=float(bounded[0]),
        worst_rows=tuple(names[row] for row in order[:5] if usage[row] > 0),
        row_errors=tuple(float(f"{value:.3g}") for value in bounded[plotted]),
    )
    if output.passed:
        return output, None
    first = cases[0].outputs
    # Rounding does not wait for another size; a branch that was lost in tracing does.
    advise &= not all(name.startswith(("size", "resized")) for name in np.array(names)[usage > 1])
    decides = len(first) > 1 and any(array.dtype.kind != "f" for array in first.values())
    decides |= name in SCORE_NAMES or are_probabilities(first[name])
    return output, (
        f"Output '{name}' differs from the source's in {np.sum(usage > 1)} of {len(usage)} rows. "
        f"The worst row is {output.worst_rows[0]}{worst[1]}. {shared_input(cases, usage > 1)}"
        + (tolerance_advice(needed, decides) if advise else "")
    ).rstrip()


def _described(name: str, case: Case, answer: Tensors, scale: Scale, position: int) -> str:
    shape = case.outputs[name].shape
    place = tuple(map(int, np.unravel_index(position, shape)))
    got, want = float(answer[name][place]), float(case.outputs[name][place])
    in_row = place[1:] if shape[:1] == (case.rows,) else place
    where = f", column {in_row[0]}" if len(in_row) == 1 else f", at {list(in_row)}" * bool(in_row)
    return (
        f"{where}: {got:.7g} for {want:.7g}, an error of {abs(got - want):.3g} where the scale is "
        f"{scale.at(shape)[place]:.3g}"
    )


def _wrong_labels(
    name: str, case: Case, answer: Tensors, tolerance: Tolerance, scales: Scales, borderline: bool
) -> np.ndarray:
    differs = by_row(answer[name], case) != by_row(case.outputs[name], case)
    if _is_label(name, case):
        return np.asarray(differs & ~_near_ties(case, differs.shape, tolerance, scales))
    if name == MASK and case.basis:
        return np.asarray(differs & ~by_row(near_ties(case.basis, answer[name], tolerance), case))
    return np.asarray(differs & (not borderline))


def _compare_labels(
    name: str,
    cases: Sequence[Case],
    answers: Sequence[Tensors],
    tolerance: Tolerance,
    scales: Scales,
) -> tuple[OutputCheck, str | None]:
    differing, wrong, first = [], [], None
    borderline = _share_a_threshold(name, cases, answers)
    for case, answer in zip(cases, answers, strict=True):
        got, want = by_row(answer[name], case), by_row(case.outputs[name], case)
        differs = got != want
        unexcused = _wrong_labels(name, case, answer, tolerance, scales, borderline)
        if first is None and unexcused.any():
            first = (got[unexcused][0].item(), want[unexcused][0].item())
        differing.append(differs.any(axis=1))
        wrong.append(unexcused.any(axis=1))
    names = _row_names(name, cases)
    wrong_rows = np.flatnonzero(np.concatenate(wrong))
    output = OutputCheck(
        name=name,
        passed=first is None,
        agreement=1 - float(np.concatenate(differing).mean()),
        worst_rows=tuple(names[row] for row in wrong_rows[:5]),
    )
    if first is None:
        return output, None
    return output, (
        f"Output '{name}' differs from the source's in {len(wrong_rows)} of {len(names)} rows. "
        f"The first such row is {output.worst_rows[0]}: {first[0]!r} for {first[1]!r}. "
        + shared_input(cases, np.concatenate(wrong))
    ).rstrip()


def _share_a_threshold(name: str, cases: Sequence[Case], answers: Sequence[Tensors]) -> bool:
    """Whether one threshold on the scores explains both the source's and the export's decisions.

    They then differ only where the two scores, which are compared too, lie either side of it.
    """
    if (scores := _THRESHOLDED.get(name)) is None:
        return False
    highest_below, lowest_above = -np.inf, np.inf
    for tensors in (*answers, *(case.outputs for case in cases)):
        if scores not in tensors or tensors[scores].size != tensors[name].size:
            return False
        values, above = tensors[scores].ravel().astype(np.float64), tensors[name].ravel() != 0
        highest_below = np.maximum(highest_below, values[~above].max(initial=-np.inf))
        lowest_above = np.minimum(lowest_above, values[above].min(initial=np.inf))
    return bool(highest_below < lowest_above)


def _near_ties(
    case: Case, shape: tuple[int, ...], tolerance: Tolerance, scales: Scales
) -> np.ndarray:
    """Where the source's two best scores are within the tolerance, either label is right."""
    name = next(scores for scores in _SCORES if scores in case.outputs)
    scores = case.outputs[name].astype(np.float64)
    if name not in scales or scores.size == 0 or scores.size % math.prod(shape):
        return np.zeros(shape, bool)
    allowed = allowed_errors(name, case, tolerance, scales[name]).reshape(*shape, -1)
    scores = scores.reshape(*shape, -1)
    at_best = np.take_along_axis(allowed, scores.argmax(axis=-1)[..., None], -1)[..., 0]
    if scores.shape[-1] == 1:  # one score decides between two classes
        other = 1 - scores if name == "probabilities" else -scores
        scores = np.concatenate([other, scores], axis=-1)
    second, best = np.moveaxis(np.sort(scores, axis=-1)[..., -2:], -1, 0)
    with np.errstate(invalid="ignore"):
        return best - second <= at_best
