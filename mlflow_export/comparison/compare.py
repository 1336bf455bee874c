"""Compares answers with the source's, output by output, by name."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.records.manifest import OutputCheck, Tolerance
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import dtype_name
from mlflow_export.samples.cases import Case

LABEL = "label"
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


def output_scales(cases: Sequence[Case]) -> dict[str, float]:
    """Each floating-point output's largest finite magnitude over the cases."""
    return {
        name: max(_largest_finite(case.outputs[name]) for case in cases)
        for name, first in cases[0].outputs.items()
        if first.dtype.kind == "f"
    }


def compare(
    cases: Sequence[Case],
    answers: Sequence[Tensors],
    tolerance: Tolerance,
    scales: Mapping[str, float] | None = None,
) -> Comparison:
    """Judge `answers`, one for each case. `scales` default to those of the cases."""
    scales = output_scales(cases) if scales is None else scales
    outputs, problems = [], []
    for name in cases[0].outputs:
        problem = different_form(name, cases, answers)
        if problem:
            output = OutputCheck(name=name, passed=False)
        elif name in scales and not _is_label(name, cases[0]):
            output, problem = _compare_values(name, cases, answers, tolerance, scales[name])
        else:
            output, problem = _compare_labels(name, cases, answers, tolerance, scales)
        outputs.append(output)
        problems += [problem] if problem else []
    return Comparison(tuple(outputs), tuple(problems))


def _is_label(name: str, case: Case) -> bool:
    return name == LABEL and any(scores in case.outputs for scores in _SCORES)


def _largest_finite(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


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


def _by_row(array: np.ndarray, case: Case) -> np.ndarray:
    """Rows by values. An output without rows counts as one row."""
    rows = case.rows if array.shape[:1] == (case.rows,) else 1
    return array.reshape(rows, array.size // rows)


def _row_names(name: str, cases: Sequence[Case]) -> list[str]:
    return [
        f"{case.origin}[{case.first_row + row}]"
        for case in cases
        for row in range(len(_by_row(case.outputs[name], case)))
    ]


def _compare_values(
    name: str, cases: Sequence[Case], answers: Sequence[Tensors], tolerance: Tolerance, scale: float
) -> tuple[OutputCheck, str | None]:
    row_usage: list[np.ndarray] = []
    largest = excess = 0.0
    worst = (-1.0, 0.0, 0.0)  # the share of the tolerance that is used, got, want
    for case, answer in zip(cases, answers, strict=True):
        got, want = (_by_row(t[name], case).astype(np.float64) for t in (answer, case.outputs))
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            same = (got == want) | (np.isnan(got) & np.isnan(want))
            finite = np.isfinite(got) & np.isfinite(want)
            error = np.where(same, 0.0, np.where(finite, np.abs(got - want), np.inf))
            relative = tolerance.rtol * np.abs(np.where(finite, want, 0.0))
            usage = np.where(same, 0.0, error / (relative + tolerance.atol * scale))
        row_usage.append(usage.max(axis=1, initial=0))
        largest = max(largest, _largest_finite(error))
        excess = max(excess, float((error - relative).max(initial=0)))
        if usage.size and usage.max() > worst[0]:
            place = np.unravel_index(usage.argmax(), usage.shape)
            worst = (float(usage[place]), float(got[place]), float(want[place]))
    usage = np.concatenate(row_usage)
    order = np.argsort(-usage, kind="stable")
    names = _row_names(name, cases)
    plotted = np.linspace(0, len(usage) - 1, min(len(usage), _PLOTTED_ROWS)).round().astype(int)
    bounded = np.minimum(usage[order], 1e30)  # JSON has no infinity
    output = OutputCheck(
        name=name,
        passed=worst[0] <= 1,
        max_abs_error=largest,
        scale=scale,
        tolerance_used=float(bounded[0]),
        worst_rows=tuple(names[row] for row in order[:5] if usage[row] > 0),
        row_errors=tuple(float(f"{value:.3g}") for value in bounded[plotted]),
    )
    if output.passed:
        return output, None
    _, got_value, want_value = worst
    if math.isfinite(excess) and scale > 0:
        advice = f"It would pass with the tolerance check.atol={round_up(excess / scale)}."
    else:
        advice = "No tolerance would let that pass."
    return output, (
        f"Output '{name}' differs from the source's in {np.sum(usage > 1)} of {len(usage)} rows. "
        f"The worst row is {output.worst_rows[0]}: {got_value:.7g} for {want_value:.7g}, an error "
        f"of {abs(got_value - want_value):.3g} (rtol {tolerance.rtol:g}, atol {tolerance.atol:g}, "
        f"scale {scale:.3g}). {advice}"
    )


def round_up(value: float) -> str:
    """Two digits, never below `value`."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return f"{(math.floor(value / step) + 1) * step:.3g}"


def _compare_labels(
    name: str,
    cases: Sequence[Case],
    answers: Sequence[Tensors],
    tolerance: Tolerance,
    scales: Mapping[str, float],
) -> tuple[OutputCheck, str | None]:
    differing, wrong, first = [], [], None
    borderline = _share_a_threshold(name, cases, answers)
    for case, answer in zip(cases, answers, strict=True):
        got, want = _by_row(answer[name], case), _by_row(case.outputs[name], case)
        differs = got != want
        unexcused = differs & (not borderline)
        if _is_label(name, case):
            unexcused = differs & ~_near_ties(case, want.shape, tolerance, scales)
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
        f"The first such row is {output.worst_rows[0]}: {first[0]!r} for {first[1]!r}."
    )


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
    case: Case, shape: tuple[int, ...], tolerance: Tolerance, scales: Mapping[str, float]
) -> np.ndarray:
    """Where the source's two best scores are within the tolerance, either label is right."""
    name = next(scores for scores in _SCORES if scores in case.outputs)
    scores = case.outputs[name].astype(np.float64)
    if name not in scales or scores.size == 0 or scores.size % math.prod(shape):
        return np.zeros(shape, bool)
    scores = scores.reshape(*shape, -1)
    if scores.shape[-1] == 1:  # one score decides between two classes
        other = 1 - scores if name == "probabilities" else -scores
        scores = np.concatenate([other, scores], axis=-1)
    second, best = np.moveaxis(np.sort(scores, axis=-1)[..., -2:], -1, 0)
    with np.errstate(invalid="ignore"):
        return best - second <= tolerance.rtol * np.abs(best) + tolerance.atol * scales[name]
