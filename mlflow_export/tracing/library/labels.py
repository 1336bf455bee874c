"""The labels of the rows: columns as an index, fitted tables read by it, and subsets put back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.batch_values import BatchValue, Index, row_index
from mlflow_export.tracing.following.forms import chosen
from mlflow_export.tracing.following.rules import attribute, method
from mlflow_export.tracing.following.state import assume_index, assuming, fail, genuine, really
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    Rows,
    Series,
    blocked,
    cell_of,
    traced_in,
)
from mlflow_export.tracing.library import casts, objects
from mlflow_export.tracing.library.broadcasting import as_array, closed, column_of
from mlflow_export.tracing.library.frames import rows_labelled, to_frame
from mlflow_export.tracing.library.tables import taken
from mlflow_export.tracing.symbols.expressions import FALSE, INT, TRUE, Expr

_BY_MASK = "Assign to the rows of one frame with .loc[mask]."
_LOC = type(pd.Series(dtype=float).loc)


def relabelled(table: Any, index: Any) -> Any:
    rows = rows_labelled(index).shared_with(table.rows)
    return (
        Series(table.cell, table.label, rows)
        if isinstance(table, Series)
        else replace(table, rows=rows)
    )


@method("set_index", Frame)
def _set_index(frame: Frame, keys: Any, drop: bool = True) -> Any:
    if isinstance(keys, list):
        if len(keys) != 1:
            raise Blocked("Several columns are made the index", "Drop them, or keep them columns.")
        keys = keys[0]
    if traced_in(keys):
        return relabelled(frame, keys)
    cell = really(dict(frame.pairs()).__getitem__, keys)
    kept = frame.with_pairs(pair for pair in frame.pairs() if not drop or pair[0] != keys)
    return relabelled(kept, Series(cell, keys, frame.rows))


@method("reset_index", Series, Frame)
def _reset_index(table: Any, drop: bool = False, name: Any = None) -> Any:
    rows = Rows(table.rows.mask, renumbered=True)
    if drop:
        return (
            Series(table.cell, table.label, rows)
            if isinstance(table, Series)
            else replace(table, rows=rows)
        )
    frame = to_frame(table, name) if isinstance(table, Series) else table
    index = _labels(table.rows)
    label = index.label
    if label is None:
        label = "level_0" if "index" in frame.labels else "index"
    if label in frame.labels:
        raise genuine(ValueError(f"cannot insert {label}, already exists"))
    return replace(frame.with_pairs([(label, index.cell), *frame.pairs()]), rows=rows)


def _labels(rows: Rows) -> Series:
    """They are unknown, unless a column has become the index."""
    if rows.key is None:
        return Series(cell_of(row_index(rows)), None, rows)
    name, expr, dtype = rows.key
    return Series(Cell(expr, dtype), name, rows)


method("to_series", Index)(lambda index: _labels(index.rows))
method("to_numpy", Index)(lambda index: as_array(_labels(index.rows)))
attribute("values", Index)(lambda index: as_array(_labels(index.rows)))


def _cells(table: Series | Frame) -> tuple[Cell, ...]:
    return (table.cell,) if isinstance(table, Series) else closed(table).cells


def _holding(table: Series | Frame, cells: Sequence[Cell], rows: Rows) -> Any:
    if isinstance(table, Series):
        return Series(cells[0], table.label, rows)
    return Frame(closed(table).labels, tuple(cells), rows)


def at_index(table: Series | Frame, index: Any, fill_value: Any) -> Any:
    """`reindex`, by the index of the batch or of a part of it."""
    if not isinstance(index, Index) or index.rows.key or table.rows.key:
        raise OtherRows("reindex of rows", "Pass columns=, or the batch's own index.")
    if table.rows.renumbered != index.rows.renumbered:
        index.rows.shared_with(table.rows, by_label=True)
    if table.rows.mask in (TRUE, index.rows.mask):
        return replace(table, rows=index.rows)
    if table.rows.renumbered:
        index.rows.shared_with(table.rows)
    cells = [casts.put(~table.rows.mask, cell_of(fill_value), cell) for cell in _cells(table)]
    return _holding(table, cells, index.rows)


@dataclass(eq=False, repr=False)
class Stacked(BatchValue):
    """Subsets of the rows, one after the other. Only putting them back in order is followed."""

    tables: tuple[Any, ...] = ()


def stacked(tables: Sequence[Any], keeps_labels: bool) -> Any:
    if len(tables) == 1 and keeps_labels:
        return tables[0].clone()
    error = OtherRows("Concatenating rows", _BY_MASK)
    is_subset = all(own.rows == Rows(own.rows.mask) != Rows() for own in tables)
    if not keeps_labels or not is_subset or len({type(own) for own in tables}) > 1:
        raise error
    return Stacked(blocked(error), tables=tuple(own.clone() for own in tables))


def _in_order(own: Stacked) -> Any:
    seen, twice = FALSE, FALSE
    for table in own.tables:
        seen, twice = seen | table.rows.mask, twice | (seen & table.rows.mask)
    error = ValueError("The row is in none, or in several, of the parts that are concatenated")
    fail(twice | ~seen, error, is_limit=True)
    first = own.tables[0]
    frames = [closed(to_frame(t, 0) if isinstance(t, Series) else t) for t in own.tables]
    if any(len(set(frame.labels)) < len(frame.labels) for frame in frames):
        raise Blocked("Rows with two columns of one name are concatenated", _BY_MASK)
    names = tuple(dict.fromkeys(label for frame in frames for label in frame.labels))
    cells = tuple(_merged(frames, label) for label in names)
    if isinstance(first, Frame):
        return Frame(names, cells)
    return Series(cells[0], first.label if len({t.label for t in own.tables}) == 1 else None)


def _merged(frames: Sequence[Frame], label: Any) -> Cell:
    parts = [(f.rows.mask, dict(f.pairs())[label]) for f in frames if label in f.labels]
    if len({(c.expr.dtype.kind == "b", isinstance(c.dtype, np.dtype)) for _, c in parts}) > 1:
        raise OtherRows(f"The type of '{label}'", "Give it one type in every part.")
    cell = parts[0][1]
    for mask, own in parts[1:]:
        cell = chosen(mask, own, cell)
    for frame in frames:
        if label not in frame.labels:
            cell = casts.put(frame.rows.mask, cell_of(np.nan), cell)
    return cell


@method("sort_index", Stacked)
def _sorted(own: Stacked) -> Any:
    assume_index("rising")
    return _in_order(own)


@method("reindex __getitem__", Stacked)
def _by_index(own: Stacked, index: Any) -> Any:
    if not isinstance(index, Index) or index.rows != Rows():
        raise OtherRows("Concatenating rows", _BY_MASK)
    return _in_order(own)


attribute("loc", Stacked)(lambda own: own)


def _place_in(index: pd.Index, cell: Cell) -> Expr:
    if not index.is_unique:
        raise Blocked("The fitted table has a key twice", "Drop the duplicates in fit().")
    if isinstance(index, pd.MultiIndex | pd.IntervalIndex):
        raise Blocked(f"A table with a {type(index).__name__} is read", "Use merge, or pd.cut.")
    if (cell.expr.dtype.kind == "b") != (index.dtype.kind == "b") and index.dtype.kind != "O":
        raise Blocked("Truth values are looked up among numbers", "Cast the column to int.")
    return objects.position(cell.expr, index.tolist())


def _read(table: Any, place: Expr, rows: Rows, filling: Any) -> Any:
    """`filling` gives a column's value for the keys that the table lacks."""

    def cell(column: pd.Series) -> Cell:
        column = column.reset_index(drop=True)
        column = column.reindex(range(len(column) + 1), fill_value=filling(column))
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            return Cell(place.look_up(column.to_numpy()), column.dtype)
        return taken(place, column)

    if isinstance(table, pd.Series):
        return Series(cell(table), table.name, rows)
    return Frame(tuple(table.columns), tuple(cell(own) for _, own in table.items()), rows)


