"""Sums, extremes, orders and products along a row. Along the rows they are refused."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following import rules
from mlflow_export.tracing.following.rules import Method, attribute, function, method
from mlflow_export.tracing.following.state import current, fail
from mlflow_export.tracing.following.values import (
    Array,
    BatchValue,
    Cell,
    Count,
    Frame,
    Row,
    Series,
    Unknown,
    blocked,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import batch, objects, time_operators
from mlflow_export.tracing.library.broadcasting import (
    array_of,
    as_array,
    closed,
    is_by_row,
    is_masked,
)
from mlflow_export.tracing.library.operators import truth
from mlflow_export.tracing.symbols import along
from mlflow_export.tracing.symbols.expressions import BOOL, OBJECT, Expr, all_of, any_of

_NAMES = ("sum", "prod", "mean", "min", "max", "median", "std", "var", "argmax", "argmin")
_ALONG_A_ROW = "Pass axis=1 for a row's own values; store a column's in fit()."


@dataclass(eq=False, repr=False)
class ByColumn(BatchValue):
    """What `any`, `all` or `sum` gives for each column of flags, which may only be tested."""

    values: Any = None


def _over_rows(name: str, exprs: Sequence[Expr], mask: Expr) -> Any:
    if name in ("any", "all"):
        return batch.somewhere(
            mask & any_of(truth(e) ^ (name == "all") for e in exprs), name == "all"
        )
    if name == "sum" and all(expr.dtype == BOOL for expr in exprs):
        return batch.count_of(mask & any_of(exprs))
    raise OtherRows(f"The {name} of a column", _ALONG_A_ROW)


def _by_column(name: str, columns: dict[Any, Expr], mask: Expr) -> ByColumn:
    values = {label: _over_rows(name, [expr], mask) for label, expr in columns.items()}
    return ByColumn(blocked(OtherRows(f"The {name} of a column", _ALONG_A_ROW)), values=values)


@method("any", ByColumn)
def _any_column(own: ByColumn, axis: Any = None) -> Any:
    found = _sum_of_columns(own)
    return batch.somewhere(found.holds) if isinstance(found, Count) else found


@method("sum", ByColumn)
def _sum_of_columns(own: ByColumn, axis: Any = None) -> Any:
    values = list(own.values.values())
    if any(getattr(value, "negated", False) for value in values):
        return Unknown(own.blockers)
    return batch.count_of(any_of(value.holds for value in values))


@method("all", ByColumn)
def _all_columns(own: ByColumn, axis: Any = None) -> Any:
    values = list(own.values.values())
    if not all(getattr(value, "negated", False) for value in values):
        return Unknown(own.blockers)
    return batch.somewhere(any_of(value.holds for value in values), negated=True)


method("__getitem__", ByColumn)(lambda own, label: own.values[label])
method("items", ByColumn)(lambda own: list(own.values.items()))
attribute("values", ByColumn)(lambda own: own)


def _reduced(name: str, exprs: Sequence[Expr], skips: bool, ddof: int = 0) -> Expr:
    if name in ("any", "all"):
        flags = [
            truth(e) & ~objects.missing(e) if skips and name == "any" else truth(e) for e in exprs
        ]
        return (any_of if name == "any" else all_of)(flags)
    if name in ("min", "max") and all(expr.op == "time" for expr in exprs):
        return time_operators.extreme(exprs, name == "max", skips)
    exprs = [objects.numeric(expr) for expr in exprs]
    dtype = np.result_type(*(expr.dtype for expr in exprs))
    return along.REDUCTIONS[name]([expr.cast(dtype) for expr in exprs], skips, ddof)


def of_array(
    name: str,
    skips: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    ddof: int = 0,
) -> Any:
    if isinstance(a, BatchValue):
        return current().call(Method(a, name))
    if (
        isinstance(a, Series | Frame | Row)
        and not skips
        and not name.startswith("arg")
        and name != "median"
    ):
        return _of_table(name, a, axis, ddof=ddof)
    array = as_array(a if dtype is None else current().call(np.asarray, a, dtype))
    rank = array.exprs.ndim
    axes = (
        tuple(range(rank)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, rank)
    )
    if array.axis in axes:
        if len(axes) == rank:
            return _over_rows(name, list(array.exprs.flat), array.rows.mask)
        return _by_column(name, dict(enumerate(array.exprs.flat)), array.rows.mask)
    return _along(array, axes, lambda exprs: [_reduced(name, exprs, skips, ddof)], keepdims)


def _along(array: Array, axes: Sequence[int], make: Callable[..., Any], keeps: bool) -> Any:
    """`make` gives the new values of each line along `axes`."""
    ends = range(-len(axes), 0)
    lines = np.moveaxis(array.exprs, axes, ends)
    outer = lines.shape[: lines.ndim - len(axes)]
    exprs = [expr for index in np.ndindex(outer) for expr in make(list(lines[index].flat))]
    result = array_of(
        (Cell(e, e.dtype) for e in exprs),
        (*outer, -1, *[1] * (len(axes) - 1)),
        array.axis,
        array.rows,
    )
    result.exprs = np.moveaxis(result.exprs, ends, axes)
    if keeps:
        return result
    axis = None if array.axis is None else array.axis - sum(own < array.axis for own in axes)
    result = replace(result, exprs=result.exprs.squeeze(tuple(axes)), axis=axis)
    return result if result.exprs.ndim else scalar(result.flat_cells()[0])


def _of_table(
    name: str,
    table: Any,
    axis: Any = 0,
    skipna: bool = True,
    ddof: int = 1,
    numeric_only: bool = False,
) -> Any:
    if isinstance(table, Series):
        expr = table.cell.expr
        if name in ("any", "all") and (is_masked(table.cell.dtype) or expr.dtype.kind in "fO"):
            expr = truth(expr).replace(objects.missing(expr), name == "all")
        if name in ("min", "max") and expr.dtype.kind in "iuf":
            return Extreme(blocked(OtherRows(f"The {name} of a column")), table.rows, table, name)
        return _over_rows(name, [expr], table.rows.mask)
    frame = closed(table.frame if isinstance(table, Row) else table)
    if numeric_only:
        frame = frame.with_pairs(p for p in frame.pairs() if p[1].expr.dtype.kind in "biuf")
    exprs = [cell.expr for cell in frame.cells]
    if isinstance(table, Frame) and axis is None:
        return _over_rows(name, exprs, frame.rows.mask)
    if isinstance(table, Frame) and is_by_row(axis):
        return _by_column(name, dict(zip(frame.labels, exprs, strict=True)), frame.rows.mask)
    if name == "count":
        result = _reduced("sum", [~objects.missing(expr) for expr in exprs], False)
    elif name.startswith("idx"):
        fail(all_of(map(objects.missing, exprs)), ValueError("Encountered all NA values"))
        place = _reduced(name.replace("idx", "arg"), exprs, True)
        result = objects.natural(place.look_up(frame.labels, OBJECT))
    else:
        result = _reduced(name, exprs, skipna, ddof)
    cell = objects.inferred(result)
    return scalar(cell) if isinstance(table, Row) else Series(cell, None, frame.rows)


@dataclass(eq=False, repr=False)
class Extreme(BatchValue):
    """A column's least or greatest value, which is beyond a limit if any of its values is."""

    series: Any = None
    name: str = "min"

    def compared(self, real: Any, limit: Any) -> Any:
        beyond = (operator.lt, operator.le) if self.name == "min" else (operator.gt, operator.ge)
        return _of_table("any", real(self.series, limit)) if real in beyond else NotImplemented


