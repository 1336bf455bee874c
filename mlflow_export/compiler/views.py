"""Memory, and strided views of it. Transposes, slices and most reshapes only change a view."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class Buffer:
    dtype: str
    size: int
    place: Literal["arena", "weights", "input", "output"] = "arena"
    position: int = 0
    """Which input or output."""
    data: np.ndarray | None = field(default=None, repr=False)
    """The flat content of weights. Floats may be stored in float16, and widened as they load."""

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype if self.data is None else self.data.dtype).itemsize


@dataclass(frozen=True)
class View:
    """The element at index `i` is `buffer[offset + sum(i * strides)]`."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    def __post_init__(self) -> None:
        # The stride of an axis of size 1 means nothing; zero makes equal views compare equal.
        strides = (s if n != 1 else 0 for n, s in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", tuple(strides))

    @classmethod
    def dense(
        cls, buffer: Buffer, shape: Sequence[int], order: Sequence[int] | None = None
    ) -> View:
        """Cover a buffer, with the axes in `order` from the outermost to the innermost."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], step = step, step * shape[axis]
        return cls(buffer, tuple(shape), tuple(strides))

    @classmethod
    def new(cls, dtype: str, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        return cls.dense(Buffer(dtype, math.prod(shape)), shape, order)

    @classmethod
    def of(cls, array: np.ndarray) -> View:
        """Store an array as weights, in row-major order."""
        flat = np.ascontiguousarray(array).reshape(-1)
        return cls.dense(Buffer(flat.dtype.name, flat.size, "weights", data=flat), array.shape)

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def array(self) -> np.ndarray | None:
        """The values, where they are known at compile time."""
        if (data := self.buffer.data) is None:
            return None
        strides = [stride * data.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(data[self.offset :], self.shape, strides, False)

    @property
    def order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost; those that repeat come first."""
        return sorted(range(self.rank), key=lambda axis: -abs(self.strides[axis] or math.inf))

    @property
    def covers_buffer(self) -> bool:
        """Whether the axes that do not repeat reach each element of the buffer exactly once."""
        step = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if stride not in (0, step):
                return False
            step *= size if stride else 1
        return step == self.buffer.size and self.offset == 0

    def restrided(self, shape: Sequence[int], strides: Sequence[int]) -> View:
        return View(self.buffer, tuple(shape), tuple(strides), self.offset)

    def permute(self, axes: Sequence[int]) -> View:
        return self.restrided([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        moved = replace(self, offset=self.offset + start * self.strides[axis])
        return moved.restrided(shape, strides)

    def insert(self, axis: int, count: int = 1) -> View:
        """Add `count` axes of size 1 before `axis`."""
        return self.restrided(
            self.shape[:axis] + (1,) * count + self.shape[axis:],
            self.strides[:axis] + (0,) * count + self.strides[axis:],
        )

    def broadcast(self, shape: Sequence[int]) -> View:
        return self.restrided(shape, (0,) * (len(shape) - self.rank) + self.strides)

    def reshape(self, shape: Sequence[int]) -> View | None:
        """Return the same elements in another shape, or None if that takes a copy."""
        if self.size == 0:
            return self.restrided(shape, [0] * len(shape))
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size != 1:
                runs.append((size, stride))
        strides, (left, stride) = [], (1, 0)
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.restrided(shape, strides[::-1])

    def split(self, shape: Sequence[int]) -> View:
        """Reshape where that cannot take a copy, as when axes are only divided."""
        view = self.reshape(shape)
        assert view is not None, (self, shape)
        return view


def merge_axes(views: Sequence[View], axes: Sequence[int]) -> list[list[int]]:
    """Group `axes` into runs that every view can walk as one axis. Axes of size 1 are dropped."""
    runs: list[list[int]] = []
    for axis in axes:
        if (size := views[0].shape[axis]) == 1:
            continue
        if runs and all(v.strides[runs[-1][-1]] == size * v.strides[axis] for v in views):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def merged(view: View, runs: Sequence[Sequence[int]]) -> View:
    """Return a view with one axis for each run; an empty run gives an axis of size 1."""
    return view.restrided(
        [math.prod(view.shape[axis] for axis in run) for run in runs],
        [view.strides[run[-1]] if run else 0 for run in runs],
    )
