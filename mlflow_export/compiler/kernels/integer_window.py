"""The schedule for depthwise convolution of 8-bit codes.

The codes of up to four rows are interleaved, so that one dot product takes a column of the window.
A row of padding is stood in for by a real row, with its weights set to zero. Columns of padding are
left out of the code.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from mlflow_export.compiler.dots import GROUP
from mlflow_export.compiler.kernels.builder import Index, Kernel, offset
from mlflow_export.compiler.kernels.dots import Operand, Sum, operand
from mlflow_export.compiler.kernels.evaluator import store_tile
from mlflow_export.compiler.kernels.values import (
    Value,
    binary,
    cast,
    choose,
    lanes_of,
    number,
    reinterpret,
    shuffled,
    spread,
)
from mlflow_export.compiler.kernels.window import Taps, tiles_across
from mlflow_export.compiler.operations import IntegerWindow

_MOST_COLUMNS = 6
"""Of two vectors each. LLVM loads all of a tile's codes first, and more would spill."""
_FEWEST_CHANNELS = 8
"""ARM has no vectors of four bytes."""


def emit(kernel: Kernel, window: IntegerWindow) -> None:
    x, down, across, dot = window.x, window.down, window.across, window.dot
    lanes = kernel.cpu.lanes("int32")
    step = max(lanes, _FEWEST_CHANNELS)
    widest = kernel.cpu.registers // 4  # The others go to weights, codes and the formula.
    if step > lanes:
        widest = (_MOST_COLUMNS - across.taps) // across.stride // dot.sums + 1
    tiles = tiles_across(window, max(widest, 1))
    for image, y in kernel.tasks([x.shape[0], down.count], window.flops / 4 / lanes):
        rows = _Rows(kernel, window, image, y)
        for channel, channels in kernel.pieces(window.columns, step):
            filters = [
                _Filters(kernel, window, rows, channel + n, lanes)
                for n in range(0, channels, lanes)
            ]
            start = 0
            for (width, taps), same in itertools.groupby(tiles):
                count = len(list(same))
                initial = [[own.start(taps, pixel) for own in filters] for pixel in range(width)]
                for tile in kernel.loop(count):
                    pixel = start + tile * width
                    at = (pixel * across.stride - across.before) * x.strides[2] + channel
                    sums = [[Sum(kernel, dot, value) for value in own] for own in initial]
                    _add_taps(kernel, window, rows, filters, sums, taps, at, channels)
                    row = (image * down.count + y) * across.count + pixel
                    totals = [[total.value for total in own] for own in sums]
                    store_tile(kernel, window, totals, row, channel, channels)
                start += count * width


class _Rows:
    """The rows under a window, in groups of four."""

    def __init__(self, kernel: Kernel, window: IntegerWindow, image: Index, y: Index) -> None:
        x, down = window.x, window.down
        self.starts: list[list[Index]] = []
        self.masks: list[Value] = []
        """For each group, a word whose bytes are set for the rows that are not padding."""
        for first in range(0, down.taps, GROUP):
            starts, mask = [], number(0, "int32")
            for n in range(min(GROUP, down.taps - first)):
                wanted = kernel.named(y * down.stride - down.before + (first + n) * down.dilation)
                row = kernel.least(kernel.most(wanted, 0), x.shape[1] - 1)
                starts.append(kernel.named(offset([image, row], x.strides)))
                is_real = binary("equal", kernel.as_value(row), kernel.as_value(wanted))
                byte = number(np.uint32(0xFF << 8 * n).view(np.int32), "int32")
                mask = binary("or", mask, choose(is_real, byte, number(0, "int32")))
            self.starts.append(starts)
            self.masks.append(kernel.let(mask))


class _Filters:
    """The weights of a vector of channels, for one row of the result."""

    def __init__(
        self, kernel: Kernel, window: IntegerWindow, rows: _Rows, channel: Index, lanes: int
    ) -> None:
        self.kernel, self.window, self.lanes = kernel, window, lanes
        weights = window.weights
        assert weights is not None

        def load(group: int, tap: int) -> Operand:
            at = offset([group, tap], weights.strides) + channel
            words = kernel.load(kernel.memory(weights), at, lanes)
            return operand(kernel, window.dot, binary("and", words, rows.masks[group]))

        taps = range(window.across.taps)
        self.weights = [[load(group, tap) for tap in taps] for group in range(len(rows.masks))]
        self._bias = kernel.load(kernel.memory(window.start), channel, lanes)
        self._starts: dict[tuple[int, ...], Value] = {}

    def start(self, taps: Taps, pixel: int) -> Value:
        """Return the bias, less what the zero point adds through the taps that a pixel has."""
        kernel, window = self.kernel, self.window
        if not window.zero:
            return self._bias
        own = tuple(tap for _, user, tap in taps if user == pixel)
        if own not in self._starts:
            words = reinterpret(number(window.zero, window.x.dtype, GROUP * self.lanes), "int32")
            zeros = operand(kernel, window.dot, words, window.x.dtype)
            added = Sum(kernel, window.dot, number(0, "int32", self.lanes))
            added.add([(zeros, group[tap]) for group in self.weights for tap in own])
            self._starts[own] = kernel.let(binary("sub", self._bias, added.value))
        return self._starts[own]


def _add_taps(
    kernel: Kernel,
    window: IntegerWindow,
    rows: _Rows,
    filters: Sequence[_Filters],
    sums: Sequence[Sequence[Sum]],
    taps: Taps,
    at: Index,
    channels: int,
) -> None:
    x, lanes = window.x, filters[0].lanes

    @functools.cache
    def codes(group: int, column: int) -> list[Operand]:
        places = [start + at + column * x.strides[2] for start in rows.starts[group]]
        loaded = [kernel.load(kernel.memory(x), place, channels) for place in places]
        words = _interleaved(kernel, loaded, max(lanes, _FEWEST_CHANNELS))
        vectors = (lanes_of(words, n * lanes, lanes) for n in range(len(filters)))
        return [operand(kernel, window.dot, vector, x.dtype) for vector in vectors]

    for group, (pixel, totals) in itertools.product(range(len(rows.starts)), enumerate(sums)):
        own = [(column, tap) for column, user, tap in taps if user == pixel]
        for n, (total, vector) in enumerate(zip(totals, filters, strict=True)):
            total.add([(codes(group, at)[n], vector.weights[group][tap]) for at, tap in own])


def _interleaved(kernel: Kernel, rows: Sequence[Value], lanes: int) -> Value:
    """Return a word for each channel, with a byte from each row. Its other bytes are arbitrary."""
    rows = [spread(row, lanes) for row in rows]
    if kernel.cpu.triple.startswith("x86_64"):
        words = cast(rows[0], "uint32")
        for n, row in enumerate(rows[1:], 1):
            moved = binary("shift_left", cast(row, "uint32"), number(8 * n, "uint32"))
            words = binary("or", words, moved)
        return kernel.let(reinterpret(words, "int32"))
    rows = [*rows, *rows[-1:] * (GROUP - len(rows))]
    pairs = [reinterpret(_zipped(*rows[n : n + 2]), "int16") for n in (0, 2)]
    return kernel.let(reinterpret(_zipped(*pairs), "int32"))


def _zipped(a: Value, b: Value) -> Value:
    return shuffled([a, b], [n + side for n in range(a.lanes) for side in (0, a.lanes)])