for _name in (*_NAMES, "any", "all"):
    function(getattr(np, _name))(functools.partial(of_array, _name, False))
    method(_name, Array)(functools.partial(of_array, _name, False))
    if hasattr(np, f"nan{_name}"):
        function(getattr(np, f"nan{_name}"))(functools.partial(of_array, _name, True))
for _name in (*_NAMES, "any", "all", "count", "idxmax", "idxmin"):
    method(_name, Series, Frame, Row)(functools.partial(_of_table, _name))
function(np.amax)(functools.partial(of_array, "max", False))
function(np.amin)(functools.partial(of_array, "min", False))
function(np.ptp)(
    lambda a, **own: of_array("max", False, a, **own) - of_array("min", False, a, **own)
)
function(np.count_nonzero)(lambda a, **own: of_array("sum", False, as_array(a) != 0, **own))


@method("nunique", Series, Frame)
def _nunique(table: Any, axis: Any = 0) -> Any:
    raise OtherRows("nunique")


def _linewise(name: str, make: Callable[..., Any], a: Any, axis: Any = -1, kind: Any = None) -> Any:
    array = as_array(a)
    own = 0 if axis is None and array.exprs.ndim == 1 else axis
    if own is None or own % array.exprs.ndim == array.axis:
        raise OtherRows(f"{name} along the rows", "Compute it before the model, and pass it.")
    result = _along(
        array, [own % array.exprs.ndim], lambda line: make([objects.numeric(e) for e in line]), True
    )
    return a.holding(result.flat_cells()) if isinstance(a, Frame) and name == "cumsum" else result


