"""The size of each output's values, channel by channel, which an absolute error is a share of."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mlflow_export.records.manifest import Tolerance
from mlflow_export.samples.cases import Case

# A channel counts as no smaller than the values of which its noise is about the 20th bit.
_NOISE_TO_SCALE = 2.0**19
# Runtimes approximate sigmoid and tanh to a few float32 steps of 1, however small the result.
_LEAST_SCALE = 4e-3
# Another order of operations rounds more than the source's own variants show.
_NOISE_ALLOWED = 16


@dataclass(frozen=True)
class Scale:
    whole: float
    """The output's largest finite magnitude."""
    channels: Mapping[int, np.ndarray] = field(default_factory=dict)
    """By axis: the same for each place on it, with a floor from its rounding noise."""

    def at(self, shape: Sequence[int]) -> np.ndarray:
        """For each value, the smallest scale among the channels that it is in."""
        along = [
            scales.reshape([-1 if own == axis else 1 for own in range(len(shape))])
            for axis, scales in self.channels.items()
            if axis < len(shape) and shape[axis] == len(scales)
        ]
        return np.broadcast_to(functools.reduce(np.minimum, along, np.array(self.whole)), shape)


Scales = Mapping[str, Scale]


def output_scales(cases: Sequence[Case]) -> dict[str, Scale]:
    """The scales of the floating-point outputs. Edge rows must not be among `cases`."""
    floats = [name for name, first in cases[0].outputs.items() if first.dtype.kind == "f"]
    return {name: _scale(name, cases) for name in floats}


def by_row(array: np.ndarray, case: Case) -> np.ndarray:
    """Rows by values. An output without rows counts as one row."""
    rows = case.rows if array.shape[:1] == (case.rows,) else 1
    return array.reshape(rows, array.size // rows)


def allowed_errors(name: str, case: Case, tolerance: Tolerance, scale: Scale) -> np.ndarray:
    """How far from the source's each value of an output may be."""
    want = case.outputs[name]
    scales = scale.at(want.shape)
    allowed = tolerance.rtol * magnitudes(want) + tolerance.atol * scales
    if name not in case.noise or not want.size:
        return np.asarray(allowed)
    # One value's noise is measured too few times to go by alone; its row shows what is typical.
    noise = case.noise[name].astype(np.float64)
    shares = by_row(np.divide(noise, scales, out=np.zeros_like(noise), where=scales > 0), case)
    typical = (np.median(shares, axis=1, keepdims=True) * by_row(scales, case)).reshape(want.shape)
    return np.asarray(np.maximum(allowed, _NOISE_ALLOWED * np.maximum(noise, typical)))


def magnitudes(array: np.ndarray) -> np.ndarray:
    """Absolute values, with zero for those that are not finite."""
    return np.where(np.isfinite(array), np.abs(array), 0).astype(np.float64)


def largest_along(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    others = tuple(own for own in range(arrays[0].ndim) if own != axis)
    return np.asarray(np.max([array.max(others, initial=0) for array in arrays], axis=0))


def _scale(name: str, cases: Sequence[Case]) -> Scale:
    arrays = [magnitudes(case.outputs[name]) for case in cases]
    whole = max(float(array.max(initial=0)) for array in arrays)
    if whole == 0 or len({array.ndim for array in arrays}) > 1:
        return Scale(whole)
    has_rows = all(a.shape[:1] == (case.rows,) for a, case in zip(arrays, cases, strict=True))
    noise = [case.noise[name] for case in cases if name in case.noise]
    channels = {}
    for axis in range(1 if has_rows else 0, arrays[0].ndim):
        if arrays[0].shape[axis] > 1 and len({array.shape[axis] for array in arrays}) == 1:
            own = np.maximum(_with_floors(arrays, noise, axis), _LEAST_SCALE * min(whole, 1))
            channels[axis] = np.minimum(own, whole)
    return Scale(whole, channels)


def _with_floors(
    arrays: Sequence[np.ndarray], noise: Sequence[np.ndarray], axis: int
) -> np.ndarray:
    """A channel that a ReLU leaves dead, or nearly so, is computed from larger values than its own.

    Its noise shows how large. Where it was dead in all the rows whose noise was measured, it gets
    the floor that the other channels commonly have.
    """
    sizes = largest_along(arrays, axis)
    floors = _NOISE_TO_SCALE * largest_along(noise, axis) if noise else np.zeros_like(sizes)
    has_zeros = largest_along([array == 0 for array in arrays], axis) > 0
    known = floors[floors > 0] if floors.any() else sizes[sizes > 0]
    common = np.quantile(known, 0.5, method="lower")
    return np.asarray(np.maximum(sizes, np.where(has_zeros & (floors == 0), common, floors)))
