"""Sums, means and extremes along a row. Along the rows they are refused."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.batch_values import BatchValue, Count
from mlflow_export.tracing.following.rules import Method, attribute, function, method
from mlflow_export.tracing.following.state import assuming, current, fail, really
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    Row,
    Series,
    Unknown,
    blocked,
    scalar,
)
from mlflow_export.tracing.library import batch, objects, time_operators
from mlflow_export.tracing.library.broadcasting import (
    array_of,
    as_array,
    closed,
    is_by_row,
    is_masked,
    is_pandas,
)
from mlflow_export.tracing.library.operators import truth
from mlflow_export.tracing.symbols import along
from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    FALSE,
    FLOAT,
    INT,
    OBJECT,
    TRUE,
    Expr,
    all_of,
    any_of,
    const,
)

_NAMES = ("sum", "prod", "mean", "min", "max", "median", "std", "var", "argmax", "argmin")
_REDUCING: dict[Any, tuple[str, bool]] = {
    **{np.add: ("sum", False), np.multiply: ("prod", False)},
    **{np.maximum: ("max", False), np.minimum: ("min", False)},
    **{np.fmax: ("max", True), np.fmin: ("min", True)},
    **dict.fromkeys((np.logical_or, np.bitwise_or), ("any", False)),
    **dict.fromkeys((np.logical_and, np.bitwise_and), ("all", False)),
}
_ALONG_A_ROW = "Pass axis=1 for a row's own values; store a column's in fit()."


@dataclass(eq=False, repr=False)
class ByColumn(BatchValue):
    """What `any`, `all` or `sum` gives for each column of flags, which may only be tested."""

    values: Any = None

    def compared(self, real: Any, limit: Any) -> Any:
        tests = {label: batch.operate(real, [own, limit]) for label, own in self.values.items()}
        if not all(isinstance(own, Count) for own in self.values.values()) or any(
            own is NotImplemented for own in tests.values()
        ):
            return NotImplemented
        known = {True: batch.somewhere(FALSE, negated=True), False: batch.somewhere(FALSE)}
        tests = {n: known[own] if isinstance(own, bool) else own for n, own in tests.items()}
        return replace(self, values=tests)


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
    result = along.REDUCTIONS[name]([expr.cast(dtype) for expr in exprs], skips, ddof)
    return result.cast(np.uint64) if name in ("sum", "prod") and dtype.kind == "u" else result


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
    if is_pandas(a) and not skips and name not in ("argmax", "argmin", "median"):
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

    def reduced(exprs: Sequence[Expr]) -> list[Expr]:
        if skips and name.startswith("arg"):
            with assuming(array.rows.mask):
                fail(all_of(map(objects.missing, exprs)), ValueError("All-NaN slice encountered"))
        return [_reduced(name, exprs, skips, ddof)]

    return along_axes(array, axes, reduced, keepdims)


def along_axes(array: Array, axes: Sequence[int], make: Callable[..., Any], keeps: bool) -> Any:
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
    min_count: int = 0,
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
    with assuming(frame.rows.mask):
        cell = _of_row(name, frame, skipna, ddof, min_count)
    return scalar(cell) if isinstance(table, Row) else Series(cell, None, frame.rows)


def _of_row(name: str, frame: Frame, skips: bool, ddof: int, least: int) -> Cell:
    exprs = [cell.expr for cell in frame.cells]
    gaps = [objects.missing(expr) for expr in exprs]
    if name == "count" or not exprs:
        if name not in ("count", "sum"):
            raise Blocked(f"The {name} of no columns")
        count = _reduced("sum", [const(0, INT), *(~gap for gap in gaps)], False)
        return Cell(count, INT) if name == "count" else Cell(count.cast(FLOAT), FLOAT)
    if name.startswith("idx"):
        fail((all_of if skips else any_of)(gaps), ValueError("Encountered NA values"))
        return objects.inferred(_reduced(name, exprs, True).look_up(frame.labels, OBJECT))
    result = _reduced(name, exprs, skips, ddof)
    if least and (lacks := _reduced("sum", [~gap for gap in gaps], False) < least) is not FALSE:
        result = result.cast(np.result_type(result.dtype, np.float32)).replace(lacks, np.nan)
    if name == "nunique" or not any(is_masked(cell.dtype) for cell in frame.cells):
        return objects.inferred(result)
    if name in ("any", "all") and not skips:  # NA decides only where no other value does
        is_open = any_of(gaps) & (_reduced(name, exprs, True) ^ (name == "any"))
        result = result.cast(FLOAT).replace(is_open, np.nan)
    empty = pd.DataFrame({n: pd.Series([1], dtype=c.dtype) for n, c in enumerate(frame.cells)})
    dtype = really(getattr(empty, name), axis=1).dtype
    return Cell(result.cast(FLOAT), dtype) if is_masked(dtype) else objects.inferred(result)


@dataclass(eq=False, repr=False)
class Extreme(BatchValue):
    """A column's least or greatest value, which is beyond a limit if any of its values is."""

    series: Any = None
    name: str = "min"

    def compared(self, real: Any, limit: Any) -> Any:
        beyond = (operator.lt, operator.le) if self.name == "min" else (operator.gt, operator.ge)
        if real in beyond:
            return _of_table("any", real(self.series, limit))
        is_order = real in (operator.lt, operator.le, operator.gt, operator.ge)
        if not is_order or self.rows.mask is not TRUE:
            return NotImplemented
        error = ValueError(f"The {self.name} of a batch without values is NaN")
        fail(self.series.cell.expr.is_nan(), error, is_limit=True)
        return _of_table("all", real(self.series, limit))


for _name in (*_NAMES, "any", "all"):
    function(getattr(np, _name))(functools.partial(of_array, _name, False))
    method(_name, Array)(functools.partial(of_array, _name, False))
    if hasattr(np, f"nan{_name}"):
        function(getattr(np, f"nan{_name}"))(functools.partial(of_array, _name, True))
for _name in (*_NAMES, "any", "all", "count", "idxmax", "idxmin", "nunique"):
    method(_name, Series, Frame, Row)(functools.partial(_of_table, _name))
function(np.amax)(functools.partial(of_array, "max", False))
function(np.amin)(functools.partial(of_array, "min", False))
function(np.ptp)(
    lambda a, **own: of_array("max", False, a, **own) - of_array("min", False, a, **own)
)
function(np.count_nonzero)(lambda a, **own: of_array("sum", False, as_array(a) != 0, **own))
method("product", Series, Frame, Row)(functools.partial(_of_table, "prod"))


@method("reduce", np.ufunc)
def _reduce(ufunc: Any, array: Any, axis: Any = 0, keepdims: bool = False) -> Any:
    if ufunc not in _REDUCING:
        return NotImplemented
    array, (name, skips) = as_array(array), _REDUCING[ufunc]
    if ufunc.__name__.startswith("bitwise") and array.dtype != BOOL:
        return NotImplemented
    return of_array(name, skips, array, axis, keepdims=keepdims)
