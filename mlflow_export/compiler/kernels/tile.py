"""The innermost loop of every matrix product: a tile of sums that stays in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.compiler.cpu import Cpu
from mlflow_export.compiler.kernels import values
from mlflow_export.compiler.kernels.builder import Index, Kernel, Memory, offset
from mlflow_export.compiler.kernels.values import Value

_CACHE_LINE = 64
_LONGEST_UNROLLED = 9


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
    initial: Sequence[Sequence[Value]] | None = None,
) -> list[list[Value]]:
    """Return a tile of sums: for each row, a vector of each of `widths`."""
    dtype = a.memory.dtype
    initial = initial or [[values.number(0, dtype, n) for n in widths] for _ in a.starts]
    sums = [[kernel.variable(value) for value in row] for row in initial]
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
                    kernel.assign(total, values.multiply_add(x, y, total.value))

    for outer in kernel.loops(depth[:-1]):
        for start, count in kernel.pieces(depth[-1], unrolled):
            if ahead is not None:
                _prefetch(kernel, b.memory, ahead, depth, [*outer, start], count)
            if count == group:
                steps([*outer, start], group)
                continue
            for step in kernel.loop(count) if by_lane else range(count):
                steps([*outer, start + step], 1)
    return [[kernel.let(total.value) for total in row] for row in sums]


def _unrolling(cpu: Cpu, height: int, width: int, depth: int) -> int:
    """LLVM moves loads up between unrolled steps, and spills sums if no register is spare."""
    if cpu.vector_bits == 256 and depth >= 8:
        return 4  # AVX2's tiles are so small that the loop's own instructions cost a tenth.
    if (height + 2) * width + 3 > cpu.registers:
        return 1
    return depth if depth <= _LONGEST_UNROLLED and height * width < 16 else 2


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
