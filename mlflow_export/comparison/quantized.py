"""The rule for int8: labels must mostly agree, and other outputs be close as a whole."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mlflow_export.comparison.advice import are_probabilities, round_up
from mlflow_export.comparison.boxes import has_boxes
from mlflow_export.comparison.boxes.paired import Pairing, judge_pairs
from mlflow_export.comparison.compare import (
    LABEL,
    SCORE_NAMES,
    Comparison,
    different_form,
    unlike_in_form,
)
from mlflow_export.comparison.scales import Scale, Scales, largest_along, magnitudes, output_scales
from mlflow_export.comparison.variation import Blur, blur
from mlflow_export.records.manifest import OutputCheck, TensorSpec, Tolerance
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.tokens import EMBEDDING, PLAIN_EMBEDDING
from mlflow_export.samples.cases import Case

# An error counts against at most this many deviations, or a constant would pass for 1000 +- 1.
_MAX_DEVIATIONS = 4

_MAX_OWN_DEVIATIONS = 10  # the same for how a column varies from row to row
_LOST_FROM = 0.5  # a channel's own relative error
_MOST_ADVISED_LOSS = 0.2
_MOST_BETWEEN_BUILDS = 0.15
_BY_ACCURACY = (
    " With labelled samples, judge by the accuracy lost instead: --set check.truth=COLUMN "
    "(`folders` for images) --set check.max_drop=0.01."
)

_Verdict = tuple[OutputCheck, str | None]


def compare_quantized(
    cases: Sequence[Case],
    answers: Sequence[Tensors],
    tolerance: Tolerance,
    classes: int | None = None,
    scales: Scales | None = None,
) -> Comparison:
    """Judge `answers` against the source's. `classes` is the number of labels, where known."""
    if has_boxes(cases[0]):
        return _by_boxes(cases, answers, tolerance, held_out=True)
    scales = output_scales(cases) if scales is None else scales
    verdicts: list[tuple[OutputCheck, str | None]] = []
    for name in cases[0].outputs:
        if problem := different_form(name, cases, answers):
            verdicts.append((OutputCheck(name=name, passed=False), problem))
            continue
        pair = _Pair(name, cases, answers, scales.get(name), held_out=True)
        if not pair.is_float or (name == LABEL and len(cases[0].outputs) > 1):
            verdicts.append(pair.by_agreement(pair.got != pair.want, tolerance))
        elif pair.columns < 2 or name in (EMBEDDING, PLAIN_EMBEDDING):  # no column is a class
            verdicts.append(pair.by_relative_error(tolerance))
        else:
            verdicts.append(_judge_columns(pair, tolerance, classes))
    return _collect(verdicts)


def compare_closely(
    cases: Sequence[Case],
    answers: Sequence[Tensors],
    tolerance: Tolerance,
    scales: Scales | None = None,
) -> Comparison:
    """Judge floats by relative error alone. For synthetic rows, where 8-bit scores often tie."""
    if has_boxes(cases[0]):
        return _by_boxes(cases, answers, tolerance, held_out=False)
    scales = output_scales(cases) if scales is None else scales
    verdicts: list[tuple[OutputCheck, str | None]] = []
    for name in cases[0].outputs:
        if problem := different_form(name, cases, answers):
            verdicts.append((OutputCheck(name=name, passed=False), problem))
        elif (pair := _Pair(name, cases, answers, scales.get(name))).is_float:
            verdicts.append(pair.by_relative_error(tolerance))
        else:
            verdicts.append(pair.by_agreement(pair.got != pair.want, tolerance))
    return _collect(verdicts)


def dequantized(outputs: Tensors, specs: Sequence[TensorSpec]) -> Tensors:
    """The real values of the outputs that a quantized source gives as integers."""
    real = dict(outputs)
    for spec in specs:
        if spec.quantization and spec.name in real and real[spec.name].dtype == spec.dtype:
            scale, zero_point = spec.quantization.scale, spec.quantization.zero_point
            real[spec.name] = scale * (real[spec.name].astype(np.float64) - zero_point)
    return real


def compare_replayed(
    case: Case, answer: Tensors, tolerance: Tolerance, scales: Scales
) -> Comparison:
    """Judge an int8 export against its own earlier answers, which `case` holds.

    Processors round int8 sums differently, which can flip one of a few synthetic rows; so where
    there are scores, they decide, and most labels must agree.
    """
    needed = tolerance.agreement or 1.0  # to waive agreement with the source does not waive this
    if any(array.dtype.kind == "f" for array in case.outputs.values()):
        needed = min(needed, 0.75)
    tolerance = tolerance.model_copy(update={"agreement": needed})
    return compare_closely([case], [answer], tolerance, scales)


