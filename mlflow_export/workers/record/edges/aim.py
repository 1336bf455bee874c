"""Aims rows at a graph's sites: it moves one input cell until the operand is on the target."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.graphs.onnx.builder import constant_of
from mlflow_export.graphs.onnx.sites import Site
from mlflow_export.runtime.runner import Tensors
from mlflow_export.workers.record.edges.kinds import Edge, features_of, held_by

Cell = tuple[str, int]
Read = Callable[[Tensors], Tensors | None]

_MOST_CELLS = 48
_MOST_SITES = 48
_STEPS = 4
_ROWS_A_HIT = 8


@dataclass(frozen=True)
class _Move:
    """A step in one cell, and the graph's values after it."""

    cell: Cell
    step: float
    found: Tensors
    changed: set[str]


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
    """Up to `most` rows on, just beside and beyond the targets, with each site getting its turn;
    and up to half as many in which several cells are at their steps together."""
    if (at_base := read(base)) is None:
        return []
    if len(sites) > (limit := max(_MOST_SITES, most)):
        # The first are nearest to the input, and so easiest to reach.
        later = rng.permutation(np.arange(limit // 2, len(sites)))[: limit // 2]
        sites = [*sites[: limit // 2], *(sites[index] for index in later)]
    moves = _moves(sites, read, base, at_base, most, rng)
    queues = [_shots(sites[n], at_base, moves, rng) for n in rng.permutation(len(sites))]
    turns = (shot for turn in itertools.zip_longest(*queues) for shot in turn if shot)
    edges: dict[str, Edge] = {}
    steps: dict[Cell, dict[float, bool]] = {}
    for shot in itertools.islice(turns, most):
        is_step, has_room = shot.site.is_step and len(shot.movers) == 1, len(edges) < most
        for number, edge in enumerate(_rows(shot, read, base) if is_step or has_room else ()):
            value = edge.inputs[shot.cell[0]].flat[shot.cell[1]].item()
            if has_room and ((key := repr((shot.cell, value))) not in edges or edge.exact):
                edges[key] = edge
            if is_step and (number or edge.exact):  # a hit that is not exact would spoil a row
                known = steps.setdefault(shot.cell, {})
                known[value] = known.get(value, False) or bool(edge.exact)
    return [*edges.values(), *_together(steps, base, most // 2, rng)]


def _together(
    steps: Mapping[Cell, Mapping[float, bool]], base: Tensors, most: int, rng: np.random.Generator
) -> Iterator[Edge]:
    """One comparison often matters only where another holds, as in `age >= 65 and debt < 0`.

    `steps` has the values on and around each cell's steps, and which of them are exact hits.
    Each row has one hit, in turn, and puts other cells on either side of their own steps.
    """
    hits = [(cell, value) for cell, own in steps.items() for value, hit in own.items() if hit]
    if len(steps) < 2 or not hits:
        return
    pools = {cell: list(own) for cell, own in steps.items()}
    for row in range(min(most, _ROWS_A_HIT * len(hits))):
        share = rng.choice([0.3, 0.6, 0.9])
        chosen = {
            c: own[rng.integers(len(own))] for c, own in pools.items() if rng.random() < share
        }
        chosen.update([hits[row % len(hits)]])
        inputs = {name: array.copy() for name, array in base.items()}
        exact = {name: np.zeros(array.shape, bool) for name, array in base.items()}
        for (name, index), value in chosen.items():
            inputs[name].flat[index], exact[name].flat[index] = value, steps[name, index][value]
        yield Edge("boundary", inputs, exact)


def _moves(
    sites: Sequence[Site],
    read: Read,
    base: Tensors,
    at_base: Tensors,
    most: int,
    rng: np.random.Generator,
) -> list[_Move]:
    """Some cells; and more of a wide table's, for as long as a site is moved by none."""
    names = [name for name, array in base.items() if array.dtype.kind in "fiu"]
    share = max(4, _MOST_CELLS // max(len(names), 1))
    cells = [(n, int(i)) for n in names for i in rng.permutation(base[n].size)[:share]]
    cells = [cells[index] for index in rng.permutation(len(cells))[:_MOST_CELLS]]
    features = [cell for cell in features_of(base, 2 * most) if cell not in cells]
    operands = [{value.name or "" for value in site.values} for site in sites]
    before = {n: at_base[n].tobytes() for n in set().union(*operands) if n in at_base}
    moves = []
    for number, cell in enumerate([*cells, *features]):
        if number >= len(cells) and not operands:
            break
        own = float(base[cell[0]].flat[cell[1]])
        size = 1.0 if base[cell[0]].dtype.kind != "f" else abs(own) / 4 or 0.25
        for step in (size, -size) if math.isfinite(own) else ():  # an id may be the table's last
            if (found := read(_with(base, cell, own + step))) is not None:
                changed = {name for name, was in before.items() if found[name].tobytes() != was}
                operands = [unmoved for unmoved in operands if not unmoved & changed]
                moves.append(_Move(cell, step, found, changed))
                break
    return moves


def _shots(
    site: Site,
    at_base: Tensors,
    moves: Sequence[_Move],
    rng: np.random.Generator,
) -> Iterator[_Shot]:
    if (start := site.reading(at_base)) is None:
        return
    names = {value.name or "" for value in site.values}
    readings = [(m.cell, m.step, site.reading(m.found)) for m in moves if names & m.changed]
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
    plain &= dtype != np.float64 or _is_sent(value, shot.site)
    exact: Tensors = {}
    for own, place in shot.movers if hit and plain and len(shot.movers) <= 2 else ():
        exact.setdefault(own, np.zeros(base[own].shape, bool)).flat[place] = True
    yield Edge("boundary", _with(base, shot.cell, value), exact)
    step = 1.0 if dtype.kind != "f" else 1e-3 * (abs(value) or abs(origin) or 1)
    for beside in (value - step, value + step, value + (value - origin) / 2):
        yield Edge("boundary", _with(base, shot.cell, beside))


def _is_sent(value: float, site: Site) -> bool:
    """Whether data would hold this very float64: it has few digits, or is the threshold itself."""
    constants = (constant_of(own) for own in (site.operand, site.against))
    return float(f"{value:.6g}") == value or any(c is not None and value in c for c in constants)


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
