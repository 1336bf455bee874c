"""The rules that choose register tiles and Winograd's squares from shapes and the processor."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from mlflow_export.compiler.cpu import Cpu
from mlflow_export.compiler.dots import NEON_PAIRS, SMMLA, Dot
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


def shared_panel(cpu: Cpu) -> int:
    """Return the columns in a panel of weights that all levels of an architecture can read."""
    return 16 if cpu.triple.startswith("x86_64") else 8


def choose_tile(
    cpu: Cpu, dtype: str, rows: int, line: int, columns: int, panel: int = 0, dot: Dot | None = None
) -> Tile:
    """Return the tile with the fewest cycles; `line` rows at a time are evenly spaced.

    With a `panel` of so many columns, the tile is a whole number of panels or an even part of one.
    """
    lanes = min(cpu.lanes(dtype), panel or cpu.lanes(dtype))
    vectors, in_panel = -(-columns // lanes), panel // lanes or 1
    candidates = [
        Tile(height, width, length)
        for length in dict.fromkeys((line, rows))
        for height in range(1, min(length, 14 if length == line else _MOST_ROW_POINTERS) + 1)
        for width in range(1, min(vectors, 8) + 1)
        if _registers(cpu, height, width, dot) <= cpu.registers
        and (width % in_panel == 0 or in_panel % width == 0)
    ]

    def cycles(tile: Tile) -> float:
        return _cycles(cpu, tile, rows, vectors, dot) * (1 if tile.line == line else 1.05)

    return min(candidates, key=cycles)


def _registers(cpu: Cpu, height: int, width: int, dot: Dot | None) -> int:
    """The sums, a row of the right factor, and the left factor's values."""
    if dot and not dot.by_lane:
        # On arm64 LLVM computes many 16-bit products before it adds the first.
        spare = dot.spare * (2 if dot == NEON_PAIRS and cpu.registers > 16 else 1)
        return (_computed_rows(height, dot) * dot.sums + dot.right) * width + spare
    if cpu.multiplies_by_lane:
        return height * width + height + 2 * width + 2  # LLVM loads a step ahead.
    # SSE and 32-bit NEON hold each product before they add it.
    return height * width + width + (1 if cpu.vector_bits > 128 else 3)


def _computed_rows(height: int, dot: Dot | None) -> int:
    return height + height % 2 if dot == SMMLA else height


def _cycles(cpu: Cpu, tile: Tile, rows: int, vectors: int, dot: Dot | None = None) -> float:
    """Estimate the cycles for one step of depth over the whole matrix."""
    total, cost = 0.0, dot.cost if dot else 1
    for height, tall in pieces(tile.line, tile.rows):
        for width, wide in pieces(vectors, tile.vectors):
            # One load serves four steps by lane, but only where the depth is contiguous.
            left = height / 2 if (dot.by_lane if dot else cpu.multiplies_by_lane) else height
            bound = max(
                _computed_rows(height, dot) * width * cost / _MULTIPLY_ADDS_PER_CYCLE,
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
    if cpu.family is not None:
        chosen = choose_winograd(
            replace(cpu.family, family=None), images, down, across, channels, columns
        )
        return chosen and replace(chosen, block=_block(cpu, chosen, channels, columns))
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
    panel = shared_panel(cpu) if cpu.family else 0
    height = choose_tile(cpu, "float32", patches.count, patches.count, columns, panel).rows
    if points * channels * columns * 4 <= 0.6 * cpu.cache_bytes:
        return min(patches.count, 2 * height)
    fitting = max(cpu.cache_bytes // (points * channels * 4), 32)
    blocks = math.ceil(patches.count / fitting)
    return min(patches.count, math.ceil(patches.count / blocks / height) * height)
