"""Operations on each value of a column or an array: missing values, limits and rounding."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.rules import Method, function, method
from mlflow_export.tracing.following.state import current, fail, genuine
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    Row,
    RowList,
    Scalar,
    Series,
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
from mlflow_export.tracing.symbols.expressions import BOOL, FLOAT, OBJECT, Expr, where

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
def fillna(table: Any, value: Any) -> Any:
    if isinstance(table, Frame) and isinstance(value, Mapping | pd.Series):
        return by_column(table, fillna, dict(value))
    if isinstance(table, Frame) and not isinstance(value, Frame):
        return by_column(table, fillna, dict.fromkeys(table.labels, value))
    result = elementwise(_filled, table, value)
    return table.holding(result.cell) if isinstance(table, Series) else result


@method("combine_first", Series, Frame)
def _combine_first(table: Any, other: Any) -> Any:
    if isinstance(table, Frame) and table.labels != other.labels:
        raise Blocked("combine_first joins frames of different columns", "Use fillna.")
    return fillna(table, other)


def _limited(beyond: Any, cell: Cell, tested: Cell, limit: Cell) -> Cell:
    return casts.put(as_mask(operate(beyond, [tested, limit], by_pandas=True)), limit, cell)


@method("clip", *TABLES)
def _clip_table(table: Any, lower: Any = None, upper: Any = None, axis: Any = None) -> Any:
    if all(isinstance(end, int | float | np.number) for end in (lower, upper)) and lower > upper:
        lower, upper = upper, lower
    result, by_row = table, is_by_row(axis)
    for beyond, limit in ((np.less, lower), (np.greater, upper)):
        if limit is not None:
            # pandas compares a column of limits with the values as they were at first.
            tested = result if isinstance(limit, int | float | np.number | Scalar) else table
            limited = functools.partial(_limited, beyond)
            result = elementwise(limited, result, tested, limit, by_row=by_row)
    return table.holding(result.cell) if isinstance(table, Series) else result


@method("clip", Array, Scalar)
@function(np.clip)
def _clip(values: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **limits: Any) -> Any:
    low, high = limits.pop("min", a_min), limits.pop("max", a_max)
    if limits or (is_pandas(values) and out is not None):
        raise Blocked("np.clip cannot be followed with these arguments", "Pass the limits alone.")
    dtype = values.cell.dtype if isinstance(values, Series) else getattr(values, "dtype", None)
    if is_masked(dtype) and any(isinstance(end, float) and end % 1 for end in (low, high)):
        values = casts.astype(values, "Float64")  # NumPy tries again with floats if pandas raises
    if is_pandas(values):
        return _clip_table(values, low, high)
    if isinstance(values, Array) and values.dtype.kind in "iu":
        ends = np.iinfo(values.dtype)
        low = max(low, ends.min) if type(low) is int else low
        high = min(high, ends.max) if type(high) is int else high
    call = current().call
    values = values if low is None else call(np.maximum, values, low)
    values = values if high is None else call(np.minimum, values, high)
    return values if out is None else call(Method(out, "__become__"), values)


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
    if copy:
        return result
    if not isinstance(x, Array):
        raise Blocked("np.nan_to_num changes a frame in place", "Assign its result.")
    return current().call(Method(x, "__become__"), result)


@method("between", Series)
def _between(series: Series, left: Any, right: Any, inclusive: str = "both") -> Any:
    above = np.greater_equal if inclusive in ("both", "left") else np.greater
    below = np.less_equal if inclusive in ("both", "right") else np.less
    return universal(above, series, left) & universal(below, series, right)


@method("isin", *TABLES)
def _isin(table: Any, values: Any) -> Any:
    if traced_in(values):
        raise OtherRows("isin with a column")
    if isinstance(table, Frame) and isinstance(values, Mapping):
        return by_column(table, _isin, {label: values.get(label, ()) for label in table.labels})
    if isinstance(values, str):
        raise genuine(TypeError("only list-like objects are allowed to be passed to isin()"))
    keys = list(values)

    def among(cell: Cell) -> Cell:
        own = times.keys_for_isin(cell.expr, keys) if cell.expr.op == "time" else keys
        found = objects.is_among(cell.expr, own, blanks_alike=False)
        if not is_masked(cell.dtype):
            return Cell(found, BOOL)
        found = found.replace(cell.expr.is_nan(), any(key is pd.NA for key in keys))
        return Cell(found.cast(FLOAT), pd.BooleanDtype())

    return elementwise(among, table)


@function(np.isin)
def _isin_array(element: Any, test_elements: Any, invert: bool = False) -> Any:
    if traced_in(test_elements):
        raise OtherRows("isin with a column")
    # NumPy takes a set for one object, which no value equals.
    given = [] if isinstance(test_elements, set) else np.ravel(test_elements).tolist()
    keys = [key for key in given if key == key]
    found = _isin(plain(element), keys)
    return ~found if invert else found


@function(np.isclose)
def _isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    a, b, call = plain(a), plain(b), current().call
    found = ((abs(a - b) <= atol + rtol * abs(b)) & call(np.isfinite, b)) | (a == b)
    return found | (call(np.isnan, a) & call(np.isnan, b)) if equal_nan else found
