"""Aims rows at a graph's sites: it moves one input cell until the operand is on the target."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.graphs.onnx.sites import Site
from mlflow_export.runtime.runner import Tensors
from mlflow_export.workers.record.edges.kinds import Edge, held_by

Cell = tuple[str, int]
Read = Callable[[Tensors], Tensors | None]

_MOST_CELLS = 48
_MOST_SITES = 48
_STEPS = 4


@dataclass(frozen=True)
class _Shot:
    site: Site
    element: int
    target: float
    cell: Cell
    start: float
    """The element's value on the base row."""
    slope: float
    movers: tuple[Cell, ...]
    """All the cells that were seen to move the element."""


def aimed_edges(
    sites: Sequence[Site], read: Read, base: Tensors, most: int, rng: np.random.Generator
) -> list[Edge]:
    """Rows on, just beside and beyond the targets, with each site getting its turn."""
    if (at_base := read(base)) is None:
        return []
    if len(sites) > _MOST_SITES:  # the first are nearest to the input, and so easiest to reach
        later = rng.permutation(np.arange(_MOST_SITES // 2, len(sites)))[: _MOST_SITES // 2]
        sites = [*sites[: _MOST_SITES // 2], *(sites[index] for index in later)]
    moves = list(_moves(read, base, rng))
    queues = [_shots(site, at_base, moves, rng) for site in sites]
    edges: dict[bytes, Edge] = {}
    for _ in range(most):
        for queue in queues:
            if len(edges) < most and (shot := next(queue, None)) is not None:
                for edge in _rows(shot, read, base):
                    value = edge.inputs[shot.cell[0]].flat[shot.cell[1]]
                    key = repr((shot.cell, value.item())).encode()
                    if key not in edges or edge.exact:
                        edges[key] = edge
    return list(edges.values())


def _moves(
    read: Read, base: Tensors, rng: np.random.Generator
) -> Iterator[tuple[Cell, float, Tensors]]:
    """For some cells: a step, and the graph's values after it."""
    names = [name for name, array in base.items() if array.dtype.kind in "fiu"]
    share = max(4, _MOST_CELLS // max(len(names), 1))
    cells = [(n, int(i)) for n in names for i in rng.permutation(base[n].size)[:share]]
    for cell in (cells[index] for index in rng.permutation(len(cells))[:_MOST_CELLS]):
        own = float(base[cell[0]].flat[cell[1]])
        size = 1.0 if base[cell[0]].dtype.kind != "f" else abs(own) / 4 or 0.25
        for step in (size, -size) if math.isfinite(own) else ():  # an id may be the table's last
            if (found := read(_with(base, cell, own + step))) is not None:
                yield cell, step, found
                break


def _shots(
    site: Site,
    at_base: Tensors,
    moves: Sequence[tuple[Cell, float, Tensors]],
    rng: np.random.Generator,
) -> Iterator[_Shot]:
    if (start := site.reading(at_base)) is None:
        return
    readings = [(cell, step, site.reading(found)) for cell, step, found in moves]
    with np.errstate(invalid="ignore"):
        slopes = {
            cell: np.nan_to_num((own - start) / step, posinf=0, neginf=0)
            for cell, step, own in readings
            if own is not None and own.shape == start.shape
        }
    moved = np.sum([slope != 0 for slope in slopes.values()], axis=0)
    elements = rng.permutation(np.flatnonzero(moved))
    # An element that few cells move can be hit exactly; one in the middle of a network cannot.
    for element in sorted(elements[:1000], key=lambda own: min(moved[own], 3))[:16]:
        movers = tuple(cell for cell, slope in slopes.items() if slope[element])
        for target in site.targets:
            cell = movers[rng.integers(len(movers))]
            yield _Shot(site, element, target, cell, start[element], slopes[cell][element], movers)
        if len(movers) > 4 and rng.random() < 0.5:
            return


def _rows(shot: _Shot, read: Read, base: Tensors) -> Iterator[Edge]:
    name, index = shot.cell
    dtype, origin = base[name].dtype, float(base[name].flat[index])
    value, hit = _solve(shot, read, base)
    if not abs(value) < 1e6 * (abs(origin) + 1):
        return
    # Only sums and powers of two are the same in every runtime, so that a hit is a hit in all.
    plain = math.isclose(
        math.log2(abs(shot.slope)), round(math.log2(abs(shot.slope))), abs_tol=1e-4
    )
    exact: Tensors = {}
    for own, place in shot.movers if hit and plain and len(shot.movers) <= 2 else ():
        exact.setdefault(own, np.zeros(base[own].shape, bool)).flat[place] = True
    yield Edge("boundary", _with(base, shot.cell, value), exact)
    step = 1.0 if dtype.kind != "f" else 1e-3 * (abs(value) or abs(origin) or 1)
    for beside in (value - step, value + step, value + (value - origin) / 2):
        yield Edge("boundary", _with(base, shot.cell, beside))


def _solve(shot: _Shot, read: Read, base: Tensors) -> tuple[float, bool]:
    """The cell's value that comes nearest to the target, by secants; and whether it hits."""

    def miss(value: float) -> float:
        found = read(_with(base, shot.cell, value))
        reading = None if found is None else shot.site.reading(found)
        known = reading is not None and shot.element < len(reading)
        return float(reading[shot.element]) - shot.target if known else math.nan  # type: ignore[index]

    array = base[shot.cell[0]]
    origin = value = float(array.flat[shot.cell[1]])
    error, slope = float(shot.start) - shot.target, float(shot.slope)
    for _ in range(_STEPS):
        guess = value - error / slope
        guess = 0.0 if abs(guess) < 1e-6 * abs(origin) else float(held_by(array.dtype, guess))
        if miss(short := float(held_by(array.dtype, float(f"{guess:.4g}")))) == 0:
            return short, True
        if guess == value or not math.isfinite(left := miss(guess)) or left in (0, error):
            return guess, guess != value and left == 0
        value, error, slope = guess, left, (left - error) / (guess - value)
    return value, False


def _with(base: Tensors, cell: Cell, value: float) -> Tensors:
    name, index = cell
    array = base[name].copy()
    array.flat[index] = held_by(array.dtype, value)
    return base | {name: array}
