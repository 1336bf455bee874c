"""The schedule for matrix products and convolutions: a tile of sums stays in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.targets.tvm.compiler.kernels import values
from mlflow_export.targets.tvm.compiler.kernels.builder import Index, Kernel, Memory, offset
from mlflow_export.targets.tvm.compiler.kernels.evaluator import store_tile
from mlflow_export.targets.tvm.compiler.kernels.values import Value
from mlflow_export.targets.tvm.compiler.operations import Product
from mlflow_export.targets.tvm.compiler.views import merge_axes, merged

_CACHE_LINE = 64
_LONGEST_UNROLLED = 9
_FEWEST_TASKS = 8


@dataclass(frozen=True)
class Factor:
    memory: Memory
    starts: Sequence[Index]
    """Where each row of the left factor starts, or each vector of the right."""
    strides: Sequence[int]
    """One for each axis of the depth."""


@dataclass(frozen=True)
class Lookahead:
    """The weights that come next: each tile fetches its share while it works on the present ones."""

    start: Index
    width: int
    tile: Index
    tiles: int


def multiply(
    kernel: Kernel,
    depth: Sequence[int],
    a: Factor,
    b: Factor,
    widths: Sequence[int],
    ahead: Lookahead | None,
) -> list[list[Value]]:
    """Return a tile of sums: for each row, a vector of each of `widths`."""
    dtype = a.memory.dtype
    sums = [[kernel.variable(values.number(0, dtype, n)) for n in widths] for _ in a.starts]
    by_lane = kernel.cpu.multiplies_by_lane and a.strides[-1] == 1
    group = kernel.cpu.lanes(dtype) if by_lane else 1
    unrolled = depth[-1] if depth[-1] <= _LONGEST_UNROLLED and not by_lane else max(group, 2)
    a_starts, b_starts = ([kernel.named(at) for at in factor.starts] for factor in (a, b))

    def steps(index: Sequence[Index], count: int) -> None:
        a_at, b_at = (kernel.named(offset(index, factor.strides)) for factor in (a, b))
        left = [kernel.load(a.memory, at + a_at, count) for at in a_starts] if count > 1 else []
        for step in range(count):
            right = [
                kernel.load(b.memory, at + b_at + step * b.strides[-1], width)
                for at, width in zip(b_starts, widths, strict=True)
            ]
            for n, row in enumerate(sums):
                x = (
                    values.lanes_of(left[n], step)
                    if left
                    else kernel.load(a.memory, a_starts[n] + a_at)
                )
                for total, y in zip(row, right, strict=True):
                    kernel.assign(total, values.multiply_add(x, y, total.value))

    for outer in kernel.loops(depth[:-1]):
        for start, count in kernel.pieces(depth[-1], unrolled):
            if ahead is not None:
                _prefetch(kernel, b.memory, ahead, depth, [*outer, start], count)
            stride = group if count % group == 0 else 1
            for step in range(0, count, stride):
                steps([*outer, start + step], stride)
    return [[kernel.let(total.value) for total in row] for row in sums]


def _prefetch(
    kernel: Kernel,
    memory: Memory,
    ahead: Lookahead,
    depth: Sequence[int],
    index: Sequence[Index],
    count: int,
) -> None:
    share = math.ceil(ahead.width / ahead.tiles)
    done = offset(index, [math.prod(depth[axis + 1 :]) for axis in range(len(depth))])
    at = ahead.start + (ahead.tile * math.prod(depth) + done) * share
    for line in range(0, count * share, _CACHE_LINE // np.dtype(memory.dtype).itemsize):
        kernel.prefetch(memory, at + line)


def emit(kernel: Kernel, product: Product) -> None:
    _Schedule(kernel, product).emit()


class _Schedule:
    def __init__(self, kernel: Kernel, product: Product) -> None:
        self.kernel, self.product, self.tile = kernel, product, product.tile
        a, b, batch = product.a, product.b, product.batch_axes
        leading = batch + product.row_axes
        self.batch, self.heights = a.shape[:batch], a.shape[batch:leading]
        self.rows = math.prod(self.heights)
        self.row_strides = a.strides[batch:leading]
        sides = [
            a.restrided(a.shape[leading:], strides)
            for strides in (a.strides[leading:], b.strides[batch:-2])
        ]
        runs = merge_axes(sides, range(sides[0].rank)) or [[]]
        self.a_depth, self.b_depth = (merged(side, runs) for side in sides)
        self.lanes = kernel.cpu.lanes(a.dtype)
        self.width = self.tile.vectors * self.lanes
        self.panels = math.ceil(product.columns / self.width)
        self.per_line = math.ceil(self.tile.line / self.tile.rows)
        self.tiles = self.per_line * (self.rows // self.tile.line)

    def emit(self) -> None:
        kernel, product, cache = self.kernel, self.product, self.kernel.cpu.cache_bytes
        work = product.flops / 2 / self.lanes
        row_bytes = self.a_depth.size * product.a.buffer.itemsize
        small = row_bytes * product.columns <= cache / 8
        if small and math.prod(self.batch) * self.tiles >= _FEWEST_TASKS:
            # All of `b` stays in cache, so `a` and the result stream past it once.
            for *batch, tile in kernel.tasks([*self.batch, self.tiles], work):
                for column, columns in kernel.pieces(product.columns, self.width):
                    self._tile(batch, tile, kernel.quotient(column, self.width), columns, None)
            return
        # A block of `a` stays in cache while the panels of `b` stream past it.
        a_bytes = min(row_bytes * self.rows, product.a.buffer.size * product.a.buffer.itemsize)
        blocks = min(math.ceil(a_bytes / (cache / 2)), math.ceil(self.tiles / 8))
        block = math.ceil(self.tiles / blocks)
        shape = [*self.batch, math.ceil(self.tiles / block), self.panels, block]
        for *batch, number, panel, position in kernel.tasks(shape, work):
            tile = number * block + position
            with kernel.when(tile < self.tiles):
                for columns in kernel.piece(panel, product.columns, self.width):
                    self._tile(batch, tile, panel, columns, (position, block))

    def _tile(
        self,
        batch: list[Index],
        tile: Index,
        panel: Index,
        columns: int,
        place_in_block: tuple[Index, int] | None,
    ) -> None:
        kernel, product, lanes = self.kernel, self.product, self.lanes
        a, b, line = product.a, product.b, self.tile.line
        b_start = kernel.named(offset(batch, b.strides) + panel * b.strides[-2])
        starts = range(0, columns, lanes)
        right = Factor(kernel.memory(b), [b_start + at for at in starts], self.b_depth.strides)
        widths = [lanes if product.packed else min(lanes, columns - at) for at in starts]
        ahead = None
        if product.packed and place_in_block is not None and place_in_block[1] > 1:
            ahead = Lookahead(b_start + self.a_depth.size * self.width, self.width, *place_in_block)
        number, position = kernel.unravel(tile, [self.rows // line, self.per_line])
        first = kernel.named(number * line + position * self.tile.rows)
        before = offset(batch, [math.prod(self.batch[n + 1 :]) for n in range(len(batch))])
        out_row = kernel.named(before * self.rows + first)

        def a_start(row: Index) -> Index:
            return offset([*batch, *kernel.unravel(row, self.heights)], a.strides)

        for height in kernel.piece(position, line, self.tile.rows):
            if line == self.heights[-1]:
                base = kernel.named(a_start(first))
                rows = [base + n * self.row_strides[-1] for n in range(height)]
            else:
                rows = [a_start(first + n) for n in range(height)]
            left = Factor(kernel.memory(a), rows, self.a_depth.strides)
            sums = multiply(kernel, self.a_depth.shape, left, right, widths, ahead)
            store_tile(kernel, product, sums, out_row, panel * self.width, columns)
