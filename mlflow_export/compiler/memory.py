"""The static memory plan: buffers whose lives do not overlap share the same bytes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.compiler.views import Buffer

ALIGNMENT = 64


@dataclass(frozen=True)
class Arena:
    offsets: dict[Buffer, int]
    size: int


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def plan_arena(uses: Sequence[Iterable[Buffer]]) -> Arena:
    """Place the buffers that each step uses: the largest first, each in the lowest gap."""
    lives: dict[Buffer, tuple[int, int]] = {}
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer.place == "arena":
                lives[buffer] = (lives.get(buffer, (step,))[0], step)
    ordered = sorted(lives, key=lambda buffer: -buffer.size * buffer.itemsize)
    first, last = np.array([lives[buffer] for buffer in ordered], np.int64).reshape(-1, 2).T
    starts, ends = np.zeros((2, len(ordered)), np.int64)
    for n, buffer in enumerate(ordered):
        size = aligned(buffer.size * buffer.itemsize)
        rivals = np.flatnonzero((first[:n] <= last[n]) & (last[:n] >= first[n]))
        rivals = rivals[np.argsort(starts[rivals])]
        gap_starts = np.maximum.accumulate(np.append(0, ends[rivals]))
        fits = np.append(starts[rivals] - gap_starts[:-1] >= size, True)
        starts[n] = gap_starts[fits.argmax()]
        ends[n] = starts[n] + size
    return Arena(dict(zip(ordered, starts.tolist(), strict=True)), int(ends.max(initial=0)))