def _keyed(key: Any) -> Rows:
    rows = key.rows if isinstance(key, Index) else rows_labelled(key)
    if rows.key is None:
        raise OtherRows("Matching rows to a stored table by their index", "Use map, or merge.")
    return rows


@method("reindex", pd.DataFrame, pd.Series)
def _fitted_rows(table: Any, index: Any, fill_value: Any = np.nan) -> Any:
    rows = _keyed(index)
    if isinstance(index, Array):
        rows = replace(rows, key=(table.index.name, *rows.key[1:]))  # type: ignore[index]
    return _read(table, _place_in(table.index, _labels(rows).cell), rows, lambda _: fill_value)


@method("__getitem__", _LOC, pd.Series)
def _located(indexer: Any, key: Any) -> Any:
    table = indexer if isinstance(indexer, pd.Series) else indexer.obj
    key, *columns = key if isinstance(key, tuple) else (key,)
    if not isinstance(key, Series | Array | Index) or traced_in(columns):
        return NotImplemented
    rows = _keyed(key)
    cell = _labels(rows).cell
    if "bool" in objects.kinds(cell.expr):
        raise OtherRows("A mask of the data on a stored table", "Use map, or merge.")
    if columns:
        table = really(table.loc.__getitem__, (slice(None), *columns))
    place = _place_in(table.index, cell)
    with assuming(rows.mask):
        fail(place.look_up([False] * len(table) + [True]), KeyError("a key is not in the table"))
    rows = replace(rows, key=(table.index.name, cell.expr, cell.dtype))
    return _read(table, place, rows, lambda column: column.iloc[0])


@method("get_indexer", pd.Index)
def _get_indexer(index: pd.Index, target: Any) -> Array:
    place = _place_in(index, column_of(target)).look_up([*range(len(index)), -1], INT)
    return as_array(Series(Cell(place, INT), None, target.rows))
