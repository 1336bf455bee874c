"""The rules that choose register tiles and Winograd's squares from shapes and the processor."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from mlflow_export.compiler.cpu import Cpu
from mlflow_export.compiler.operations import Patches, Slide, Tile

_MULTIPLY_ADDS_PER_CYCLE = 2
_LOADS_PER_CYCLE = 2
_MULTIPLY_ADD_LATENCY = 4
_MEMORY_BYTES_PER_CYCLE = 4
_MOST_ROW_POINTERS = 7
"""Rows that are not evenly spaced take a general register each."""
_LARGEST_WINOGRAD_WEIGHTS = 24 << 20


def pieces(total: int, size: int) -> Iterator[tuple[int, int]]:
    """Cut `total` into pieces of `size`; yield each size that occurs, and how often."""
    if total >= size:
        yield size, total // size
    if total % size:
        yield total % size, 1


def choose_tile(cpu: Cpu, dtype: str, rows: int, line: int, columns: int) -> Tile:
    """Return the tile with the fewest cycles; `line` rows at a time are evenly spaced."""
    vectors = -(-columns // cpu.lanes(dtype))
    candidates = [
        Tile(height, width, length)
        for length in dict.fromkeys((line, rows))
        for height in range(1, min(length, 14 if length == line else _MOST_ROW_POINTERS) + 1)
        for width in range(1, min(vectors, 8) + 1)
        if _registers(cpu, height, width) <= cpu.registers
    ]
    return min(
        candidates,
        key=lambda tile: _cycles(cpu, tile, rows, vectors) * (1 if tile.line == line else 1.05),
    )


def _registers(cpu: Cpu, height: int, width: int) -> int:
    """The sums, a row of the right factor, and the left factor's values."""
    if cpu.multiplies_by_lane:
        return height * width + height + 2 * width + 2  # LLVM loads a step ahead.
    # SSE and 32-bit NEON hold each product before they add it.
    return height * width + width + (1 if cpu.vector_bits > 128 else 3)


def _cycles(cpu: Cpu, tile: Tile, rows: int, vectors: int) -> float:
    """Estimate the cycles for one step of depth over the whole matrix."""
    total = 0.0
    for height, tall in pieces(tile.line, tile.rows):
        for width, wide in pieces(vectors, tile.vectors):
            # One load serves four steps by lane, but only where the depth is contiguous.
            left = height / 2 if cpu.multiplies_by_lane else height
            bound = max(
                height * width / _MULTIPLY_ADDS_PER_CYCLE,
                (left + width) / _LOADS_PER_CYCLE,
                _MULTIPLY_ADD_LATENCY,
            )
            # Loads are never quite free, least of all the right factor's, which miss L1.
            total += tall * wide * (bound + 0.15 * left + 0.3 * width)
    return total * rows / tile.line


def choose_winograd(
    cpu: Cpu, images: int, down: Slide, across: Slide, channels: int, columns: int
) -> Patches | None:
    """Return the squares for a convolution, or None if the direct method is as fast."""
    if any((slide.taps, slide.stride, slide.dilation) != (3, 1, 1) for slide in (down, across)):
        return None
    if channels < max(cpu.lanes(), 8):
        return None
    inputs, outputs = (-(-count // cpu.lanes()) for count in (channels, columns))

    def multiplying(points: int, rows: int) -> float:
        tile = choose_tile(cpu, "float32", rows, rows, columns)
        arithmetic = points * channels * _cycles(cpu, tile, rows, outputs)
        fetching = points * channels * columns * 4 / _MEMORY_BYTES_PER_CYCLE
        return max(arithmetic, fetching) + 0.3 * min(arithmetic, fetching)

    best, least = None, 0.85 * multiplying(9, images * down.count * across.count)
    for size in (2, 4):
        patches = Patches(size, images, down, across, block=0)
        points = patches.span**2
        transforming = patches.count * points * (inputs + outputs) * (3 + size / 2)
        cycles = multiplying(points, patches.count) + transforming
        if cycles < least and points * channels * columns * 4 <= _LARGEST_WINOGRAD_WEIGHTS:
            best, least = patches, cycles
    return best and replace(best, block=_block(cpu, best, channels, columns))


def _block(cpu: Cpu, patches: Patches, channels: int, columns: int) -> int:
    """Few squares at a time while the weights stay in cache; else as many as fit there."""
    points = patches.span**2
    height = choose_tile(cpu, "float32", patches.count, patches.count, columns).rows
    if points * channels * columns * 4 <= 0.6 * cpu.cache_bytes:
        return min(patches.count, 2 * height)
    fitting = max(cpu.cache_bytes // (points * channels * 4), 32)
    blocks = math.ceil(patches.count / fitting)
    return min(patches.count, math.ceil(patches.count / blocks / height) * height)