def between_builds(
    tolerance: Tolerance, cases: Sequence[Case], answers: Sequence[Tensors]
) -> Tolerance:
    """For another build of the compiled graph that gave `answers` where the source gave `cases`.

    Floats that differ in the last bit flip a rounding, and later layers then round differently
    too. So two builds can be as far apart as either is from the source.
    """
    own = min(relative_error(cases, answers), _MOST_BETWEEN_BUILDS)
    return tolerance.model_copy(update={"rtol": max(tolerance.rtol, own)})


def relative_error(cases: Sequence[Case], answers: Sequence[Tensors]) -> float:
    """One smooth figure for all outputs, by which to rank a model's layers."""
    if has_boxes(cases[0]):
        return Pairing(cases, answers, 0).relative_error()
    pairs = [_Pair(name, cases, answers) for name in cases[0].outputs]
    errors = [pair.relative_error() for pair in pairs if pair.is_float]
    return max(errors or [float(np.mean(pair.got != pair.want)) for pair in pairs])


def _by_boxes(
    cases: Sequence[Case], answers: Sequence[Tensors], tolerance: Tolerance, held_out: bool
) -> Comparison:
    return unlike_in_form(cases, answers) or Comparison(
        *judge_pairs(cases, answers, tolerance, held_out)
    )


def _collect(verdicts: Sequence[_Verdict]) -> Comparison:
    return Comparison(
        tuple(output for output, _ in verdicts), tuple(text for _, text in verdicts if text)
    )


def _judge_columns(pair: _Pair, tolerance: Tolerance, classes: int | None) -> _Verdict:
    """Class scores are judged by their best class. What may or may not be, is held to both."""
    got, want = (values.reshape(-1, pair.columns) for values in (pair.got, pair.want))
    chosen = got.argmax(axis=1)
    differs = (chosen != want.argmax(axis=1)) | (np.isnan(got) != np.isnan(want)).any(axis=1)
    values, too_far = pair.by_relative_error(tolerance)
    if pair.name in SCORE_NAMES or pair.columns == classes or are_probabilities(want):
        labels, problem = pair.by_agreement(differs, tolerance)
        figures = {"max_abs_error": values.max_abs_error, "scale": values.scale}
        return labels.model_copy(update=figures), problem
    # Near ties may flip, or no regression with several outputs could pass.
    with np.errstate(invalid="ignore"):
        gaps = want.max(axis=1) - want[np.arange(len(want)), chosen]
        tied = gaps <= tolerance.rtol * want.std()
    _, flipped = pair.by_agreement(differs & ~tied, tolerance)
    update = {"agreement": 1 - float(differs.mean()), "passed": not (too_far or flipped)}
    return values.model_copy(update=update), " ".join(filter(None, (too_far, flipped))) or None


