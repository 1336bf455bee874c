"""Measures how far the source disagrees with itself, to find the rows that rounding decides."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlflow_export.comparison.scales import Scales, magnitudes, output_scales
from mlflow_export.errors import MismatchError
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import USER_ORIGIN, Case, join_cases
from mlflow_export.workers.record.edges.calls import Calls, Predict

_LOST_FROM = DEFAULT_TOLERANCES["fp32"].rtol
_FLOAT32_STEP = 2.0**-23
_MOST_SINGLE_CALLS = 16
_FEWEST_LEFT = 8
_SYNTHETIC = ("example", "generated", "shuffled", "smoothed", "resized", "fixed", "rescaled")


@dataclass(frozen=True)
class NoiseGauge:
    calls: Calls
    in_float64: Predict
    """Raises where the framework cannot."""
    costly: bool
    """A row takes long, so each is asked once more, and not three times."""
    rng: np.random.Generator
    codes: Tensors
    """By input: the columns of floats that hold whole numbers, such as ids, in every real row."""
    least_step: float = _FLOAT32_STEP
    """float64 moves by a float32 step too, since some runtimes have nothing finer."""
    prepare: Callable[[Tensors], Tensors] = dict
    """From a case's inputs to the source's, where the export has preprocessing built in."""

    def measure(
        self, units: Sequence[Case], scales: Scales, exact: Sequence[Tensors] | None = None
    ) -> list[Case | None]:
        """Each unit with its noise, or None if its answer is lost in rounding."""
        inputs = [self.prepare(unit.inputs) for unit in units]
        kept = exact or [{}] * len(units)
        steps = [self._steps(*own) for own in zip(units, inputs, kept, strict=True)]
        up = [
            _nudged(own, step, 1, self.least_step) for own, step in zip(inputs, steps, strict=True)
        ]
        few = min(len(units), _MOST_SINGLE_CALLS)  # at another batch size too
        variants = [self.calls.ask(up[:few], 1) + self.calls.ask(up[few:], 7)]
        if not self.costly:
            down = [
                _nudged(own, step, -1, self.least_step)
                for own, step in zip(inputs, steps, strict=True)
            ]
            variants.append(self.calls.ask(down))
        others = [[answers[index] for answers in variants] for index in range(len(units))]
        wide = [
            index
            for index, own in enumerate(inputs)
            if not self.costly or all(np.array_equal(own[n], up[index][n]) for n in own)
        ][: 2 if self.costly else None]
        precise = replace(self.calls, predict=self.in_float64).ask([inputs[i] for i in wide])
        for index, answer in zip(wide, precise, strict=True):
            others[index] += [] if answer is None else [answer]
        return [_with_noise(*own, scales) for own in zip(units, others, strict=True)]

    def _steps(self, unit: Case, inputs: Tensors, exact: Tensors) -> Tensors:
        """Up or down for each cell. Ties must stay ties, so there all cells go the same way."""
        steps = {}
        for name, array in inputs.items():
            if array.dtype.kind == "f":
                up = self.rng.integers(unit.origin == "ties", 2, array.shape, np.int8)
                kept = exact.get(name, np.zeros((), bool))
                if name in self.codes:
                    own = self.codes[name]
                    columns = own if own.shape == array.shape[-1:] else np.asarray(own.all())
                    kept = kept | (columns & (array == np.round(array)))
                steps[name] = np.where(kept, 0, 2 * up - 1)
        return steps


def weigh(cases: Sequence[Case], gauge: NoiseGauge, exact: bool) -> tuple[list[Case], int]:
    """Return ordinary cases with their noise, and the number of rows that were left out.

    The user's samples always stay, and so does every row of an `exact` model, such as a tree,
    for which a step in the last bit is meant to matter.
    """
    if not cases:
        return [], 0
    scales, weighed, lost = output_scales(cases), [], 0
    measured = ("generated", "shuffled") if exact else _SYNTHETIC
    real = [case for case in cases if case.origin == USER_ORIGIN][: 1 if gauge.costly else 2]
    for case in cases:
        stays = exact or case.origin == USER_ORIGIN
        if case.origin not in measured and (exact or not any(case is own for own in real)):
            weighed.append(case)
            continue
        units = case.each_row() if gauge.calls.by_row else [case]
        found = zip(units, gauge.measure(units, scales), strict=True)
        kept = [noisy or unit for unit, noisy in found if noisy or stays]
        lost += case.rows - sum(unit.rows for unit in kept)
        weighed += [join_cases(kept)] if len(kept) > 1 else kept
    return weighed, lost


def without_nan_answers(cases: Sequence[Case]) -> list[Case]:
    """A synthetic row may be nonsense, such as a box of negative width. As for an edge row, an
    answer of NaN then proves nothing, unless real rows have it too or few others are left."""

    def answered(case: Case) -> np.ndarray:
        gaps = [np.isnan(a).any(tuple(range(1, a.ndim))) for a in _floats(case.outputs)]
        return np.flatnonzero(~np.any([np.zeros(case.rows, bool), *gaps], axis=0))

    real = [case for case in cases if case.origin in (USER_ORIGIN, "example")]
    left = sum(len(answered(case)) for case in cases if case.origin in ("generated", "shuffled"))
    if not real or left < _FEWEST_LEFT or any(len(answered(case)) < case.rows for case in real):
        return list(cases)
    kept = []
    for case in cases:
        if len(rows := answered(case)) == case.rows or case.origin not in _SYNTHETIC:
            kept.append(case)
        elif len(rows):
            kept.append(join_cases([case.part(row, row + 1) for row in rows.tolist()]))
    return kept


def _floats(tensors: Tensors) -> list[np.ndarray]:
    return [array for array in tensors.values() if array.dtype.kind == "f"]


def code_columns(cases: Sequence[Case]) -> Tensors:
    """See `NoiseGauge.codes`. Without real rows, the synthetic ones show what the model accepts."""
    real = [case for case in cases if case.origin in (USER_ORIGIN, "example")] or cases[:3]
    found = {}
    for name, first in real[0].inputs.items():
        if first.dtype.kind == "f" and 0 < first.ndim <= 3:
            alike = (c.inputs[name] for c in real if c.inputs[name].shape[1:] == first.shape[1:])
            rows = np.concatenate([a.reshape(-1, a.shape[-1] if a.ndim > 1 else 1) for a in alike])
            found[name] = ((rows == np.round(rows)) | np.isnan(rows)).all(axis=0)
    return found


def require_rows(cases: Sequence[Case]) -> None:
    if not cases:
        raise MismatchError(
            "The source's answers to synthetic rows change with the last bit of their input, so no "
            "export can be checked against them.\nPass real rows with --samples FILE."
        )


def _nudged(inputs: Tensors, steps: Tensors, sign: int, least: float) -> Tensors:
    moved = {}
    for name, step in steps.items():
        size = max(least, float(np.finfo(inputs[name].dtype).eps))
        factor = (1 + sign * size * step).astype(inputs[name].dtype)
        moved[name] = np.asarray(inputs[name] * factor)
    return inputs | moved


def _with_noise(unit: Case, others: Sequence[Tensors | None], scales: Scales) -> Case | None:
    noise: Tensors = {}
    for (name, want), other in itertools.product(unit.outputs.items(), others):
        if other is None:
            continue  # such as a category's code, which must be whole
        if (got := other.get(name)) is None or got.shape != want.shape:
            return None
        if name not in scales:
            if not np.array_equal(got, want):
                return None
            continue
        if not np.array_equal(np.isfinite(got), np.isfinite(want)):
            return None
        with np.errstate(invalid="ignore"):
            moved = magnitudes(got.astype(np.float64) - want)
        own = np.maximum(scales[name].at(want.shape), np.finfo(np.float32).tiny)
        if (moved / own).max(initial=0) > _LOST_FROM * (magnitudes(want) / own).max(initial=1):
            return None
        noise[name] = np.asarray(np.maximum(noise.get(name, 0), moved), want.dtype)
    return replace(unit, noise=noise)
