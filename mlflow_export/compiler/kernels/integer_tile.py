"""The innermost loop of a product of 8-bit codes: a tile of 32-bit sums that stays in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlflow_export.compiler import dots
from mlflow_export.compiler.dots import GROUP
from mlflow_export.compiler.kernels.builder import Index, Kernel, offset
from mlflow_export.compiler.kernels.dots import Sum, operand
from mlflow_export.compiler.kernels.tile import Factor, Lookahead, prefetch
from mlflow_export.compiler.kernels.values import (
    Value,
    call,
    lanes_of,
    number,
    reinterpret,
    shuffled,
    spread,
)
from mlflow_export.compiler.operations import IntegerProduct

Rows = Sequence[Sequence[Value]]
Codes = Callable[[int, int, int], Value]
"""Loads a row's words: given the row, the first step and the number of steps."""
Weights = Callable[[int], list[Value]]
"""Loads the vectors of one step."""


def multiply_codes(
    kernel: Kernel,
    product: IntegerProduct,
    depth: Sequence[int],
    a: Factor,
    b: Factor,
    ahead: Lookahead | None,
    initial: Rows,
) -> list[list[Value]]:
    """Like `tile.multiply`. The last axis of `depth` counts words."""
    dot, lanes = product.dot, initial[0][0].lanes
    kind = _Squares if dot == dots.SMMLA else _Vectors
    sums = kind(kernel, dot, initial, a.memory.dtype)
    a_starts, b_starts = ([kernel.named(at) for at in factor.starts] for factor in (a, b))

    def codes(at: Index, length: int) -> Value:
        """Past `length` the weights are 0, and the buffer may end."""
        loaded = kernel.load(a.memory, at, length)
        return kernel.let(reinterpret(spread(loaded, max(length, GROUP)), "int32"))

    def steps(index: Sequence[Index], count: int, length: int) -> None:
        a_at, b_at = (kernel.named(offset(index, factor.strides)) for factor in (a, b))
        sums.add(
            count,
            lambda row, first, n: codes(a_starts[row] + a_at + first * GROUP, n * length),
            lambda step: [
                kernel.load(b.memory, at + b_at + step * b.strides[-1], lanes) for at in b_starts
            ],
        )

    whole = depth[-1] - bool(product.tail)
    for outer in kernel.loops(depth[:-1]):
        for start, count in kernel.pieces(whole, sums.unrolled):
            if ahead is not None:
                prefetch(kernel, b.memory, ahead, depth, [*outer, start], count)
            steps([*outer, start], count, GROUP)
        if product.tail:
            steps([*outer, whole], 1, product.tail)
    return sums.values()


class _Vectors:
    """A row's word is repeated in each lane, and meets a vector of columns."""

    def __init__(self, kernel: Kernel, dot: dots.Dot, initial: Rows, dtype: str) -> None:
        self.kernel, self.dot, self.dtype = kernel, dot, dtype
        self.sums = [[Sum(kernel, dot, value) for value in row] for row in initial]
        self.unrolled = {dots.SDOT: 4, dots.NEON_PAIRS: 2, dots.VNNI: 2}.get(dot, 1)

    def add(self, count: int, codes: Codes, weights: Weights) -> None:
        kernel, dot, lanes = self.kernel, self.dot, self.sums[0][0].lanes
        by_lane = dot.by_lane and count == lanes
        rows = [codes(row, 0, count) for row in range(len(self.sums))] if by_lane else []
        together = 2 if dot == dots.NEON_PAIRS else 1
        for start in range(0, count, together):
            steps = range(start, min(start + together, count))
            right = [[operand(kernel, dot, vector) for vector in weights(step)] for step in steps]
            for n, row in enumerate(self.sums):
                words = [lanes_of(rows[n], step) if rows else codes(n, step, 1) for step in steps]
                left = [operand(kernel, dot, spread(word, lanes), self.dtype) for word in words]
                for total, column in zip(row, zip(*right, strict=True), strict=True):
                    total.add(list(zip(left, column, strict=True)))

    def values(self) -> list[list[Value]]:
        return [[total.value for total in row] for row in self.sums]


class _Squares:
    """smmla multiplies two words of two rows by those of two columns. An odd row is taken twice."""

    unrolled = 2

    def __init__(self, kernel: Kernel, _: dots.Dot, initial: Rows, __: str) -> None:
        self.kernel, self.height = kernel, len(initial)
        self.pairs = [(n, min(n + 1, self.height - 1)) for n in range(0, self.height, 2)]
        self.sums = [
            [
                kernel.variable(shuffled(vectors, [n, n + 1, n + 4, n + 5]))
                for vectors in zip(initial[upper], initial[lower], strict=True)
                for n in (0, 2)
            ]
            for upper, lower in self.pairs
        ]

    def add(self, count: int, codes: Codes, weights: Weights) -> None:
        kernel, first = self.kernel, weights(0)
        second = weights(1) if count == 2 else [number(0, "int32", 4)] * len(first)
        right = [
            kernel.let(reinterpret(shuffled(vectors, [n, n + 4, n + 1, n + 5]), "int8"))
            for vectors in zip(first, second, strict=True)
            for n in (0, 2)
        ]
        for pair, totals in zip(self.pairs, self.sums, strict=True):
            rows = [spread(codes(row, 0, count), 2) for row in pair]
            left = kernel.let(reinterpret(shuffled(rows, range(4)), "int8"))
            for total, columns in zip(totals, right, strict=True):
                updated = call("aarch64.neon.smmla", "int32", 4, total.value, left, columns)
                kernel.assign(total, updated)

    def values(self) -> list[list[Value]]:
        rows = [
            [
                self.kernel.let(shuffled([left.value, right.value], [n, n + 1, n + 4, n + 5]))
                for left, right in zip(totals[::2], totals[1::2], strict=True)
            ]
            for totals in self.sums
            for n in (0, 2)
        ]
        return rows[: self.height]