class _Pair:
    """One output's values from the export and from the source, flat, over all cases."""

    def __init__(
        self,
        name: str,
        cases: Sequence[Case],
        answers: Sequence[Tensors],
        scale: Scale | None = None,
        held_out: bool = False,
    ) -> None:
        self._remedy = "Use precision=fp16, or accept" if held_out else "Accept"
        self._held_out, self._scale = held_out, scale
        self._cases, self._answers = cases, answers
        self._wanted = wanted = [case.outputs[name] for case in cases]
        self._given = [answer[name] for answer in answers]
        self.name = name
        self.is_float = wanted[0].dtype.kind == "f"
        self.got = np.concatenate([answer[name].ravel() for answer in answers])
        self.want = np.concatenate([array.ravel() for array in wanted])
        widths = {array.shape[1] if array.ndim == 2 else 0 for array in wanted}
        self.columns = widths.pop() if len(widths) == 1 else 0
        self._names = [f"{case.origin}[{case.first_row}]" for case in cases]
        self._ends = np.cumsum([array.size for array in wanted])
        if self.is_float:
            self.got, self.want = self.got.astype(np.float64), self.want.astype(np.float64)
            self._finite = self.want[np.isfinite(self.want)]
            self.scale = float(np.abs(self._finite).max(initial=0))

    def by_agreement(self, differs: np.ndarray, tolerance: Tolerance) -> _Verdict:
        needed = 1.0 if tolerance.agreement is None else tolerance.agreement
        agreement = 1 - float(differs.sum()) / max(differs.size, 1)
        places = np.flatnonzero(differs) * (self.want.size // max(differs.size, 1))
        output = OutputCheck(
            name=self.name,
            passed=agreement >= needed - 1e-12,
            agreement=agreement,
            worst_rows=self._rows_at(places),
        )
        if output.passed:
            return output, None
        advice = "That is too many to be rounding."
        if 1 - agreement <= _MOST_ADVISED_LOSS:
            reached = math.floor(agreement * 1000) / 1000
            advice = f"{self._remedy} the loss with check.agreement={reached:g}."
        if self._held_out and differs.size == sum(map(len, map(np.atleast_1d, self._wanted))):
            advice += _BY_ACCURACY
        return output, (
            f"Output '{self.name}' gives the source's label for {agreement:.1%} of "
            f"{differs.size} held-out values, and int8 must reach {needed:.1%}. One row that "
            f"differs is {output.worst_rows[0]}. {advice}"
        )

    def by_relative_error(self, tolerance: Tolerance) -> _Verdict:
        errors, error = self._errors(), self.relative_error()
        allowed = tolerance.rtol + tolerance.atol * self.scale / (self._size() or 1)
        lost = self._lost_channel(max(_LOST_FROM, allowed)) if error <= allowed else None
        blurred = Blur()
        if self._held_out and tolerance.agreement != 0 and error <= allowed:
            blurred = blur(self.name, self._cases, self._answers)
            error = max(error, blurred.share / _MAX_OWN_DEVIATIONS)
        output = OutputCheck(
            name=self.name,
            passed=error <= allowed and lost is None,
            max_abs_error=float(errors[np.isfinite(errors)].max(initial=0)),
            scale=self.scale,
            tolerance_used=min(error / max(allowed, 1e-30), 1e30),
            worst_rows=self._rows_at(np.argsort(-errors)[: min(np.count_nonzero(errors), 1000)]),
        )
        if output.passed:
            return output, None
        if lost is not None:
            return output, (
                f"Output '{self.name}' is close as a whole, but 8 bits lose its {lost}, whose "
                "values are small beside the others. Return those as an output of their own, or "
                "use a higher precision."
            )
        if blurred.share:
            return output, (
                f"The answers are close as a whole, but {blurred}; int8 must stay within "
                f"{allowed * _MAX_OWN_DEVIATIONS:.0%}. Use a higher precision, or take the offset "
                "out of the model's inputs and outputs."
            )
        advice = "That is too much to be rounding."
        if error <= _MOST_ADVISED_LOSS:
            advice = f"{self._remedy} the loss with check.rtol={round_up(error)}."
        return output, (
            f"Output '{self.name}' has a relative error of {error:.3g}, and int8 must stay within "
            f"{allowed:.3g}. The worst row is {output.worst_rows[0]}. {advice}"
        )

    def relative_error(self) -> float:
        """The root mean square of the errors, over that of the source's values."""
        error = _root_mean_square(self._errors())
        return error / size if (size := self._size()) else math.inf if error else 0.0

    def _lost_channel(self, most: float) -> str | None:
        """A channel whose error is most of its own size, which the whole output's error hides."""
        if self._scale is None:
            return None
        sizes = [magnitudes(want) for want in self._wanted]
        with np.errstate(invalid="ignore"):
            pairs = zip(self._given, self._wanted, strict=True)
            errors = [magnitudes(got.astype(np.float64) - want) for got, want in pairs]
        for axis, scales in self._scale.channels.items():
            if any(size.shape[axis : axis + 1] != scales.shape for size in sizes):
                continue
            others = tuple(own for own in range(sizes[0].ndim) if own != axis)
            error, size = (sum(np.square(a).sum(others) for a in own) for own in (errors, sizes))
            alive = sum(np.count_nonzero(a, others) for a in sizes)
            lost = (error > most**2 * size) & (largest_along(errors, axis) > scales / 4)
            if (lost := lost & (2 * alive >= np.max(alive)) & (alive > 0)).any():
                place = int(lost.argmax())
                return f"column {place}" if sizes[0].ndim == 2 else f"place {place} on axis {axis}"
        return None

    def _size(self) -> float:
        size = _root_mean_square(self._finite)
        spread = float(self._finite.std()) if self._finite.size else 0.0
        return min(size, _MAX_DEVIATIONS * spread) if spread > 1e-6 * size else size

    def _errors(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            same = (self.got == self.want) | (np.isnan(self.got) & np.isnan(self.want))
            errors = np.abs(self.got - self.want)
        return np.where(same, 0.0, np.where(np.isnan(errors), np.inf, errors))

    def _rows_at(self, places: np.ndarray) -> tuple[str, ...]:
        rows = dict.fromkeys(np.searchsorted(self._ends, places, side="right").tolist())
        return tuple(self._names[row] for row in list(rows)[:5])


def _root_mean_square(values: np.ndarray) -> float:
    return math.sqrt(float(np.square(values).mean())) if values.size else 0.0
