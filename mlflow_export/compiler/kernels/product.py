"""The schedule for matrix products and convolutions: which tile comes when, and on which thread."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from mlflow_export.compiler.dots import GROUP
from mlflow_export.compiler.kernels import values
from mlflow_export.compiler.kernels.builder import Index, Kernel, offset
from mlflow_export.compiler.kernels.evaluator import store_tile
from mlflow_export.compiler.kernels.integer_tile import multiply_codes
from mlflow_export.compiler.kernels.tile import Factor, Panels, multiply
from mlflow_export.compiler.kernels.values import Value
from mlflow_export.compiler.operations import IntegerProduct, Product
from mlflow_export.compiler.views import View, merge_axes, merged

_FEWEST_TASKS = 8
_SHORTEST_SLICE = 64


def emit(kernel: Kernel, product: Product) -> None:
    schedule = _Schedule(kernel, product)
    cache, depth_bytes = kernel.cpu.cache_bytes, schedule.a_depth.size * schedule.itemsize
    tasks = math.prod(schedule.batch) * schedule.tiles
    if depth_bytes * product.columns <= cache / 8 and tasks >= _FEWEST_TASKS:
        schedule.by_rows()
    elif depth_bytes * schedule.width > cache / 4 and schedule.tiles > 1 and schedule.slice_depth():
        schedule.by_slices()
    else:
        schedule.by_panels()


class _Schedule:
    def __init__(self, kernel: Kernel, product: Product) -> None:
        self.kernel, self.product, self.tile = kernel, product, product.tile
        a, b, batch = product.a, product.b, product.batch_axes
        leading = batch + product.row_axes
        self.batch, self.heights = a.shape[:batch], a.shape[batch:leading]
        self.rows = math.prod(self.heights)
        self.row_stride = a.strides[leading - 1]
        sides = [
            a.restrided(a.shape[leading:], strides)
            for strides in (a.strides[leading:], b.strides[batch:-2])
        ]
        runs = merge_axes(sides, range(sides[0].rank)) or [[]]
        self.integers = product if isinstance(product, IntegerProduct) else None
        self.a_depth, self.b_depth = sides if self.integers else (merged(s, runs) for s in sides)
        self.slices: tuple[int, ...] = ()
        """The sizes of the first axes of the depth, where those are looped over outside a tile."""
        self.itemsize = b.buffer.itemsize
        self.dtype = next(node.dtype for node in product.expr.nodes() if node.op == "result")
        self.lanes = min(kernel.cpu.lanes(b.dtype), b.shape[-1])
        self.width = self.tile.vectors * self.lanes
        self.panels = math.ceil(product.columns / self.width)
        self.per_line = math.ceil(self.tile.line / self.tile.rows)
        self.tiles = self.per_line * (self.rows // self.tile.line)
        self.work = a.size * product.columns / self.lanes

    def by_rows(self) -> None:
        """All of `b` stays in cache, so `a` and the result stream past it once."""
        kernel = self.kernel
        for *batch, tile in kernel.tasks([*self.batch, self.tiles], self.work):
            for first, height in self._rows_of(tile):
                for column, columns in kernel.pieces(self.product.columns, self.width):
                    panel = kernel.quotient(column, self.width)
                    sums = self._multiply(batch, first, height, panel, columns)
                    self._store(sums, batch, first, panel, columns)

    def by_panels(self) -> None:
        """A block of `a` stays in cache while the panels of `b` stream past it."""
        kernel, a = self.kernel, self.product.a
        codes = self.a_depth.size * self.rows * (GROUP if self.integers else 1)
        a_bytes = min(codes, a.buffer.size) * a.buffer.itemsize
        blocks = min(math.ceil(a_bytes / (kernel.cpu.cache_bytes / 2)), math.ceil(self.tiles / 8))
        block = math.ceil(self.tiles / blocks)
        shape = [*self.batch, math.ceil(self.tiles / block), self.panels, block]
        for *batch, number, panel, position in kernel.tasks(shape, self.work):
            tile = number * block + position
            with kernel.when(tile < self.tiles):
                for columns in kernel.piece(panel, self.product.columns, self.width):
                    for first, height in self._rows_of(tile):
                        turn = position, block
                        sums = self._multiply(batch, first, height, panel, columns, turn)
                        self._store(sums, batch, first, panel, columns)

    def slice_depth(self) -> bool:
        """Cut the depth into equal slices whose part of a panel fits in cache, if it has such."""
        most = max(self.kernel.cpu.cache_bytes // 16 // (self.width * self.itemsize), 256)
        shape = self.a_depth.shape
        axis = next((n for n in range(len(shape)) if math.prod(shape[n + 1 :]) <= most), 0)
        inner = math.prod(shape[axis + 1 :])
        length = max(n for n in range(1, most // inner + 1) if shape[axis] % n == 0)
        if length * inner < _SHORTEST_SLICE or (self.integers and self.integers.tail):
            return False
        self.slices = (*shape[:axis], shape[axis] // length)
        sliced = (*self.slices, length, *shape[axis + 1 :])
        self.a_depth, self.b_depth = self.a_depth.split(sliced), self.b_depth.split(sliced)
        return True

    def by_slices(self) -> None:
        """Not even one panel stays in cache, so a block's sums wait in memory between slices."""
        kernel, size = self.kernel, self.tile.rows * self.width
        wanted = math.ceil(_FEWEST_TASKS / (math.prod(self.batch) * self.panels))
        blocks = max(math.ceil(self.rows / 256), min(wanted, self.tiles // 4))
        block = math.ceil(self.tiles / blocks)
        waiting = kernel.scratch(self.dtype, block * size)
        shape = [*self.batch, math.ceil(self.tiles / block), self.panels]
        for *batch, number, panel in kernel.tasks(shape, self.work):
            count = kernel.least(block, self.tiles - number * block)
            for columns in kernel.piece(panel, self.product.columns, self.width):
                start = self._start(batch, panel, columns)
                for row in kernel.loop(block * self.tile.rows):
                    for n, vector in enumerate(start):
                        kernel.store(waiting, row * self.width + n * self.lanes, vector)
                for part, position in kernel.loops([math.prod(self.slices), count]):
                    for first, height in self._rows_of(number * block + position):
                        places = [
                            [
                                (position * size + row * self.width + n * self.lanes, lanes)
                                for n, lanes in enumerate(self._widths(columns))
                            ]
                            for row in range(height)
                        ]
                        before = [[kernel.load(waiting, *place) for place in row] for row in places]
                        turn = position, block
                        sums = self._multiply(
                            batch, first, height, panel, columns, turn, part, before
                        )
                        with kernel.when(part < math.prod(self.slices) - 1):
                            for row, totals in zip(places, sums, strict=True):
                                for (at, _), total in zip(row, totals, strict=True):
                                    kernel.store(waiting, at, total)
                        with kernel.otherwise():
                            self._store(sums, batch, first, panel, columns)

    def _rows_of(self, tile: Index) -> Iterator[tuple[Index, int]]:
        """Branch on a tile's height; yield its first row and that height."""
        line = self.tile.line
        number, position = self.kernel.unravel(tile, [self.rows // line, self.per_line])
        first = self.kernel.named(number * line + position * self.tile.rows)
        for height in self.kernel.piece(position, line, self.tile.rows):
            yield first, height

    def _widths(self, columns: int) -> list[int]:
        starts = range(0, columns, self.lanes)
        return [self.lanes if self.product.packed else min(self.lanes, columns - n) for n in starts]

    def _start(self, batch: list[Index], panel: Index, columns: int) -> list[Value]:
        """Return what a row of sums starts from."""
        if self.integers is None:
            return [values.number(0, self.dtype, lanes) for lanes in self._widths(columns)]
        start = self.integers.start
        memory, at = self.kernel.memory(start), offset(batch, start.strides) + panel * self.width
        return [self.kernel.load(memory, at + n, self.lanes) for n in range(0, columns, self.lanes)]

    def _multiply(
        self,
        batch: list[Index],
        first: Index,
        height: int,
        panel: Index,
        columns: int,
        turn: tuple[Index, int] = (0, 1),
        part: Index = 0,
        before: Sequence[Sequence[Value]] | None = None,
    ) -> list[list[Value]]:
        """`turn` says which of how many tiles this is that use the same part of `b` in a row."""
        kernel, a, b, outer = self.kernel, self.product.a, self.product.b, len(self.slices)
        depth, part_index = self.a_depth.shape[outer:], kernel.unravel(part, self.slices)

        def factor(view: View, walk: View, starts: Sequence[Index]) -> Factor:
            moved = offset(batch, view.strides) + offset(part_index, walk.strides)
            return Factor(kernel.memory(view), [moved + at for at in starts], walk.strides[outer:])

        def row_start(row: Index) -> Index:
            return offset(kernel.unravel(row, self.heights), a.strides[len(batch) :])

        if self.tile.line == self.heights[-1]:
            start = kernel.named(row_start(first))
            rows = [start + n * self.row_stride for n in range(height)]
        else:
            rows = [row_start(first + n) for n in range(height)]
        panels = Panels(b.shape[-1], b.strides[-2], self.width, self.lanes)
        vectors = panels.vectors(kernel, panel, columns)
        left, right = factor(a, self.a_depth, rows), factor(b, self.b_depth, vectors)
        ahead = None
        if self.product.packed and turn[1] > 1:
            ahead = panels.ahead(kernel, right, math.prod(depth), *turn, across=not self.slices)
        if self.integers:
            before = before or [self._start(batch, panel, columns)] * height
            return multiply_codes(kernel, self.integers, depth, left, right, ahead, before)
        return multiply(kernel, depth, left, right, self._widths(columns), ahead, before)

    def _store(
        self, sums: list[list[Value]], batch: list[Index], first: Index, panel: Index, columns: int
    ) -> None:
        matrix = offset(batch, [math.prod(self.batch[n + 1 :]) for n in range(len(batch))])
        row = self.kernel.named(matrix * self.rows + first)
        store_tile(self.kernel, self.product, sums, row, panel * self.width, columns)
