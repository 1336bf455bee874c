"""Operations on each value of a column or an array: missing values, limits, choices and bins."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.rules import function, method
from mlflow_export.tracing.following.state import current, fail, really
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    Row,
    RowList,
    Scalar,
    Series,
    Unknown,
    traced_in,
)
from mlflow_export.tracing.library import casts, objects, times
from mlflow_export.tracing.library.broadcasting import (
    as_array,
    elementwise,
    is_by_row,
    is_masked,
    is_pandas,
)
from mlflow_export.tracing.library.operators import operate, truth, universal
from mlflow_export.tracing.symbols import numbers
from mlflow_export.tracing.symbols.expressions import BOOL, FLOAT, INT, OBJECT, Expr, where

TABLES = (Series, Frame, Row)


def plain(value: Any) -> Any:
    """Without pandas' labels, as NumPy's functions take it."""
    return as_array(value) if isinstance(value, (*TABLES, RowList)) else value


def as_mask(cell: Cell) -> Expr:
    """pandas takes NA in a mask for false, and raises for None."""
    if cell.expr.dtype == OBJECT:
        fail(objects.missing(cell.expr), ValueError("the mask has missing values"))
        return truth(cell.expr)
    if cell.expr.dtype != BOOL and not (is_masked(cell.dtype) and cell.dtype.kind == "b"):
        raise Blocked("Rows are chosen by their labels or positions", "Choose them with a mask.")
    return cell.expr.equals(1)


@method("isna isnull", *TABLES)
@function(pd.isna)
def isna(values: Any) -> Any:
    return elementwise(lambda cell: Cell(objects.missing(cell.expr), BOOL), values)


@method("notna notnull", *TABLES)
@function(pd.notna)
def _notna(values: Any) -> Any:
    return elementwise(lambda cell: Cell(~objects.missing(cell.expr), BOOL), values)


def _filled(cell: Cell, filling: Cell) -> Cell:
    is_missing = objects.missing(cell.expr)
    if is_missing.op == "const" and not is_missing.data and not filling.expr.blockers:
        return cell
    filled = casts.put(is_missing, filling, cell)
    if filling.expr.op != "const" or filled.expr.dtype != OBJECT or cell.expr.dtype != OBJECT:
        return filled
    # The same, without the leaves that cannot be reached any more.
    value = filling.expr.data if filling.expr.dtype == OBJECT else filling.expr.data.item()
    if objects.is_absent(value):
        return filled
    expr = objects.each(
        cell.expr,
        lambda item: value if objects.is_absent(item) else item,
        lambda leaf: (
            leaf.cast(OBJECT).replace(objects.missing(leaf), value)
            if leaf.dtype != OBJECT
            else leaf
        ),
    )
    return Cell(objects.natural(expr) if cell.dtype == BOOL else expr, filled.dtype)


def by_column(frame: Frame, change: Any, values: Mapping[Any, Any]) -> Frame:
    return frame.with_pairs(
        (
            label,
            change(Series(cell, label, frame.rows), values[label]).cell
            if label in values
            else cell,
        )
        for label, cell in frame.pairs()
    )


@method("fillna", *TABLES)
@method("combine_first", Series)
def fillna(table: Any, value: Any) -> Any:
    if isinstance(table, Frame) and isinstance(value, Mapping | pd.Series):
        return by_column(table, fillna, dict(value))
    if isinstance(table, Frame) and not isinstance(value, Frame):
        return by_column(table, fillna, dict.fromkeys(table.labels, value))
    result = elementwise(_filled, table, value)
    return table.holding(result.cell) if isinstance(table, Series) else result


def _limited(beyond: Any, cell: Cell, limit: Cell) -> Cell:
    passes = operate(beyond, [cell, limit], by_pandas=True)
    return casts.put(as_mask(passes), limit, cell)


@method("clip", *TABLES)
def _clip_table(table: Any, lower: Any = None, upper: Any = None, axis: Any = None) -> Any:
    if all(isinstance(end, int | float | np.number) for end in (lower, upper)) and lower > upper:
        lower, upper = upper, lower
    result, by_row = table, is_by_row(axis)
    for beyond, limit in ((np.less, lower), (np.greater, upper)):
        if limit is not None:
            result = elementwise(functools.partial(_limited, beyond), result, limit, by_row=by_row)
    return table.holding(result.cell) if isinstance(table, Series) else result


@method("clip", Array, Scalar)
@function(np.clip)
def _clip(
    values: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None
) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if is_pandas(values):
        return _clip_table(values, low, high)
    values = values if low is None else current().call(np.maximum, values, low)
    return values if high is None else current().call(np.minimum, values, high)


@method("round", *TABLES, Array, Scalar)
@function(np.round, np.around)
def _round(values: Any, decimals: Any = 0) -> Any:
    if isinstance(decimals, Mapping):
        return by_column(values, _round, decimals)

    def rounded(cell: Cell) -> Cell:
        if is_pandas(values) and cell.expr.dtype.kind not in "iuf":
            return cell
        number = numbers.rounded(objects.numeric(cell.expr), decimals.__index__())
        return Cell(number, cell.dtype if is_masked(cell.dtype) else number.dtype)

    if traced_in(decimals):
        raise Blocked("The number of decimals is not a constant")
    return elementwise(rounded, values)


def _kept(keeps: bool, table: Any, cond: Any, other: Any = np.nan, axis: Any = None) -> Any:
    cond, other = (
        current().call(own, table) if _is_function(own) else own for own in (cond, other)
    )

    def choose(cell: Cell, condition: Cell, new: Cell) -> Cell:
        return casts.put(as_mask(condition) ^ keeps, new, cell)

    by_row = is_by_row(axis) or isinstance(cond, Series)
    result = elementwise(choose, table, cond, other, by_row=by_row)
    return table.holding(result.cell) if isinstance(table, Series) else result


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, Unknown)


method("where", Series, Frame)(functools.partial(_kept, True))
method("mask", Series, Frame)(functools.partial(_kept, False))


def _chosen(condition: Cell, yes: Cell, no: Cell) -> Cell:
    arms = [_for_numpy(cell) for cell in (yes, no)]
    kinds = {np.dtype(cell.dtype).kind for cell in arms}
    if kinds <= set("biuf"):
        weak = (cell.dtype(0) if isinstance(cell.dtype, type) else cell.dtype for cell in arms)
        dtype = np.result_type(*weak)
    elif kinds == {"U"} or len(kinds) == 1:
        dtype = np.result_type(*(cell.dtype for cell in arms))
    elif "O" in kinds:
        dtype = OBJECT
    else:  # NumPy raises, or writes the numbers as text
        samples = (
            cell.expr.data if cell.expr.op == "const" else np.zeros(1, cell.dtype) for cell in arms
        )
        dtype = really(np.where, [True], *samples).dtype
    first, second = (
        casts.cast(cell, dtype, by_pandas=False).expr if cell.dtype != dtype else cell.expr
        for cell in arms
    )
    return Cell(where(truth(condition.expr), first, second), dtype)


def _for_numpy(cell: Cell) -> Cell:
    is_word = cell.expr.op == "const" and isinstance(cell.expr.data, str) and cell.dtype == OBJECT
    return Cell(cell.expr, np.array(cell.expr.data).dtype) if is_word else cell


@function(np.where)
def _where(condition: Any, *arms: Any) -> Any:
    if not arms:
        raise OtherRows("A row's position", "Index with the mask itself.")
    return elementwise(_chosen, *map(plain, (condition, *arms)))


@function(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = current().call(np.where, condition, choice, default)
    return default


@function(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    def finite(cell: Cell) -> Cell:
        if (own := cell.expr).dtype.kind != "f":
            return cell
        largest = np.finfo(own.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        ends = where(own > 0, own.like(high), own.like(low))
        return Cell(own.replace(own.is_nan(), nan).replace(own.is_inf(), ends), own.dtype)

    result = elementwise(finite, plain(x))
    if not copy:
        x.become(result)
    return result


@method("between", Series)
def _between(series: Series, left: Any, right: Any, inclusive: str = "both") -> Any:
    above = np.greater_equal if inclusive in ("both", "left") else np.greater
    below = np.less_equal if inclusive in ("both", "right") else np.less
    return universal(above, series, left) & universal(below, series, right)


@method("isin", *TABLES)
def _isin(table: Any, values: Any) -> Any:
    if traced_in(values) or (isinstance(values, Mapping) and isinstance(table, Frame)):
        raise OtherRows("isin with a column")
    keys = list(values)

    def among(cell: Cell) -> Cell:
        own = times.keys_for_isin(cell.expr, keys) if cell.expr.op == "time" else keys
        found = objects.is_among(cell.expr, own, blanks_alike=False)
        return (
            Cell(found.cast(FLOAT), pd.BooleanDtype())
            if is_masked(cell.dtype)
            else Cell(found, BOOL)
        )

    return elementwise(among, table)


@function(np.isin)
def _isin_array(element: Any, test_elements: Any, invert: bool = False) -> Any:
    keys = [key for key in np.ravel(test_elements).tolist() if key == key]
    found = _isin(plain(element), keys)
    return ~found if invert else found


@function(np.isclose)
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    a, b = plain(a), plain(b)
    return ((abs(a - b) <= atol + rtol * abs(b)) & current().call(np.isfinite, b)) | (a == b)


def _counted(values: Any, edges: Any, inclusive: bool) -> Any:
    if traced_in(edges):
        raise OtherRows("Finding the edges of the bins")
    if (np.diff(edges) < 0).any():
        raise Blocked("The edges do not rise", "Sort them.")

    def count(cell: Cell) -> Cell:
        return Cell(numbers.count_below(objects.numeric(cell.expr), edges, inclusive), INT)

    return elementwise(count, plain(values))


function(np.digitize)(lambda x, bins, right=False: _counted(x, bins, not right))


@function(np.searchsorted)
@method("searchsorted", np.ndarray, pd.Index, pd.Series)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    return _counted(v, a, side == "right")


@function(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    knots, values = np.asarray(xp, float), np.asarray(fp, float)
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
    if isinstance(bins, pd.IntervalIndex) or settings.get("retbins"):
        raise Blocked("pd.cut is given intervals, or returns its bins", "Pass the edges alone.")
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

    values = x if isinstance(x, Series) else current().call(pd.Series, x)
    return elementwise(binned, values)


@function(pd.qcut)
def _qcut(*args: Any, **kwargs: Any) -> Any:
    raise OtherRows("pd.qcut", "Store the edges in fit(), and pass them to pd.cut.")
