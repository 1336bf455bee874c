"""The schedule for depthwise convolution and pooling: vectors of channels, a few pixels at a time.

Rows of padding are left out by the bounds of a loop. Columns of padding are left out of the code:
the tiles at the edges have their own.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from mlflow_export.compiler.expressions import extreme
from mlflow_export.compiler.kernels import values
from mlflow_export.compiler.kernels.builder import Index, Kernel, offset
from mlflow_export.compiler.kernels.evaluator import store_tile
from mlflow_export.compiler.kernels.values import Value
from mlflow_export.compiler.operations import Window

_WIDEST_TILE = 8

Taps = tuple[tuple[int, int, int], ...]
"""For each product in one row of a tile: the input column, the pixel and the tap."""


def emit(kernel: Kernel, window: Window) -> None:
    x, down, across = window.x, window.down, window.across
    lanes = kernel.cpu.lanes(x.dtype)
    widest = max(min(_WIDEST_TILE, kernel.cpu.registers - across.taps - 2), 4)
    for image, y in kernel.tasks([x.shape[0], down.count], window.flops / lanes):
        top = y * down.stride - down.before
        first = kernel.quotient(kernel.most(down.dilation - 1 - top, 0), down.dilation)
        end = kernel.quotient(kernel.most(x.shape[1] + down.dilation - 1 - top, 0), down.dilation)
        rows = first, kernel.least(end, down.taps)
        start = 0
        for (width, taps), same in itertools.groupby(tiles_across(window, widest)):
            count = len(list(same))
            for tile in kernel.loop(count):
                pixel = start + tile * width
                corner = offset([image, top, pixel * across.stride - across.before], x.strides)
                row = (image * down.count + y) * across.count + pixel
                for channel, channels in kernel.pieces(window.columns, lanes):
                    at = corner + channel
                    sums = _combine(kernel, window, at, rows, channel, channels, width, taps)
                    store_tile(kernel, window, [[total] for total in sums], row, channel, channels)
            start += count * width


def tiles_across(window: Window, widest: int) -> list[tuple[int, Taps]]:
    """Cut a row of the result into tiles; return the pixels and the products of each."""
    across = window.across
    width = math.ceil(across.count / math.ceil(across.count / widest))
    tiles = []
    for start in range(0, across.count, width):
        pixels = range(min(width, across.count - start))
        left = start * across.stride - across.before
        taps = sorted(
            (column, pixel, tap)
            for pixel in pixels
            for tap in range(across.taps)
            if 0
            <= left + (column := pixel * across.stride + tap * across.dilation)
            < window.x.shape[2]
        )
        tiles.append((len(pixels), tuple(taps)))
    return tiles


def _combine(
    kernel: Kernel,
    window: Window,
    corner: Index,
    rows: tuple[Index, Index],
    channel: Index,
    lanes: int,
    width: int,
    taps: Taps,
) -> Sequence[Value]:
    x, weights = window.x, window.weights
    initial = values.number(extreme(window.combine, x.dtype), x.dtype, lanes)
    sums = [kernel.variable(initial) for _ in range(width)]
    for row in kernel.loop(rows[1], rows[0]):
        at = kernel.named(corner + row * window.down.dilation * x.strides[1])
        factors = {
            tap: kernel.load(
                kernel.memory(weights), offset([row, tap], weights.strides) + channel, lanes
            )
            for tap in sorted({tap for _, _, tap in taps})
            if weights is not None
        }
        for column, uses in itertools.groupby(taps, key=lambda use: use[0]):
            value = kernel.load(kernel.memory(x), at + column * x.strides[2], lanes)
            for _, pixel, tap in uses:
                total = sums[pixel].value
                if not factors:
                    total = values.combine(window.combine, total, value)
                elif value.is_float:
                    kernel.multiply_add(sums[pixel], value, factors[tap])
                    continue
                else:
                    total = values.binary("add", values.binary("mul", value, factors[tap]), total)
                kernel.assign(sums[pixel], total)
    dtype = "float32" if x.dtype == "float16" else x.dtype
    return [kernel.let(values.cast(total.value, dtype)) for total in sums]
