"""Making frames and columns, and reading their attributes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following import calls
from mlflow_export.tracing.following.batch_values import Index, Position, row_count, row_index
from mlflow_export.tracing.following.rules import attribute, function, method
from mlflow_export.tracing.following.state import current, genuine
from mlflow_export.tracing.following.values import (
    NO_ROWS,
    Array,
    Cell,
    Frame,
    Row,
    RowList,
    Rows,
    Scalar,
    Series,
    Unknown,
    blockers_in,
    cell_of,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import casts, objects, records, times
from mlflow_export.tracing.library.applying import python_value, table_from
from mlflow_export.tracing.library.assigning import set_column
from mlflow_export.tracing.library.batch import count_of
from mlflow_export.tracing.library.broadcasting import as_array, closed, column_of
from mlflow_export.tracing.library.one_row import as_batch
from mlflow_export.tracing.symbols.expressions import OBJECT, const


def rows_labelled(index: Any) -> Rows:
    if isinstance(index, RowList) and isinstance(index.item, Position):  # range(len(X))
        return Rows(index.rows.mask, renumbered=True)
    if isinstance(index, Series | Array):
        cell = column_of(index)
        return Rows(index.rows.mask, key=(getattr(index, "label", None), cell.expr, cell.dtype))
    if not isinstance(index, Index):
        raise Blocked("The rows are given other labels", "Pass index=X.index, or no index.")
    return index.rows


def _rows_for(data: Any, index: Any) -> Rows:
    if index is not None:
        return rows_labelled(index)
    tables = [own for own in traced_in(data) if isinstance(getattr(own, "rows", None), Rows)]
    if labelled := [own.rows for own in tables if isinstance(own, Series | Frame)]:
        return labelled[0]
    return Rows(tables[0].rows.mask, renumbered=True) if tables else NO_ROWS  # type: ignore[attr-defined]


@function(pd.DataFrame, pd.DataFrame.from_records, pd.DataFrame.from_dict, always=True)
def new_frame(
    data: Any = None, index: Any = None, columns: Any = None, dtype: Any = None, **settings: Any
) -> Any:
    is_empty = data is None or (isinstance(data, dict) and not data)
    if not traced_in([data, index]) and not (is_empty and index is None and columns is None):
        return NotImplemented
    if set(settings) - {"copy"} or traced_in(columns):
        raise Blocked("This way to make a frame cannot be followed")
    if (single := as_batch(data, index)) is not None:
        data, index = single, None
    if type(data) is Unknown and columns is None:
        return data
    rows, names = _rows_for(data, index), None if columns is None else list(columns)
    if isinstance(data, Series | Frame):
        frame = _of_table(data, rows, names)
    elif isinstance(data, RowList):
        frame = _of_list(data, rows, names)
    elif isinstance(data, Array | list | tuple) and traced_in(data):
        frame = _of_array(as_array(data), rows, names)
    else:
        if not isinstance(data, Mapping):
            data = dict.fromkeys(names or (), np.nan if data is None else data)
        frame, absent = Frame((), (), rows), Series(Cell(const(np.nan), OBJECT), None, rows)
        for label in data if names is None else names:
            set_column(frame, label, data.get(label, absent))
    return frame if dtype is None else casts.astype(frame, dtype)


def _of_table(table: Series | Frame, rows: Rows, names: list[Any] | None) -> Frame:
    """pandas looks the rows and the columns up by their labels."""
    if isinstance(table, Series):
        if names is not None and table.label not in (None, *names):
            raise Blocked("A named column is made a frame of another name", "Use to_frame(name).")
        table = to_frame(table, names[0] if names and table.label is None else None)
    if rows != table.rows:
        table = current().call(calls.Method(table, "reindex"), index=row_index(rows))
    if names is None or tuple(names) == table.labels:
        return table.clone()
    return current().call(calls.Method(table, "reindex"), columns=names)


def _of_list(items: RowList, rows: Rows, names: list[Any] | None) -> Frame:
    if names is None or not isinstance(items.item, tuple):
        items = replace(items, item=records.by_field(items.item))
    rows, item = rows.shared_with(items.rows), items.item
    if isinstance(item, Array):
        item = current().call(list, item)
    frame = table_from(
        item if isinstance(item, list | tuple | dict | Row) else [item], None, rows, True
    )
    if isinstance(item, dict | Row):
        return _of_table(frame, rows, names)
    return _named(frame.cells, rows, names or getattr(item, "_fields", None))


def _of_array(array: Array, rows: Rows, names: list[Any] | None) -> Frame:
    if array.axis != 0 or array.exprs.ndim > 2 or array.is_sparse:
        raise Blocked("A frame is made whose rows are not the batch's", "Keep the rows first.")
    vectors = [replace(array, exprs=own) for own in array.exprs.reshape(1, -1).T]
    return _named(tuple(map(column_of, vectors)), rows.shared_with(array.rows), names)


def _named(cells: tuple[Cell, ...], rows: Rows, names: Sequence[Any] | None) -> Frame:
    if names is not None and len(names) != len(cells):
        raise genuine(ValueError("The data has another number of columns than there are names"))
    return Frame(tuple(names or range(len(cells))), cells, rows)


@function(pd.Series)
def _new_series(
    data: Any = None, index: Any = None, dtype: Any = None, name: Any = None, copy: bool = False
) -> Any:
    if isinstance(data, Array) and data.axis is None:
        data = current().call(list, data)
    if isinstance(data, dict | list | tuple) and not traced_in(index):
        return _new_row(data, index, dtype)
    if type(data) is Unknown and index is None:
        return data
    frame = Frame((), (), _rows_for(data, index))
    set_column(frame, 0, np.nan if data is None else data)
    label = getattr(data, "label", None) if name is None else name
    series = Series(frame.cells[0], label, frame.rows)
    return series if dtype is None else casts.astype(series, dtype)


def _new_row(data: Any, index: Any, dtype: Any) -> Row:
    if isinstance(data, dict):
        index = list(data if index is None else index)
        data = [data.get(label, np.nan) for label in index]
    names = None if index is None else list(index)
    row = Row(_named(tuple(map(cell_of, data)), Rows(), names))
    if all(cell.expr.dtype.kind in "iuf" for cell in row.frame.cells):
        row = Row(row.frame.holding(as_array(row).flat_cells()))
    return row if dtype is None else casts.astype(row, dtype)


@method("to_frame", Series)
def to_frame(series: Series, name: Any = None) -> Frame:
    label = next(own for own in (name, series.label, 0) if own is not None)
    return Frame((label,), (series.cell,), series.rows)


@method("copy", Series, Frame, Row)
def _copy(table: Any, deep: bool = True) -> Any:
    return replace(table, owner=None) if isinstance(table, Series) else table.clone()


@attribute("columns", Frame)
@method("keys __iter__", Frame)
def _columns(frame: Frame) -> Any:
    if frame.dummies and not frame.is_padded:
        # The code is taken to look for the dummies that this batch lacks, and to add them.
        current().promised[Frame] = frame.dummies[0].blocker
    return pd.Index(frame.labels)


method("__iter__", Frame)(lambda frame: list(_columns(frame)))
attribute("dtypes", Frame)(lambda f: pd.Series([c.dtype for c in f.cells], list(f.labels), object))
attribute("dtype dtypes", Series)(lambda series: series.cell.dtype)
attribute("name", Series)(lambda series: series.label)
attribute("index", Series, Frame)(lambda table: row_index(table.rows))
attribute("index", Row)(lambda row: pd.Index(row.frame.labels))
attribute("ndim", Series, Row)(lambda _: 1)
attribute("ndim", Frame)(lambda _: 2)
attribute("shape", Series, Index)(lambda series: (row_count(series.rows),))
attribute("size", Frame)(lambda frame: count_of(frame.rows.mask) if closed(frame).labels else 0)
attribute("size", Series)(lambda series: row_count(series.rows))
attribute("values array", Series, Frame, Row)(as_array)
attribute("values", Series)(lambda own: as_array(own.holding(times.for_numpy(own.cell))))
method("__len__", Series, Frame)(lambda table: row_count(table.rows))
method("__len__", Row)(lambda row: len(row.frame.labels))
method("keys", Row)(lambda row: pd.Index(row.frame.labels))
method("to_dict", Row)(lambda row: {label: python_value(c) for label, c in row.frame.pairs()})
method("items", Row)(lambda row: [(label, scalar(cell)) for label, cell in row.frame.pairs()])
method("__iter__ tolist to_list", Row)(lambda row: [scalar(cell) for cell in row.frame.cells])
method("items", Frame)(lambda f: [(n, Series(cell, n, f.rows)) for n, cell in closed(f).pairs()])


@attribute("shape", Frame)
def _shape(frame: Frame) -> Any:
    width = Unknown(closed(frame).cells[-1].expr.blockers) if frame.dummies else len(frame.labels)
    return (row_count(frame.rows), width)


@method("to_numpy", Series, Frame, Row)
def _to_numpy(table: Any, dtype: Any = None, na_value: Any = np.nan) -> Any:
    if not objects.is_absent(na_value):
        table = current().call(calls.Method(table, "fillna"), na_value)
    return as_array(table) if dtype is None else casts.array_as(as_array(table), dtype)


def _of_type(test: Any, value: Any) -> Any:
    if isinstance(value, Array):
        return test(value.dtype)
    if type(value) is Unknown or blockers_in(value):
        return Unknown(blockers_in(value))
    return test(pd.Series([], dtype=value.cell.dtype))


for _name, _test in vars(pd.api.types).items():
    if _name.startswith("is_") and _name.endswith("_dtype"):
        function(_test)(functools.partial(_of_type, _test))
function(pd.api.types.is_list_like)(lambda value: not isinstance(value, Scalar))
function(pd.api.types.is_scalar, np.isscalar)(lambda value: isinstance(value, Scalar))
