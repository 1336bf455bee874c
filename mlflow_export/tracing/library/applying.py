"""Functions that are applied to each value or row, and the ways to go through the rows."""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following import forms
from mlflow_export.tracing.following.batch_values import Index, row_count, row_position
from mlflow_export.tracing.following.loops import applied
from mlflow_export.tracing.following.rules import Method, method
from mlflow_export.tracing.following.state import current
from mlflow_export.tracing.following.values import (
    WHOLE,
    Array,
    Cell,
    Frame,
    Row,
    RowList,
    Rows,
    Series,
    Unknown,
    cell_of,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import casts, objects, records
from mlflow_export.tracing.library.broadcasting import as_array, closed, is_by_row, is_masked
from mlflow_export.tracing.symbols.expressions import FLOAT, INT, OBJECT


def python_value(cell: Cell) -> Any:
    """As `tolist` gives it."""
    if records.is_packed(cell.expr):
        return records.unpacked(cell.expr)
    return scalar(objects.by_python(casts.as_objects(cell) if is_masked(cell.dtype) else cell.expr))


def row_of(frame: Frame) -> Row:
    """pandas gives a row the one type that holds all its values."""
    frame = closed(frame)
    dtypes = [cell.dtype for cell in frame.cells]
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
        cells = as_array(frame).flat_cells()
    else:
        cells = [c if records.is_packed(c.expr) else cell_of(python_value(c)) for c in frame.cells]
    return Row(Frame(frame.labels, tuple(cells)))


def column_from(item: Any) -> Cell:
    return records.packed(item) if records.is_record(item) else objects.inferred(cell_of(item).expr)


def table_from(item: Any, label: Any, rows: Rows, expands: bool = False) -> Any:
    """What pandas makes of a function's results."""
    if isinstance(item, pd.Series):
        item = forms.assemble(*forms.split(item))
    if expands and isinstance(item, list | tuple | dict):
        pairs = item.items() if isinstance(item, dict) else enumerate(item)
        return Frame((), (), rows).with_pairs((key, column_from(own)) for key, own in pairs)
    if isinstance(item, Row):
        return replace(
            item.frame.holding(objects.inferred(c.expr) for c in item.frame.cells), rows=rows
        )
    return Series(column_from(item), label, rows)


@method("apply", Series)
def map_function(
    series: Series, func: Any, args: Any = (), na_action: Any = None, **kwargs: Any
) -> Any:
    call = current().call
    if isinstance(func, np.ufunc):
        return call(func, series)
    skips = na_action == "ignore" or isinstance(series.cell.dtype, pd.CategoricalDtype)

    def run(value: Any) -> Any:
        return value if skips and call(pd.isna, value) else call(func, value, *args, **kwargs)

    return on_values(series, func, run)


def on_values(series: Series, func: Any, run: Callable[[Any], Any]) -> Any:
    """The table of what `run`, which calls `func`, gives for each value."""
    cell = series.cell
    if is_masked(cell.dtype) and cell.dtype.kind != "b":  # it goes through an array of floats
        cell = Cell(cell.expr, FLOAT)

    def run_on_value() -> Any:
        value = python_value(cell)
        if cell.dtype is WHOLE and not current().call(pd.isna, value):
            value = scalar(Cell(cell.expr.replace(cell.expr.is_nan(), 0).cast(INT), int))
        return run(value)

    return table_from(applied(func, run_on_value, series.rows), series.label, series.rows)


@method("map applymap", Frame)
def _map_frame(frame: Frame, func: Any, na_action: Any = None) -> Frame:
    columns = (Series(cell, label, frame.rows) for label, cell in frame.pairs())
    return frame.holding(map_function(own, func, na_action=na_action).cell for own in columns)


@method("apply", Frame)
def _apply(
    frame: Frame, func: Any, axis: Any = 0, raw: bool = False, result_type: Any = None,
    args: Any = (), **kwargs: Any,
) -> Any:  # fmt: skip
    call, frame = current().call, closed(frame)
    if isinstance(func, np.ufunc):
        return call(func, frame)
    if isinstance(func, str):
        return call(Method(frame, func), axis=axis)
    if is_by_row(axis):
        columns = [
            call(func, Series(c, label, frame.rows), *args, **kwargs) for label, c in frame.pairs()
        ]
        if not traced_in(columns) and all(map(np.isscalar, columns)):  # such as a test of types
            return pd.Series(columns, list(frame.labels))
        if not all(isinstance(own, Series | Array | Unknown) for own in columns):
            raise OtherRows("A summary of each column")
        return call(
            pd.DataFrame,
            dict(zip(frame.labels, columns, strict=True)),
            index=call(getattr, frame, "index"),
        )
    if result_type not in (None, "expand"):
        raise Blocked(f"apply has result_type='{result_type}'")

    def run() -> Any:
        return call(func, as_array(row_of(frame)) if raw else row_of(frame), *args, **kwargs)

    return table_from(applied(func, run, frame.rows), None, frame.rows, result_type == "expand")


@method("agg aggregate", Frame)
def _aggregate(frame: Frame, func: Any, axis: Any = 0) -> Any:
    if not isinstance(func, list | tuple):
        return _apply(frame, func, axis)
    if is_by_row(axis):
        raise OtherRows("A summary of each column")
    columns = {getattr(own, "__name__", own): _apply(frame, own, axis) for own in func}
    if len(columns) < len(func):
        raise Blocked("Two functions of agg have one name", "Give each a name of its own.")
    joined = current().call(pd.DataFrame, columns)
    return joined.holding(as_array(joined).flat_cells())


@method("pipe", Series, Frame)
def _pipe(table: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
    return current().call(func, table.clone(), *args, **kwargs)


@method("transform", Series, Frame)
def _transform(table: Any, func: Any) -> Any:
    return current().call(Method(table, "apply"), func)


@method("tolist to_list __iter__", Series)
def _values(series: Series) -> RowList:
    return RowList(python_value(series.cell), series.rows)


@method("items", Series)
def _items(series: Series) -> RowList:
    return RowList((row_position(series.rows), python_value(series.cell)), series.rows)


@method("__iter__ tolist to_list", Index)
def _labels(index: Index) -> RowList:
    return RowList(row_position(index.rows), index.rows)


@method("iterrows", Frame)
def _iterrows(frame: Frame) -> RowList:
    return RowList((row_position(frame.rows), row_of(frame)), frame.rows)


@method("itertuples", Frame)
def _itertuples(frame: Frame, index: bool = True, name: str | None = "Pandas") -> RowList:
    frame = closed(frame)
    values = [*[row_position(frame.rows)] * index, *map(python_value, frame.cells)]
    fields = [*["Index"] * index, *map(str, frame.labels)]
    kind: Any = name and collections.namedtuple(name, fields, rename=True)
    return RowList(kind(*values) if kind else tuple(values), frame.rows)


@method("to_dict", Frame)
def _to_dict(frame: Frame, orient: str = "dict") -> Any:
    values = {label: python_value(cell) for label, cell in closed(frame).pairs()}
    if orient == "records":
        return RowList(values, frame.rows)
    if orient != "list":
        raise Blocked(f"to_dict has orient='{orient}'", "Use 'records' or 'list'.")
    return {label: RowList(value, frame.rows) for label, value in values.items()}


def row_item(array: Array) -> Any:
    """What one row of an array is."""
    if array.exprs.ndim == 1:
        return scalar(Cell(array.exprs[0], OBJECT if array.dtype.kind == "U" else array.dtype))
    exprs = array.exprs[0].copy()
    exprs.flags.writeable = False  # a change would have to reach the array
    return Array(exprs, array.dtype, None)


@method("__iter__", Array)
def _iterate(array: Array) -> Any:
    if array.axis == 0:
        return RowList(row_item(array), array.rows)
    return [current().call(Method(array, "__getitem__"), n) for n in range(len(array.exprs))]


@method("tolist", Array)
def _tolist(array: Array) -> Any:
    if not array.exprs.ndim:
        return python_value(array.flat_cells()[0])

    def listed(item: Any) -> Any:
        return _tolist(item) if isinstance(item, Array) else python_value(cell_of(item))

    items = _iterate(array)
    return RowList(listed(items.item), items.rows) if array.axis == 0 else list(map(listed, items))


@method("__len__", RowList, Index)
def _length(items: Any) -> Any:
    return row_count(items.rows)


@method("copy", RowList)
def _copy(items: RowList) -> RowList:
    return items.clone()
