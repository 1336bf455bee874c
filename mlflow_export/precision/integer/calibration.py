"""Measures the range of tensors on real rows, and gives each its scale and zero point."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.inner_values import value_reader
from mlflow_export.runtime.runner import Tensors

STEPS = 255
_MOST_COARSENING = 2
"""A tensor gives up one bit at most, to share its range with those that it is copied to."""


@dataclass(frozen=True)
class Range:
    """It includes zero, which padding needs."""

    low: float = 0.0
    high: float = 0.0

    def __or__(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))

    @property
    def scale(self) -> np.float32:
        width = self.high - self.low
        return np.float32(width / STEPS if width > 1e-20 else 1 / STEPS)

    @property
    def zero_point(self) -> np.uint8:
        return np.uint8(round(-self.low / float(self.scale)))


@dataclass(frozen=True)
class Measured:
    """By the names of tensors. Those that are not float32 are left out."""

    ranges: dict[str, Range]
    peaks: dict[str, np.ndarray]
    """The greatest magnitude at each place of the last axis."""


def measure(
    model: ir.Model,
    whole: Sequence[ir.Value],
    by_column: Sequence[ir.Value],
    feeds: Sequence[Tensors],
    scratch: Path,
) -> Measured:
    read, measured = value_reader(model, [*whole, *by_column], scratch), Measured({}, {})
    for feed in feeds:
        found = read(feed)
        for name, array in _finite(found, whole):
            seen = Range(float(array.min(initial=0)), float(array.max(initial=0)))
            measured.ranges[name] = measured.ranges.get(name, seen) | seen
        for name, array in _finite(found, by_column):
            peaks = np.abs(array).reshape(-1, array.shape[-1]).max(axis=0, initial=0)
            measured.peaks[name] = np.maximum(peaks, measured.peaks.get(name, 0))
    return measured


def shared(ranges: Mapping[str, Range], copies: Iterable[tuple[str, str]]) -> dict[str, Range]:
    """Give one range to tensors that are copied into each other, so that their codes are too."""
    groups = {name: [name] for name in ranges}
    result = dict(ranges)
    for one, other in copies:
        joined, members = result[one] | result[other], [*groups[one], *groups[other]]
        finest = min(ranges[name].scale for name in members)
        if groups[one] is not groups[other] and joined.scale <= _MOST_COARSENING * finest:
            groups |= dict.fromkeys(members, members)
            result |= dict.fromkeys(members, joined)
    return result


def _finite(found: Tensors, values: Sequence[ir.Value]) -> Iterable[tuple[str, np.ndarray]]:
    for name in dict.fromkeys(str(value.name) for value in values):
        if (array := found.get(name)) is not None and array.dtype == np.float32:
            finite = np.isfinite(array)
            yield name, array if finite.all() else np.where(finite, array, 0)
