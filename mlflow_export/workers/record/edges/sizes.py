"""Chooses the sizes at which a model with a dynamic axis is checked."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.contract import Axes
from mlflow_export.workers.record.edges.calls import count_values

_MOST_GROWTH = 1 << 15  # values that a call may gain


def dynamic_axes(inputs: Sequence[TensorSpec], base: Tensors, has_rows: bool) -> list[Axes]:
    """Axes of one size are taken to belong together, and those of floats also go alone."""
    by_size: dict[int, Axes] = {}
    for spec in inputs:
        for axis, size in enumerate(spec.shape):
            if size == DYNAMIC and (axis > 0 or not has_rows):
                own = base[spec.name].shape[axis]
                by_size[own] = (*by_size.get(own, ()), (spec.name, axis))
    # Ids and their masks have one length, though a model may pad or broadcast another.
    alone = [
        (own,)
        for axes in by_size.values()
        for own in axes
        if len(axes) > 1 and all(base[name].dtype.kind == "f" for name, _ in axes)
    ]
    return [*by_size.values(), *alone]


def other_sizes(
    groups: Sequence[Axes], bases: Sequence[Tensors], most: int, rng: np.random.Generator
) -> Iterator[Tensors]:
    base, values = bases[0], count_values(bases[0])
    turns = itertools.cycle(bases)
    for number, axes in enumerate(groups):
        size = base[axes[0][0]].shape[axes[0][1]]
        power = max(sum(own == name for own, _ in axes) for name, _ in axes)
        room = size * (max(2 * values, values + _MOST_GROWTH) / values) ** (1 / power)
        top = int(min(room, max(3 * size, 320)))
        listed = [1, size + 1, 2, int(min(room, 520)), size - 1, 3, 5, 7, 4, 8, 9, 16, 17, 31, 64]
        listed += [2 * size, int(min(room, 1030)), *(1 + rng.permutation(top)[: 2 * most])]
        sizes = [own for own in dict.fromkeys(map(int, listed)) if 0 < own <= room and own != size]
        if any(set(axes) < set(other) for other in groups):
            sizes = [own for own in sizes if own > 1]  # one alone would only be broadcast
        for own in sizes[: most if number == 0 else math.ceil(most / len(groups))]:
            yield resized(next(turns), dict.fromkeys(axes, own), rng)


def resized(
    base: Tensors, sizes: Mapping[tuple[str, int], int], rng: np.random.Generator
) -> Tensors:
    """Steps are drawn from the base's own, the same in each input, so that they stay valid."""
    unit, picks = dict(base), {}
    for (name, axis), size in sizes.items():
        own = base[name].shape[axis]
        if (own, size) not in picks:
            picks[own, size] = np.append(np.arange(own), rng.integers(own, size=size))[:size]
        unit[name] = unit[name].take(picks[own, size], axis)
    return unit
