"""Formulas over several values of one row, which have one type."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.symbols import numbers
from mlflow_export.tracing.symbols.emit import Emitter, Place, places_of
from mlflow_export.tracing.symbols.expressions import (
    FLOAT,
    INT,
    OBJECT,
    Expr,
    any_of,
    const,
    make,
    where,
)

_LONG = 32  # from here on a line is one node, in which the order of the sum is the runtime's
_MOST_SORTED = 64


def parts(block: Expr, dtypes: Sequence[Any]) -> list[Expr]:
    return [make("part", dtype, block, data=index) for index, dtype in enumerate(dtypes)]


def _write_sum(emitter: Emitter, exprs: Sequence[Expr]) -> list[Place]:
    return places_of(emitter.matrix(exprs).reduce("Sum", keep=True), 1)


def _write_product(emitter: Emitter, exprs: Sequence[Expr], weights: np.ndarray) -> list[Place]:
    return places_of(emitter.matrix(exprs) @ weights, weights.shape[1])


def product(exprs: Sequence[Expr], weights: np.ndarray) -> list[Expr]:
    dtype = np.result_type(weights.dtype, *(expr.dtype for expr in exprs))
    held = dtype if dtype.kind == "f" else FLOAT
    matrix = weights.reshape(len(exprs), -1).astype(held)
    block = make("block", OBJECT, *(e.cast(held) for e in exprs), data=(_write_product, matrix))
    return [part.cast(dtype) for part in parts(block, [held] * matrix.shape[1])]


def _counted(exprs: Sequence[Expr]) -> list[Expr]:
    return [expr if expr.dtype.kind == "f" else expr.cast(INT) for expr in exprs]


def _total(exprs: Sequence[Expr]) -> Expr:
    if len(exprs) < _LONG:
        return functools.reduce(Expr.__add__, exprs)
    return parts(make("block", OBJECT, *exprs, data=(_write_sum,)), [exprs[0].dtype])[0]


def _without_nan(exprs: Sequence[Expr], skips: bool, instead: float) -> list[Expr]:
    return [e.replace(e.is_nan(), instead) if skips and e.dtype.kind == "f" else e for e in exprs]


def _sum(exprs: Sequence[Expr], skips: bool, ddof: int = 0) -> Expr:
    return _total(_without_nan(_counted(exprs), skips, 0))


def _floats(exprs: Sequence[Expr]) -> list[Expr]:
    return [expr if expr.dtype.kind == "f" else expr.cast(FLOAT) for expr in exprs]


def _count(exprs: Sequence[Expr], skips: bool) -> Expr:
    return _total([(~e.is_nan()).cast(e.dtype) if skips else e.like(1) for e in exprs])


def _mean(exprs: Sequence[Expr], skips: bool, ddof: int = 0) -> Expr:
    exprs = _floats(exprs)
    return _sum(exprs, skips) / (_count(exprs, skips) if skips else len(exprs))


def _variance(exprs: Sequence[Expr], skips: bool, ddof: int) -> Expr:
    exprs, mean = _floats(exprs), _mean(exprs, skips)
    squares = [((e - mean) * (e - mean)).replace(e.is_nan() & skips, 0) for e in exprs]
    freedom = (_count(exprs, skips) if skips else mean.like(len(exprs))) - ddof
    return (_total(squares) / freedom).replace(freedom <= 0, np.nan)


def _extreme(name: str) -> Callable[..., Expr]:
    def extreme(exprs: Sequence[Expr], skips: bool, ddof: int = 0) -> Expr:
        choose = numbers.FORMULAS[f"f{name}" if skips else f"{name}imum"]
        while len(exprs) > 1:  # in pairs, so that each round of a long line is one node
            half = len(exprs) // 2
            exprs = [*map(choose, exprs[:half], exprs[half:]), *exprs[2 * half :]]
        return exprs[0]

    return extreme


def _place_of_extreme(sign: int) -> Callable[..., Expr]:
    """The first of equal values; and unless it is skipped, the first NaN."""

    def place(exprs: Sequence[Expr], skips: bool, ddof: int = 0) -> Expr:
        exprs = _without_nan(_counted(exprs), skips, -sign * np.inf)
        best, found = exprs[0], const(0, INT)
        for number, expr in enumerate(exprs[1:], 1):
            wins = (expr > best if sign > 0 else expr < best) | (expr.is_nan() & ~best.is_nan())
            best, found = best.replace(wins, expr), found.replace(wins, number)
        return found

    return place


def _ranks(exprs: Sequence[Expr]) -> list[Expr]:
    """Equal values keep their order, and NaN is last."""
    if len(exprs) > _MOST_SORTED:
        raise Blocked(f"More than {_MOST_SORTED} values are sorted")
    exprs = _counted(exprs)

    def is_before(first: int, second: int) -> Expr:
        a, b = exprs[max(first, second)], exprs[min(first, second)]
        return ((a < b) | (b.is_nan() & ~a.is_nan())) ^ (first < second)

    places = range(len(exprs))
    return [
        _total([is_before(m, n).cast(INT) if m != n else const(0, INT) for m in places])
        for n in places
    ]


def _by_rank(ranks: Sequence[Expr], values: Sequence[Expr], rank: Any) -> Expr:
    result = values[0]
    for own, value in zip(ranks[1:], values[1:], strict=True):
        result = where(own.equals(rank), value, result)
    return result


def ordered(exprs: Sequence[Expr]) -> list[Expr]:
    ranks = _ranks(exprs)
    return [_by_rank(ranks, exprs, rank) for rank in range(len(exprs))]


def order(exprs: Sequence[Expr]) -> list[Expr]:
    ranks, places = _ranks(exprs), [const(place, INT) for place in range(len(exprs))]
    return [_by_rank(ranks, places, rank) for rank in range(len(exprs))]


def running(name: str, exprs: Sequence[Expr], skips: bool = False) -> list[Expr]:
    """The sum, product, least or greatest of the values so far."""
    if name in ("min", "max"):
        step = numbers.FORMULAS[f"f{name}" if skips else f"{name}imum"]
        return list(itertools.accumulate(exprs, step))
    counted = _without_nan(_counted(exprs), skips, name == "prod")
    return list(itertools.accumulate(counted, Expr.__mul__ if name == "prod" else Expr.__add__))


def quantile(exprs: Sequence[Expr], share: float, skips: bool) -> Expr:
    """Interpolated as NumPy does it, from the nearer of the two values."""
    exprs = _floats(exprs)
    ranks, count = _ranks(exprs), _count(exprs, True).cast(INT)
    lasts = np.maximum(np.arange(len(exprs) + 1) - 1, 0)
    places = lasts * share
    below = np.floor(places).astype(INT)
    known = count if skips else const(len(exprs), INT)
    low, high = (
        _by_rank(ranks, exprs, known.look_up(own)) for own in (below, np.minimum(below + 1, lasts))
    )
    part = known.look_up(places - below, low.dtype)
    result = where(part < 0.5, low + (high - low) * part, high - (high - low) * (-part + 1))
    return result.replace(count < (1 if skips else len(exprs)), np.nan)


def _distinct(exprs: Sequence[Expr], skips: bool, ddof: int = 0) -> Expr:
    is_new = (~e.is_nan() & ~any_of(map(e.equals, exprs[:n])) for n, e in enumerate(exprs))
    return _total([flag.cast(INT) for flag in is_new])


def _first_at(name: str) -> Callable[..., Expr]:
    """Unlike NumPy's, pandas' place of an extreme is never that of a NaN."""

    def first(exprs: Sequence[Expr], skips: bool, ddof: int = 0) -> Expr:
        extreme, found = _extreme(name)(exprs, True), const(0, INT)
        for number in reversed(range(len(exprs))):
            found = found.replace(exprs[number].equals(extreme), number)
        return found

    return first


def _median(exprs: Sequence[Expr], skips: bool, ddof: int = 0) -> Expr:
    exprs = _floats(exprs)
    ranks, count = _ranks(exprs), _count(exprs, True).cast(INT)
    low, high = (_by_rank(ranks, exprs, rank) for rank in ((count - 1) // 2, count // 2))
    return ((low + high) / 2).replace(count < (1 if skips else len(exprs)), np.nan)


REDUCTIONS: dict[str, Callable[[Sequence[Expr], bool, int], Expr]] = {
    "argmax": _place_of_extreme(1),
    "argmin": _place_of_extreme(-1),
    "idxmax": _first_at("max"),
    "idxmin": _first_at("min"),
    "max": _extreme("max"),
    "mean": _mean,
    "median": _median,
    "min": _extreme("min"),
    "nunique": _distinct,
    "prod": lambda e, skips, _: functools.reduce(Expr.__mul__, _without_nan(_counted(e), skips, 1)),
    "std": lambda exprs, skips, ddof: _variance(exprs, skips, ddof).apply("Sqrt"),
    "sum": _sum,
    "var": _variance,
}
"""Each takes the values, whether NaN is skipped, and the degrees of freedom that are lost."""
