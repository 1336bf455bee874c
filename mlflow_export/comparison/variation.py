"""Finds errors that are small beside an output's size, and yet take away what it tells."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.comparison.boxes import has_boxes
from mlflow_export.comparison.scales import magnitudes
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import USER_ORIGIN, Case

_FEWEST_ROWS = 8
_MOST_QUANTITIES = 16
"""So few columns or channels may each be a quantity of its own; more are judged together."""
_OFFSET_FROM = 4  # deviations; nearer to zero, an error shows beside the values themselves
_LEAST_DEVIATION = 2e-3  # of 1 or of a smaller output, so that a saturated sigmoid loses nothing
_FAR = 0.25


@dataclass(frozen=True)
class Blur:
    """An error as a share of the deviation from row to row. At 1, a constant would do as well."""

    share: float = 0.0
    where: str = ""

    def __str__(self) -> str:
        return (
            f"{self.where} varies little beside its size, and the error is {self.share:.0%} of "
            "that variation"
        )


def blur(name: str, cases: Sequence[Case], answers: Sequence[Tensors]) -> Blur:
    """The worst among an output and its channels, of those that lie around an offset."""
    if (rows := _rows(name, cases, answers)) is None:
        return Blur()
    want, errors = rows
    squares = [np.square(own).mean(axis=0) for own in (errors, want - want.mean(axis=0), want)]
    least = _LEAST_DEVIATION * min(1.0, float(np.abs(want).max()))
    found = [Blur()]
    for part, where in _parts(want.shape[1:]):
        error, deviation, size = (float(np.sqrt(own[part].mean())) for own in squares)
        if 1e-6 * size < deviation < size / _OFFSET_FROM:
            found.append(Blur(error / max(deviation, least), f"{where}output '{name}'"))
    return max(found, key=lambda own: own.share)


def worst_blur(cases: Sequence[Case], answers: Sequence[Tensors]) -> Blur:
    """Over all outputs, on the user's rows: synthetic ones say little of how an output varies."""
    own = [pair for pair in zip(cases, answers, strict=True) if pair[0].origin == USER_ORIGIN]
    if not own:
        return Blur()
    cases, answers = zip(*own, strict=True)
    return max((blur(name, cases, answers) for name in cases[0].outputs), key=lambda b: b.share)


def blur_warnings(cases: Sequence[Case], answers: Sequence[Tensors]) -> list[str]:
    found = worst_blur(cases, answers)
    advice = "If that variation is what you need, use precision=fp32."
    return [f"On the samples, {found}. {advice}"] if found.share > _FAR else []


def typical_row_warnings(cases: Sequence[Case], answers: Sequence[Tensors]) -> list[str]:
    """A few large rows set int8's ranges, and the size that its error is held against."""
    warnings = []
    for name in cases[0].outputs:
        if (rows := _rows(name, cases, answers)) is None:
            continue
        size, error = (np.median(np.abs(own).reshape(len(own), -1).max(axis=1)) for own in rows)
        if error > _FAR * size > 0:
            warnings.append(
                f"On a typical held-out row, output '{name}' is {error / size:.0%} off. If a few "
                "samples are far larger than the others, they set int8's ranges: leave them out, "
                "or use precision=fp16."
            )
    return warnings


def _rows(
    name: str, cases: Sequence[Case], answers: Sequence[Tensors]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The source's finite rows and the errors, where an output has enough rows of one shape."""
    wanted, given = [case.outputs[name] for case in cases], [own[name] for own in answers]
    if has_boxes(cases[0]) or wanted[0].dtype.kind != "f" or not wanted[0].size:
        return None
    shapes = [(case.rows, *wanted[0].shape[1:]) for case in cases]
    if any([array.shape for array in arrays] != shapes for arrays in (wanted, given)):
        return None
    want, got = (np.concatenate(arrays).astype(np.float64) for arrays in (wanted, given))
    finite = np.isfinite(want).reshape(len(want), -1).all(axis=1)
    if finite.sum() < _FEWEST_ROWS:
        return None
    return want[finite], magnitudes(got[finite] - want[finite])


def _parts(shape: Sequence[int]) -> Iterator[tuple[tuple[slice | int, ...], str]]:
    yield (), ""
    for axis, length in enumerate(shape):
        for place in range(length if 1 < length <= _MOST_QUANTITIES else 0):
            where = f"column {place}" if len(shape) == 1 else f"place {place} on axis {axis + 1}"
            yield (*[slice(None)] * axis, place), f"{where} of "
