"""The innermost loop of every matrix product: a tile of sums that stays in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlflow_export.compiler.cpu import Cpu
from mlflow_export.compiler.kernels import values
from mlflow_export.compiler.kernels.builder import Index, Kernel, Memory, Variable, offset
from mlflow_export.compiler.kernels.values import Value

_CACHE_LINE = 64
_LONGEST_UNROLLED = 9
_LONGEST_HALF_SUM = 128
"""A float16 sum loses bits with each term, so after this many it moves to a float32 one."""


@dataclass(frozen=True)
class Factor:
    memory: Memory
    starts: Sequence[Index]
    """Where each row of the left factor starts, or each vector of the right."""
    strides: Sequence[int]
    """One for each axis of the depth."""


@dataclass(frozen=True)
class Lookahead:
    """The weights that come next. Each tile fetches its share of them as it works."""

    starts: Sequence[Index]
    """One for each panel."""
    width: int
    tile: Index
    tiles: int


@dataclass(frozen=True)
class Panels:
    """The right factor's columns lie in panels. A tile takes several of them, or a part of one."""

    columns: int
    stride: int
    tile_columns: int
    lanes: int

    def vectors(self, kernel: Kernel, number: Index, columns: int) -> list[Index]:
        """Return where each vector starts, for the tile `number` across."""
        if (parts := self.columns // self.tile_columns) > 1:
            panel = kernel.quotient(number, parts)
            first = panel * self.stride + (number - panel * parts) * self.tile_columns
        else:
            first = number * (self.tile_columns // self.columns * self.stride)
        places = (divmod(at, self.columns) for at in range(0, columns, self.lanes))
        return [first + panel * self.stride + column for panel, column in places]

    def ahead(
        self, kernel: Kernel, b: Factor, depth: int, tile: Index, tiles: int, across: bool
    ) -> Lookahead:
        """Look at the next tile `across`, or else at the same panels' next `depth` steps."""
        firsts = b.starts[:: self.columns // self.lanes]
        step = len(firsts) * self.stride if across else depth * self.columns
        return Lookahead([kernel.named(at + step) for at in firsts], self.columns, tile, tiles)


def multiply(
    kernel: Kernel,
    depth: Sequence[int],
    a: Factor,
    b: Factor,
    widths: Sequence[int],
    ahead: Lookahead | None,
    initial: Sequence[Sequence[Value]] | None = None,
) -> list[list[Value]]:
    """Return a tile of sums: for each row, a vector of each of `widths`. None is float16."""
    dtype = a.memory.dtype
    zeros = [[values.number(0, dtype, n) for n in widths] for _ in a.starts]
    is_half = dtype == "float16"
    sums = [[kernel.variable(x) for x in row] for row in (zeros if is_half else initial or zeros)]
    by_lane = kernel.cpu.multiplies_by_lane and a.strides[-1] == 1
    group = kernel.cpu.lanes(dtype) if by_lane else 1
    unrolled = group if by_lane else _unrolling(kernel.cpu, len(sums), len(widths), depth[-1])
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
                    kernel.multiply_add(total, x, y)

    def run(outer: Sequence[Index], first: Index, length: int) -> None:
        for position, count in kernel.pieces(length, unrolled):
            start = first + position
            if ahead is not None:
                prefetch(kernel, b.memory, ahead, depth, [*outer, start], count)
            if count == group:
                steps([*outer, start], group)
                continue
            for step in kernel.loop(count) if by_lane else range(count):
                steps([*outer, start + step], 1)

    if is_half and (initial or math.prod(depth) > _LONGEST_HALF_SUM):
        wide = _WideSums(kernel, sums, initial or zeros)
        for outer in kernel.loops(depth[:-1]):
            for first, length in kernel.pieces(depth[-1], _LONGEST_HALF_SUM):
                run(outer, first, length)
                wide.take()
        return wide.values()
    for outer in kernel.loops(depth[:-1]):
        run(outer, 0, depth[-1])
    dtype = "float32" if is_half else dtype
    return [[kernel.let(values.cast(total.value, dtype)) for total in row] for row in sums]


class _WideSums:
    """The float32 sums behind a tile of float16 ones. They wait in memory."""

    def __init__(
        self, kernel: Kernel, sums: list[list[Variable]], initial: Sequence[Sequence[Value]]
    ) -> None:
        self.kernel, self.sums = kernel, sums
        flat, lanes = [total for row in sums for total in row], sums[0][0].lanes
        self.places = {total: n * lanes for n, total in enumerate(flat)}
        self.memory = kernel.scratch("float32", len(flat) * lanes)
        for total, value in zip(flat, itertools.chain(*initial), strict=True):
            kernel.store(self.memory, self.places[total], values.cast(value, "float32"))

    def take(self) -> None:
        for total, at in self.places.items():
            added = values.binary("add", self._load(total), values.cast(total.value, "float32"))
            self.kernel.store(self.memory, at, added)
            self.kernel.assign(total, values.number(0, total.dtype))

    def values(self) -> list[list[Value]]:
        return [[self._load(total) for total in row] for row in self.sums]

    def _load(self, total: Variable) -> Value:
        return self.kernel.load(self.memory, self.places[total], total.lanes)


def _unrolling(cpu: Cpu, height: int, width: int, depth: int) -> int:
    """LLVM moves loads up between unrolled steps, and spills sums if no register is spare."""
    if cpu.vector_bits == 256 and depth >= 8:
        return 4  # AVX2's tiles are so small that the loop's own instructions cost a tenth.
    if (height + 2) * width + 3 > cpu.registers:
        return 1
    return depth if depth <= _LONGEST_UNROLLED and height * width < 16 else 2


def prefetch(
    kernel: Kernel,
    memory: Memory,
    ahead: Lookahead,
    depth: Sequence[int],
    index: Sequence[Index],
    count: int,
) -> None:
    share = math.ceil(ahead.width / ahead.tiles)
    done = offset(index, [math.prod(depth[axis + 1 :]) for axis in range(len(depth))])
    at = (ahead.tile * math.prod(depth) + done) * share
    for start in ahead.starts:
        for line in range(0, count * share, _CACHE_LINE // memory.itemsize):
            kernel.prefetch(memory, start + at + line)
