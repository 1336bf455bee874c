"""Winograd convolution: transform squares, multiply at each point, and transform back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.compiler.kernels import values
from mlflow_export.compiler.kernels.builder import Index, Kernel, Memory, offset
from mlflow_export.compiler.kernels.evaluator import store_tile
from mlflow_export.compiler.kernels.tile import Factor, Panels, multiply
from mlflow_export.compiler.kernels.values import Value, binary, number
from mlflow_export.compiler.operations import Patches, Winograd, WinogradInput
from mlflow_export.compiler.views import View
from mlflow_export.compiler.winograd import transforms


@dataclass(frozen=True)
class _Points:
    """An array with the axes point, square, channel."""

    memory: Memory
    plane: int
    channels: int

    @classmethod
    def in_scratch(cls, kernel: Kernel, patches: Patches, channels: int) -> _Points:
        # The spare line keeps the points of one square out of each other's cache sets.
        plane = patches.block * channels + 16
        return cls(kernel.scratch("float32", patches.span**2 * plane), plane, channels)

    def at(self, point: Index, square: Index, channel: Index = 0) -> Index:
        return point * self.plane + square * self.channels + channel


def emit_input(kernel: Kernel, operation: WinogradInput) -> None:
    out, patches = operation.out, operation.patches
    points = _Points(kernel.memory(out), out.strides[0], out.shape[2])
    for (square,) in kernel.tasks([patches.count], 8 * out.size / kernel.cpu.lanes()):
        _transform_input(kernel, operation.x, patches, square, points, square)


def emit(kernel: Kernel, conv: Winograd) -> None:
    x, patches = conv.x, conv.patches
    channels, width = x.shape[-1], conv.tile.vectors * kernel.cpu.lanes()
    panels = math.ceil(conv.columns / width)
    blocks = math.ceil(patches.count / patches.block)
    work = conv.flops / kernel.cpu.lanes()
    products = _Points.in_scratch(kernel, patches, width)
    if x.rank == 3:
        points = _Points(kernel.memory(x), x.strides[0], channels)
        for block, panel in kernel.tasks([blocks, panels], work):
            for columns in kernel.piece(panel, conv.columns, width):
                _panel(kernel, conv, points, block * patches.block, products, block, panel, columns)
        return
    points = _Points.in_scratch(kernel, patches, channels)
    for (block,) in kernel.tasks([blocks], work):
        first = block * patches.block
        for n in kernel.loop(kernel.least(patches.block, patches.count - first)):
            _transform_input(kernel, x, patches, first + n, points, n)
        for column, columns in kernel.pieces(conv.columns, width):
            _panel(
                kernel, conv, points, 0, products, block, kernel.quotient(column, width), columns
            )


def _panel(
    kernel: Kernel,
    conv: Winograd,
    points: _Points,
    start: Index,
    products: _Points,
    block: Index,
    panel: Index,
    columns: int,
) -> None:
    """Compute one panel of filters for the block of squares that is in `points` from `start` on."""
    patches, weights, height, lanes = conv.patches, conv.weights, conv.tile.rows, kernel.cpu.lanes()
    _, point_count, channels, stored = weights.shape
    width = conv.tile.vectors * lanes
    panels = Panels(stored, weights.strides[0], width, lanes)
    first = block * patches.block
    squares = kernel.least(patches.block, patches.count - first)
    tiles = math.ceil(patches.block / height)
    vectors = range(0, columns, lanes)
    for point in kernel.loop(point_count):
        starts = [at + point * weights.strides[1] for at in panels.vectors(kernel, panel, columns)]
        right = Factor(kernel.memory(weights), starts, [stored])
        for tile in kernel.loop(kernel.quotient(squares + height - 1, height)):
            ahead = panels.ahead(kernel, right, channels, tile, tiles, across=False)
            # Blocks are whole tiles, so only the image's last tile can be short.
            overall = kernel.quotient(first, height) + tile
            for rows in kernel.piece(overall, patches.count, height):
                base = kernel.named(points.at(point, start + tile * height))
                left = Factor(points.memory, [base + n * channels for n in range(rows)], [1])
                sums = multiply(kernel, [channels], left, right, [lanes] * len(vectors), ahead)
                place = kernel.named(products.at(point, tile * height))
                for n, row in enumerate(sums):
                    for column, total in zip(vectors, row, strict=True):
                        kernel.store(products.memory, place + products.at(0, n, column), total)
    for n in kernel.loop(squares):
        square = kernel.unravel(first + n, patches.grid)
        for column, count in kernel.pieces(columns, lanes):
            place = products.at(0, n, column)
            _transform_output(kernel, conv, products, place, square, panel * width + column, count)


def _transform_input(
    kernel: Kernel, x: View, patches: Patches, square: Index, points: _Points, slot: Index
) -> None:
    span, matrix = patches.span, transforms(patches.size).inputs
    image, down, across = kernel.unravel(square, patches.grid)
    top = down * patches.size - patches.down.before
    # A column of padding is read from inside the image, and masked to zero.
    places, masks = [], []
    for n in range(span):
        wanted = across * patches.size - patches.across.before + n
        column = kernel.least(kernel.most(wanted, 0), x.shape[2] - 1)
        places.append(kernel.named(column * x.strides[2]))
        inside = binary("equal", kernel.as_value(wanted), kernel.as_value(column))
        masks.append(kernel.let(values.choose(inside, number(-1, "int32"), number(0, "int32"))))
    for channel, lanes in kernel.pieces(x.shape[3], kernel.cpu.lanes()):
        half = kernel.stack("float32", span * span * lanes)
        for row in kernel.loop(span):
            y = kernel.as_value(top + row)
            with kernel.when(
                binary("less", values.cast(y, "uint32"), number(x.shape[1], "uint32"))
            ):
                at = kernel.named(offset([image, top + row], x.strides) + channel)
                pixels = [
                    _masked(kernel.load(kernel.memory(x), at + place, lanes), mask)
                    for place, mask in zip(places, masks, strict=True)
                ]
                for n, value in enumerate(_apply(kernel, matrix, [*map(kernel.let, pixels)])):
                    kernel.store(half, (row * span + n) * lanes, value)
            with kernel.otherwise():
                for n in range(span):
                    kernel.store(half, (row * span + n) * lanes, number(0, "float32", lanes))
        for column in kernel.loop(span):
            line = [kernel.load(half, (n * span + column) * lanes, lanes) for n in range(span)]
            for n, value in enumerate(_apply(kernel, matrix, line)):
                kernel.store(points.memory, points.at(n * span + column, slot, channel), value)


def _masked(value: Value, mask: Value) -> Value:
    return values.reinterpret(binary("and", values.reinterpret(value, "int32"), mask), "float32")


def _transform_output(
    kernel: Kernel,
    conv: Winograd,
    products: _Points,
    place: Index,
    square: Sequence[Index],
    column: Index,
    columns: int,
) -> None:
    patches, lanes = conv.patches, kernel.cpu.lanes()
    size, span, matrix = patches.size, patches.span, transforms(patches.size).outputs
    height, width = patches.down.count, patches.across.count
    image, down, across = square
    half = kernel.stack("float32", size * span * lanes)
    for x in kernel.loop(span):
        places = [place + products.at(n * span + x, 0) for n in range(span)]
        line = [kernel.load(products.memory, at, lanes) for at in places]
        for n, value in enumerate(_apply(kernel, matrix, line)):
            kernel.store(half, (n * span + x) * lanes, value)
    for y in kernel.loop(kernel.least(size, height - down * size) if height % size else size):
        line = [kernel.load(half, (y * span + n) * lanes, lanes) for n in range(span)]
        pixels = [[value] for value in _apply(kernel, matrix, line)]
        row = kernel.named((image * height + down * size + y) * width + across * size)
        for count in kernel.piece(across, width, size):
            store_tile(kernel, conv, pixels[:count], row, column, columns)


def _apply(kernel: Kernel, matrix: np.ndarray, line: Sequence[Value]) -> list[Value]:
    """Multiply by a small constant matrix, sharing what rows or columns differ in only by sign."""

    def weighted(terms: Sequence[tuple[float, Value]]) -> Value:
        (factor, total), *rest = sorted((t for t in terms if t[0]), key=lambda t: t[0] != 1)
        total = total if factor == 1 else binary("mul", total, number(factor, "float32"))
        for factor, value in rest:
            if abs(factor) == 1:
                total = binary("add" if factor == 1 else "sub", total, value)
            else:
                total = values.multiply_add(value, number(factor, "float32"), total)
        return kernel.let(total)

    def sum_and_difference(a: Value, b: Value) -> list[Value]:
        return [kernel.let(binary(op, a, b)) for op in ("add", "sub")]

    # Between the first and the last, the points come in pairs p, -p.
    pairs = range(1, len(line) - 1, 2)
    if len(matrix) < len(line):
        both = [sum_and_difference(line[n], line[n + 1]) for n in pairs]
        return [
            weighted(
                [(row[0], line[0]), (row[-1], line[-1])]
                + [(row[n], pair[power % 2]) for n, pair in zip(pairs, both, strict=True)]
            )
            for power, row in enumerate(matrix)
        ]
    terms = [list(zip(row, line, strict=True)) for row in matrix]
    middle = [sum_and_difference(weighted(terms[n][::2]), weighted(terms[n][1::2])) for n in pairs]
    return [weighted(terms[0]), *(value for pair in middle for value in pair), weighted(terms[-1])]
