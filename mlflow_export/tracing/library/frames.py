"""Making frames and columns, and arranging their columns."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following import calls
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.rules import attribute, function, method
from mlflow_export.tracing.following.state import current, genuine, really
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    Index,
    Row,
    RowList,
    Rows,
    Scalar,
    Series,
    Unknown,
    blockers_in,
    cell_of,
    row_count,
    row_index,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import casts, objects, times
from mlflow_export.tracing.library.applying import python_value, table_from
from mlflow_export.tracing.library.broadcasting import as_array, closed, column_of, is_by_row
from mlflow_export.tracing.library.indexing import set_column, warn_of_index
from mlflow_export.tracing.library.one_row import as_batch
from mlflow_export.tracing.library.tables import dummy_named
from mlflow_export.tracing.symbols.expressions import TRUE


def _without_rows(frame: Frame) -> pd.DataFrame:
    """A real frame of the same types, whose columns are numbered."""
    return pd.DataFrame({n: pd.Series([], dtype=c.dtype) for n, c in enumerate(frame.cells)})


def _rows_for(data: Any, index: Any) -> Rows:
    if index is None:
        own = [value for value in traced_in(data) if hasattr(value, "rows")]
        labelled = [value.rows for value in own if isinstance(value, Series | Frame)]
        return labelled[0] if labelled else Rows(own[0].rows.mask if own else TRUE, renumbered=True)
    if isinstance(index, RowList) and index.item.rows == index.rows:  # range(len(X))
        return Rows(index.rows.mask, renumbered=True)
    if not isinstance(index, Index):
        raise Blocked("The rows are given other labels", "Pass index=X.index, or no index.")
    return index.rows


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
    frame, names = Frame((), (), _rows_for(data, index)), None if columns is None else list(columns)
    if isinstance(data, RowList):
        is_flat = not isinstance(data.item, list | tuple | dict | Row | Array)
        item = [data.item] if is_flat else data.item
        item = current().call(list, item) if isinstance(item, Array) else item
        parts = table_from(item, None, frame.rows, expands=True)
        data = (
            parts
            if isinstance(data.item, dict | Row) or names is None
            else parts.with_pairs(zip(names, parts.cells, strict=True))
        )
    elif isinstance(data, Series):
        data = _to_frame(data)
    elif isinstance(data, Array) or (isinstance(data, list | tuple) and traced_in(data)):
        array = as_array(data)
        if array.axis != 0 or array.exprs.ndim > 2 or array.is_sparse:
            raise Blocked("A frame is made whose rows are not the batch's", "Keep the rows first.")
        vectors = [replace(array, exprs=own) for own in array.exprs.reshape(1, -1).T]
        if names is not None and len(names) != len(vectors):
            raise genuine(
                ValueError("The array has another number of columns than there are names")
            )
        cells = tuple(map(column_of, vectors))
        data = Frame(
            tuple(names or range(len(cells))), cells, Rows(array.rows.mask, frame.rows.renumbered)
        )
    if isinstance(data, Frame):
        frame.rows.shared_with(data.rows)
        frame = replace(data, rows=frame.rows)
        frame = (
            frame
            if names is None or tuple(names) == frame.labels
            else reindex(frame, columns=names)
        )
    else:
        given = (
            data
            if isinstance(data, Mapping)
            else dict.fromkeys(names or (), np.nan if data is None else data)
        )
        for label in given if names is None else names:
            set_column(frame, label, given.get(label, np.nan))
    return frame if dtype is None else casts.astype(frame, dtype)


@function(pd.Series)
def _new_series(
    data: Any = None, index: Any = None, dtype: Any = None, name: Any = None, copy: bool = False
) -> Any:
    if isinstance(data, Array) and data.axis is None:
        data = current().call(list, data)
    if isinstance(data, dict | list | tuple) and not traced_in(index):
        labels = data if isinstance(data, dict) else range(len(data)) if index is None else index
        values = data.values() if isinstance(data, dict) else data
        return Row(Frame(tuple(labels), tuple(map(cell_of, values))))
    if type(data) is Unknown and index is None:
        return data
    frame = Frame((), (), _rows_for(data, index))
    set_column(frame, 0, np.nan if data is None else data)
    series = Series(
        frame.cells[0], getattr(data, "label", None) if name is None else name, frame.rows
    )
    return series if dtype is None else casts.astype(series, dtype)


@method("to_frame", Series)
def _to_frame(series: Series, name: Any = None) -> Frame:
    label = next(own for own in (name, series.label, 0) if own is not None)
    return Frame((label,), (series.cell,), series.rows)


@function(pd.concat)
def _concat(
    objs: Any, axis: Any = 0, ignore_index: bool = False, keys: Any = None, **settings: Any
) -> Any:
    if isinstance(objs, Mapping):
        keys, objs = list(objs), list(objs.values())
    if is_by_row(axis):
        raise OtherRows("Concatenating rows", "Assign to the rows of one frame with .loc[mask].")
    if any(type(own) is Unknown for own in objs) or set(settings) - {"copy", "sort", "join"}:
        raise Blocked("pd.concat cannot be followed with these arguments")
    unnamed = iter(range(len(objs)))
    frames = [
        _to_frame(own, keys[n] if keys else next(unnamed) if own.label is None else None)
        if isinstance(own, Series) else own
        for n, own in enumerate(objs)
    ]  # fmt: skip
    frames = [own for own in frames if own.labels or own.dummies] or frames
    rows = functools.reduce(lambda a, b: a.shared_with(b, by_label=True), (f.rows for f in frames))
    if len({own.rows for own in frames}) > 1:
        warn_of_index()
    dummies = tuple(own for frame in frames for own in frame.dummies)
    joined = Frame((), (), rows, dummies).with_pairs(pair for own in frames for pair in own.pairs())
    return replace(joined, labels=tuple(range(len(joined.labels)))) if ignore_index else joined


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


@method("__setattr__", Series, Frame)
def _set_attribute(table: Any, name: str, value: Any) -> None:
    memory().require_own(table)
    if name == "index":
        table.rows = replace(_rows_for(None, value), mask=table.rows.shared_with(value.rows).mask)
    elif name == "name" and isinstance(table, Series):
        table.label = value
    elif name == "columns":
        table.become(_set_axis(table, value, axis=1))
    elif name in table.labels:
        set_column(table, name, value)
    else:
        raise Blocked(f"The attribute {name} is set on a frame")


@method("set_axis", Frame)
def _set_axis(frame: Frame, labels: Any, axis: Any = 0) -> Frame:
    frame = closed(frame)
    if is_by_row(axis):
        return replace(frame, rows=_rows_for(None, labels))
    return frame.with_pairs(really(list, zip(labels, frame.cells, strict=True)))


@method("reset_index", Series, Frame)
def _reset_index(table: Any, drop: bool = False) -> Any:
    if not drop:
        raise OtherRows("The index", "Pass drop=True.")
    return replace(table, rows=Rows(table.rows.mask, renumbered=True))


@method("assign", Frame)
def _assign(frame: Frame, **columns: Any) -> Frame:
    frame = frame.clone()
    for label, value in columns.items():
        is_function = callable(value) and not isinstance(value, Unknown)
        set_column(frame, label, current().call(value, frame) if is_function else value)
    return frame


@method("insert", Frame)
def _insert(frame: Frame, loc: int, column: Any, value: Any) -> None:
    if column in frame.labels:
        raise genuine(ValueError(f"cannot insert {column}, already exists"))
    set_column(frame, column, value)
    *pairs, new = frame.pairs()
    frame.become(frame.with_pairs([*pairs[:loc], new, *pairs[loc:]]))


def _rearranged(name: str, frame: Frame, /, *args: Any, **kwargs: Any) -> Frame:
    """pandas' own method, on one row that holds each column's place."""
    if traced_in([args, kwargs]):
        raise OtherRows(f"{name} of rows", "Keep every row, and choose among results with a mask.")
    sample = pd.DataFrame([range(len(frame.labels))], ["the row"], list(frame.labels))
    if frame.dummies and name != "drop":
        frame = closed(frame)
        sample[frame.labels[-1]] = len(frame.labels) - 1
    result = current().call(getattr(sample, name), *args, **kwargs)
    if isinstance(result, Unknown) or list(result.index) != ["the row"]:
        raise Blocked(f"{name} changes the rows", "Pass columns= or axis=1.")
    return frame.with_pairs(
        zip(result.columns, (frame.cells[n] for n in result.iloc[0]), strict=True)
    )


for _name in ("drop", "rename", "filter", "add_prefix", "add_suffix"):
    method(_name, Frame)(functools.partial(_rearranged, _name))


@method("sort_index", Frame)
def _sort_index(frame: Frame, axis: Any = 0, ascending: bool = True) -> Frame:
    if is_by_row(axis):
        raise OtherRows("sort_index", "Keep every row in its place.")
    return _rearranged("sort_index", frame, axis=1, ascending=ascending)


@method("rename", Series)
def _rename(series: Series, index: Any) -> Series:
    if callable(index) or isinstance(index, Mapping):
        raise Blocked("The rows are given other labels")
    return replace(series, label=index, owner=None)


@method("select_dtypes", Frame)
def _select_dtypes(frame: Frame, include: Any = None, exclude: Any = None) -> Frame:
    frame = closed(frame)
    places = really(_without_rows(frame).select_dtypes, include, exclude).columns
    lost = [n for n, cell in enumerate(frame.cells) if cell.expr.op == "unknown"]  # of any type
    return frame.with_pairs(frame.pairs()[place] for place in sorted({*places, *lost}))


@method("reindex", Frame)
def reindex(
    frame: Frame,
    labels: Any = None,
    columns: Any = None,
    axis: Any = None,
    fill_value: Any = np.nan,
) -> Frame:
    if columns is None and (axis is None or is_by_row(axis)):
        raise OtherRows("reindex of rows", "Pass columns=.")
    filling, known = casts.typed(cell_of(fill_value)), dict(frame.pairs())
    is_zero = objects.kind_of(fill_value) in objects.NUMBERS and fill_value == 0

    def column(label: Any) -> Cell:
        dummy = None if label in known else dummy_named(frame, label)
        if dummy is not None and not is_zero:
            raise OtherRows("Whether a dummy is 0 or missing", "Pass fill_value=0.")
        return known.get(label, filling) if dummy is None else dummy

    wanted = labels if columns is None else columns
    return replace(frame.with_pairs((label, column(label)) for label in wanted), dummies=())


@method("squeeze", Series, Frame)
def _squeeze(table: Any, axis: Any = None) -> Any:
    is_column = isinstance(table, Frame) and len(table.labels) == 1
    return Series(table.cells[0], table.labels[0], table.rows) if is_column else table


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