for _name, _make, _axis in (
    ("sort", along.ordered, -1),
    ("argsort", along.order, -1),
    ("cumsum", along.running, None),
):
    function(getattr(np, _name))(
        lambda a, axis=_axis, kind=None, _n=_name, _m=_make: _linewise(_n, _m, a, axis)
    )
    if _name != "sort":
        method(_name, Array, Series, Frame)(rules.FUNCTIONS[getattr(np, _name)])


@function(np.diff)
def _diff(a: Any, axis: int = -1) -> Any:
    return _linewise("diff", lambda line: list(map(operator.sub, line[1:], line)), a, axis)


@function(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    array = as_array(a)
    if weights is None:
        return of_array("mean", False, array, axis)
    weights = as_array(weights) if traced_in(weights) else np.asarray(weights, float)
    shape = [-1 if n == (axis or 0) % array.exprs.ndim else 1 for n in range(array.exprs.ndim)]
    call = current().call
    return of_array("sum", False, array * call(np.reshape, weights, shape), axis) / call(
        np.sum, weights
    )


@function(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array = abs(as_array(x))
    if ord not in (None, 1, 2, np.inf) or (axis is None and array.exprs.ndim > 1):
        raise Blocked("This norm cannot be followed", "Take the norm 1, 2 or inf along an axis.")
    if ord in (1, np.inf):
        return of_array("sum" if ord == 1 else "max", False, array, axis, keepdims=keepdims)
    return current().call(np.sqrt, of_array("sum", False, array * array, axis, keepdims=keepdims))


@function(scipy.special.softmax)
def _softmax(x: Any, axis: Any = None) -> Any:
    array = as_array(x)
    powers = current().call(np.exp, array - of_array("max", False, array, axis, keepdims=True))
    return powers / of_array("sum", False, powers, axis, keepdims=True)


@function(np.dot, np.matmul, operator.matmul)
@method("dot", Array, Frame, Row, np.ndarray, pd.Series)
def _product(left: Any, right: Any) -> Any:
    if traced_in(left) and traced_in(right):
        a, b = as_array(left), as_array(right)
        if (a.exprs.ndim, b.exprs.ndim, a.axis, b.axis) != (1, 1, None, None):
            raise OtherRows("The product of the data with itself", "Multiply, and sum with axis=1.")
        return of_array("sum", False, a * b)
    if traced_in(right):
        flip = functools.partial(current().call, np.transpose)
        return flip(_product(flip(right), np.transpose(left)))
    array, is_labelled = as_array(left), isinstance(right, pd.Series | pd.DataFrame)
    weights = np.asarray(
        right.loc[list(left.labels)] if is_labelled and isinstance(left, Frame) else right
    )
    if array.axis == array.exprs.ndim - 1 or weights.ndim not in (1, 2):
        raise OtherRows("A product over the rows")
    multiply = lambda line: along.product([objects.numeric(e) for e in line], weights)  # noqa: E731
    result = _along(array, [array.exprs.ndim - 1], multiply, keeps=weights.ndim == 2)
    if not isinstance(left, Frame):
        return result
    index = current().call(getattr, left, "index")
    if weights.ndim == 1:
        return current().call(pd.Series, result, index)
    return current().call(pd.DataFrame, result, index, right.columns if is_labelled else None)
