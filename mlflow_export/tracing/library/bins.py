"""The bin that a value falls in, and curves through fitted points."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.rules import function, method
from mlflow_export.tracing.following.state import current, really
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Series,
    traced_in,
)
from mlflow_export.tracing.library import casts, objects
from mlflow_export.tracing.library.broadcasting import (
    elementwise,
)
from mlflow_export.tracing.library.cleaning import plain
from mlflow_export.tracing.symbols import numbers
from mlflow_export.tracing.symbols.expressions import (
    FLOAT,
    INT,
)


def _counted(values: Any, edges: Any, inclusive: bool) -> Any:
    if traced_in(edges):
        raise OtherRows("Finding the edges of the bins")
    if (np.diff(edges) < 0).any():
        raise Blocked("The edges do not rise", "Sort them.")

    def count(cell: Cell) -> Cell:
        return Cell(numbers.count_below(objects.numeric(cell.expr), edges, inclusive), INT)

    return elementwise(count, plain(values))


@function(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if not traced_in(bins) and (edges := np.asarray(bins))[0] > edges[-1]:
        return len(edges) - _counted(x, edges[::-1], not right)
    return _counted(x, bins, not right)


@function(np.searchsorted)
@method("searchsorted", np.ndarray, pd.Index, pd.Series)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    return _counted(v, a, side == "right")


@function(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if traced_in([xp, fp]):
        raise OtherRows("The curve of np.interp")
    knots, values = np.asarray(xp, float), np.asarray(fp, float)
    if (np.diff(knots) < 0).any() or not np.isfinite([knots, values]).all():
        raise Blocked("The points of np.interp do not rise, or are not finite", "Sort them.")
    with np.errstate(all="ignore"):
        slopes = np.nan_to_num([0, *np.diff(values) / np.diff(knots), 0], posinf=0, neginf=0)

    def between(cell: Cell) -> Cell:
        own = objects.numeric(cell.expr).cast(FLOAT)
        place = numbers.count_below(own, knots, inclusive=True)
        start, level = (place.look_up([table[0], *table]) for table in (knots, values))
        line = place.look_up(slopes) * (own - start) + level
        line = line.replace(own < knots[0], values[0] if left is None else left)
        return Cell(line.replace(own > knots[-1], values[-1] if right is None else right), FLOAT)

    return elementwise(between, plain(x))


@function(pd.cut)
def _cut(x: Any, bins: Any, right: bool = True, labels: Any = None, **settings: Any) -> Any:
    if traced_in(bins) or not np.ndim(bins):
        raise OtherRows("Finding the edges of the bins", "Store them in fit(), and pass them.")
    if settings.pop("retbins", False):
        found = really(pd.cut, [np.nan], bins, right, labels, retbins=True, **settings)[1]
        return _cut(x, bins, right, labels, **settings), found
    if isinstance(bins, pd.IntervalIndex):
        if bins.closed not in ("left", "right") or (bins.left[1:] != bins.right[:-1]).any():
            raise Blocked("The intervals of pd.cut have gaps", "Pass the edges alone.")
        return _cut(x, [bins.left[0], *bins.right], bins.closed == "right", list(bins))
    edges = pd.unique(np.asarray(bins, float))
    inside = edges[1:] if right else edges[:-1]
    named = really(pd.cut, inside, bins, right, labels, **settings)

    def binned(cell: Cell) -> Cell:
        number = objects.numeric(cell.expr)
        place = numbers.count_below(number, edges, inclusive=not right)
        if settings.get("include_lowest"):
            place = place.replace(number.cast(FLOAT).equals(edges[0]), 1)
        if labels is False:
            return Cell(place.look_up([np.nan, *named, np.nan]), FLOAT)
        outside = len(named.categories)
        return casts.categorical(place.look_up([outside, *named.codes, outside], INT), named.dtype)

    if isinstance(x, Series) or labels is False:
        return elementwise(binned, x)
    return elementwise(binned, current().call(pd.Series, x))


@function(pd.qcut)
def _qcut(*args: Any, **kwargs: Any) -> Any:
    raise OtherRows("pd.qcut", "Store the edges in fit(), and pass them to pd.cut.")


@function(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    if traced_in(p):
        raise Blocked("The coefficients depend on the data", "Write the polynomial out.")
    x = plain(x)
    total = current().call(np.zeros_like, x) if isinstance(x, Array) else 0
    for coefficient in np.asarray(p):
        total = total * x + coefficient
    return total


@function(np.polynomial.polynomial.polyval)
def _rising_polyval(x: Any, c: Any) -> Any:
    *others, last = np.asarray(c) * 1.0
    total = x * 0 + last
    for coefficient in reversed(others):
        total = total * x + coefficient
    return total


@method("__call__", np.polynomial.Polynomial)
def _polynomial(polynomial: Any, x: Any) -> Any:
    offset, scale = polynomial.mapparms()
    return _rising_polyval(x * scale + offset, polynomial.coef)


method("__call__", np.poly1d)(lambda polynomial, x: _polyval(polynomial.coeffs, x))
