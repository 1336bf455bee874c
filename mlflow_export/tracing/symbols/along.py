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
from mlflow_export.tracing.symbols.expressions import FLOAT, INT, OBJECT, Expr, const, make, where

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


def running(exprs: Sequence[Expr]) -> list[Expr]:
    return list(itertools.accumulate(_counted(exprs)))


def _median(exprs: Sequence[Expr], skips: bool, ddof: int = 0) -> Expr:
    exprs = _floats(exprs)
    ranks, count = _ranks(exprs), _count(exprs, True).cast(INT)
    low, high = (_by_rank(ranks, exprs, rank) for rank in ((count - 1) // 2, count // 2))
    return ((low + high) / 2).replace(count < (1 if skips else len(exprs)), np.nan)


REDUCTIONS: dict[str, Callable[[Sequence[Expr], bool, int], Expr]] = {
    "argmax": _place_of_extreme(1),
    "argmin": _place_of_extreme(-1),
    "max": _extreme("max"),
    "mean": _mean,
    "median": _median,
    "min": _extreme("min"),
    "prod": lambda e, skips, _: functools.reduce(Expr.__mul__, _without_nan(_counted(e), skips, 1)),
    "std": lambda exprs, skips, ddof: _variance(exprs, skips, ddof).apply("Sqrt"),
    "sum": _sum,
    "var": _variance,
}
"""Each takes the values, whether NaN is skipped, and the degrees of freedom that are lost."""
