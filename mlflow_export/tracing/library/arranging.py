"""Adding, dropping, naming and ordering a frame's columns."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.rules import function, method
from mlflow_export.tracing.following.state import assume_index, assuming, current, genuine, really
from mlflow_export.tracing.following.values import (
    NO_ROWS,
    Cell,
    Frame,
    Series,
    Unknown,
    cell_of,
    traced_in,
)
from mlflow_export.tracing.library import batch, casts, labels, objects
from mlflow_export.tracing.library.assigning import set_column
from mlflow_export.tracing.library.broadcasting import as_array, closed, is_by_row, is_masked
from mlflow_export.tracing.library.cleaning import fillna
from mlflow_export.tracing.library.frames import to_frame
from mlflow_export.tracing.library.tables import dummy_named
from mlflow_export.tracing.symbols.expressions import OBJECT

_KEEP_ROWS = "Keep every row, and choose among results with a mask."


@function(pd.concat)
def _concat(
    objs: Any, axis: Any = 0, ignore_index: bool = False, keys: Any = None, **settings: Any
) -> Any:
    if isinstance(objs, Mapping):
        keys = list(objs) if keys is None else keys
        objs = [objs[key] for key in keys]
    tables = [own for own in objs if own is not None]
    if not all(isinstance(own, Series | Frame) for own in tables):
        raise OtherRows("Concatenating the data with a stored table", "Use merge, or reindex.")
    if set(settings) - {"copy", "sort", "join"} or (
        keys is not None and any(not isinstance(own, Series) for own in objs)
    ):
        raise Blocked("pd.concat cannot be followed with these arguments")
    tables = [own for own in tables if own.rows is not NO_ROWS] or tables
    if is_by_row(axis):
        is_plain = not (ignore_index or keys is not None or settings.get("sort"))
        return labels.stacked(tables, is_plain)
    frames = list(_as_frames(tables, keys))
    rows = functools.reduce(lambda a, b: a.shared_with(b, by_label=True), (f.rows for f in frames))
    if settings.get("sort") and rows.key is not None:
        raise OtherRows("Sorting the rows", _KEEP_ROWS)
    if settings.get("sort"):
        assume_index("rising")
    dummies = tuple(own for frame in frames for own in frame.dummies)
    joined = Frame((), (), rows, dummies).with_pairs(pair for own in frames for pair in own.pairs())
    if not ignore_index:
        return joined
    return replace(closed(joined), labels=tuple(range(len(closed(joined).labels))))


def _as_frames(tables: Sequence[Any], keys: Any) -> Iterable[Frame]:
    if keys is not None:
        return [to_frame(own, key) for own, key in zip(tables, keys, strict=True)]
    numbers = iter(range(len(tables)))
    return [
        to_frame(own, next(numbers) if own.label is None else None)
        if isinstance(own, Series)
        else own
        for own in tables
    ]


@method("__setattr__", Series, Frame)
def _set_attribute(table: Any, name: str, value: Any) -> None:
    memory().require_own(table)
    if name == "index" or (name == "columns" and isinstance(table, Frame)):
        table.become(_set_axis(table, value, axis=name))
    elif name == "name" and isinstance(table, Series):
        table.label = value
    elif name in getattr(table, "labels", ()) and not hasattr(pd.DataFrame, name):
        set_column(table, name, value)
    else:
        raise Blocked(f"The attribute {name} is set on a table", f"Write X['{name}'] = ...")


@method("set_axis", Series, Frame)
def _set_axis(table: Any, names: Any, axis: Any = 0) -> Any:
    if is_by_row(axis):
        return labels.relabelled(table, names)
    if traced_in(names):
        raise Blocked("A column's name depends on the data")
    frame = closed(table)
    return frame.with_pairs(really(list, zip(names, frame.cells, strict=True)))


@method("assign", Frame)
def _assign(frame: Frame, /, **columns: Any) -> Frame:
    frame = frame.clone()
    for label, value in columns.items():
        is_function = callable(value) and not isinstance(value, Unknown)
        set_column(frame, label, current().call(value, frame) if is_function else value)
    return frame


@method("insert", Frame)
def _insert(frame: Frame, loc: int, column: Any, value: Any) -> None:
    if column in frame.labels or not 0 <= loc <= len(frame.labels):
        raise genuine(ValueError(f"cannot insert {column} at {loc}"))
    set_column(frame, column, value)
    *pairs, new = frame.pairs()
    frame.become(frame.with_pairs([*pairs[:loc], new, *pairs[loc:]]))


def _rearranged(name: str, frame: Frame, /, *args: Any, **kwargs: Any) -> Any:
    """pandas' own method, on one row that holds each column's place."""
    axis = kwargs.get("axis", int("columns" in kwargs or name not in ("drop", "rename")))
    if is_by_row(axis) or kwargs.get("index") is not None:
        raise OtherRows(f"{name} of rows", _KEEP_ROWS)
    if traced_in([args, kwargs]):
        raise OtherRows(f"Which columns {name} takes", "Choose them in fit(), and store them.")
    if frame.dummies and (name != "drop" or _drops_dummies(frame, *args, **kwargs)):
        return Unknown(frozenset(own.blocker for own in frame.dummies))
    sample = pd.DataFrame([range(len(frame.labels))], columns=list(frame.labels))
    result = current().call(getattr(sample, name), *args, **kwargs)
    if isinstance(result, Unknown):
        raise Blocked(f"{name} cannot be followed")
    cells = (frame.cells[place] for place in result.iloc[0])
    return frame.with_pairs(zip(result.columns, cells, strict=True))


def _drops_dummies(frame: Frame, labels: Any = None, columns: Any = None, **settings: Any) -> bool:
    given = labels if columns is None else columns
    names = given if pd.api.types.is_list_like(given) else [given]
    return any(name not in frame.labels and dummy_named(frame, name) for name in names)


for _name in ("drop", "rename", "filter", "add_prefix", "add_suffix"):
    method(_name, Frame)(functools.partial(_rearranged, _name))


@method("sort_index", Frame)
def _sort_index(frame: Frame, axis: Any = 0, ascending: bool = True) -> Any:
    if is_by_row(axis):
        return batch.mixing("sort_index", frame)
    return _rearranged("sort_index", frame, axis=1, ascending=ascending)


@method("rename", Series)
def _rename(series: Series, index: Any) -> Series:
    if callable(index) or isinstance(index, Mapping | pd.Series) or traced_in(index):
        raise Blocked("The rows are given other labels")
    return replace(series, label=index, owner=None)


@method("select_dtypes", Frame)
def _select_dtypes(frame: Frame, include: Any = None, exclude: Any = None) -> Frame:
    pairs = (frame := closed(frame)).pairs()
    empty = pd.DataFrame({n: pd.Series([], dtype=c.dtype) for n, c in enumerate(frame.cells)})
    places = really(empty.select_dtypes, include, exclude).columns
    lost = [n for n, cell in enumerate(frame.cells) if cell.expr.op == "unknown"]  # of any type
    return frame.with_pairs(pairs[place] for place in sorted({*places, *lost}))


@method("reindex", Series, Frame)
def _reindex(
    table: Any,
    names: Any = None,
    index: Any = None,
    columns: Any = None,
    axis: Any = 0,
    fill_value: Any = np.nan,
) -> Any:
    if names is not None:
        index, columns = (names, columns) if is_by_row(axis) else (index, names)
    table = table.clone() if index is None else labels.at_index(table, index, fill_value)
    return table if columns is None else _with_columns(table, columns, fill_value)


def _with_columns(frame: Frame, names: Any, fill_value: Any) -> Frame:
    if traced_in(names):
        raise OtherRows("Which columns there are", "Choose them in fit(), and store them.")
    filling, known = casts.typed(cell_of(fill_value)), dict(frame.pairs())
    if len(known) < len(frame.labels):
        if tuple(names) == frame.labels:
            return frame.clone()
        raise genuine(ValueError("cannot reindex on an axis with duplicate labels"))
    is_zero = objects.kind_of(fill_value) in objects.NUMBERS and fill_value == 0
    lost = [cell for label, cell in frame.pairs() if label == "..." and cell.expr.blockers]

    def column(label: Any) -> Cell:
        if label in known:
            return known[label]
        if lost:  # it may be among the dummies that `closed` has given up
            return lost[0]
        if (dummy := dummy_named(frame, label)) is not None and not is_zero:
            raise OtherRows("Whether a dummy is 0 or missing", "Pass fill_value=0.")
        return filling if dummy is None else dummy

    return replace(frame.with_pairs((label, column(label)) for label in names), dummies=())


@method("align", Frame, pd.DataFrame)
def _align(
    left: Any, other: Any, join: str = "outer", axis: Any = None, fill_value: Any = None
) -> Any:
    if axis is None or is_by_row(axis):
        raise OtherRows("align of rows", "Pass axis=1.")
    filling, tables = np.nan if fill_value is None else fill_value, (left, other)
    deciding = {"left": tables[:1], "right": tables[1:]}.get(join, tables)
    if any(isinstance(own, Frame) and own.dummies for own in deciding):
        raise OtherRows("Which columns get_dummies makes", "Join on the stored frame's side.")
    first, last = (
        pd.Index(own.labels) if isinstance(own, Frame) else own.columns
        for own in (deciding[0], deciding[-1])
    )
    names = first if first.equals(last) else first.join(last, how=join)
    return tuple(
        _with_columns(own, names, filling)
        if isinstance(own, Frame)
        else own.reindex(columns=names, fill_value=filling)
        for own in tables
    )


@method("squeeze", Series, Frame)
def _squeeze(table: Any, axis: Any = None) -> Any:
    if is_by_row(axis):
        raise OtherRows("Whether squeeze leaves the rows", "Pass axis=1.")
    is_column = isinstance(table, Frame) and len(closed(table).labels) == 1
    return Series(table.cells[0], table.labels[0], table.rows) if is_column else table.clone()


@method("update", Series, Frame)
def _update(table: Any, other: Any) -> None:
    if not isinstance(other, Series | Frame):
        raise OtherRows("Matching rows to a stored table by their index", "Use map, or merge.")
    if isinstance(table, Series):
        assert isinstance(other, Series)
        table.cell = _updated(table, other)
        return
    given = dict((to_frame(other) if isinstance(other, Series) else closed(other)).pairs())
    for label, cell in table.pairs():
        if label in given:
            old = Series(cell, label, table.rows)
            set_column(
                table, label, old.holding(_updated(old, Series(given[label], 0, other.rows)))
            )


def _updated(old: Series, other: Series) -> Cell:
    aligned = Frame((), (), replace(old.rows))
    set_column(aligned, 0, other)
    new = aligned.cells[0]
    with assuming(old.rows.mask):
        return casts.put(~objects.missing(new.expr), new, old.cell, upcasts=False)


def _filled_along(name: str, frame: Frame, axis: Any = 0, **settings: Any) -> Any:
    if axis is None or is_by_row(axis):
        return batch.mixing(name, frame)
    if settings:
        raise Blocked(f"{name} cannot be followed with {', '.join(settings)}")
    cells = list((frame := closed(frame)).cells)
    if len({str(cell.dtype) for cell in cells}) > 1:
        cells = as_array(frame).flat_cells()
    step = 1 if name == "ffill" else -1
    filled: list[Series] = []
    for cell in cells[::step]:
        own = Series(cell, None, frame.rows)
        filled.append(fillna(own, filled[-1]) if filled else own)
    return frame.holding(own.cell for own in filled[::step])


for _name in ("ffill", "bfill"):
    method(_name, Frame)(functools.partial(_filled_along, _name))


@method("convert_dtypes", Series, Frame)
def _convert_dtypes(table: Any) -> Any:
    """pandas makes integers of floats in a batch in which all are whole; an export never does."""
    if isinstance(table, Series):
        return table.holding(_nullable(table.cell))
    return closed(table).holding(map(_nullable, closed(table).cells))


def _nullable(cell: Cell) -> Cell:
    if cell.expr.blockers or is_masked(cell.dtype) or isinstance(cell.dtype, pd.CategoricalDtype):
        return cell
    cell = objects.inferred(cell.expr) if cell.dtype == OBJECT else cell
    if cell.expr.dtype.kind in "biuf":
        return casts.cast(cell, pd.array(np.empty(0, cell.expr.dtype)).dtype, by_pandas=True)
    if objects.kinds(cell.expr) - objects.MISSING == {"text"}:
        return casts.cast(cell, pd.StringDtype(), by_pandas=True)
    if cell.expr.dtype == OBJECT:
        raise OtherRows("The type that convert_dtypes chooses", "Use astype.")
    return cell
