"""Writing to parts of a frame, a column or a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following import rules
from mlflow_export.tracing.following.batch_values import Index
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.rules import Method, method
from mlflow_export.tracing.following.state import assuming, current, genuine
from mlflow_export.tracing.following.values import (
    NO_ROWS,
    Array,
    Cell,
    Frame,
    Row,
    RowList,
    Rows,
    Series,
    Unknown,
    cell_of,
    traced_in,
)
from mlflow_export.tracing.library import casts
from mlflow_export.tracing.library.batch import is_own_row
from mlflow_export.tracing.library.broadcasting import as_array, closed, column_of
from mlflow_export.tracing.library.indexing import (
    COPIES_ON_WRITE,
    Indexer,
    columns_at,
    from_list,
    mask_of,
    places_of,
    two_keys,
)
from mlflow_export.tracing.library.tables import dummy_named
from mlflow_export.tracing.symbols.expressions import FLOAT, TRUE, Expr

_NAN = cell_of(np.float64("nan"))


def _spread(value: Any, labels: Sequence[Any], by_label: bool) -> list[Any]:
    """A value for each of the columns `labels`."""
    if isinstance(value, Frame):
        value = closed(value)
        if by_label:
            return [
                columns_at(value, label) if label in value.labels else np.nan for label in labels
            ]
        parts = [Series(cell, None, value.rows) for cell in value.cells]
    elif isinstance(value, Array | RowList) and (array := as_array(value)).exprs.ndim == 2:
        parts = [replace(array, exprs=column) for column in array.exprs.T]  # type: ignore[misc]
    elif isinstance(value, list | tuple | np.ndarray):
        parts = list(value)
    elif (rule := rules.rule_for(rules.METHODS, value, "__unpack__")) is not None:
        parts = rule(value, len(labels))
    else:
        return [value] * len(labels)
    if len(parts) != len(labels):
        raise genuine(ValueError("Columns must be same length as key"))
    return parts


def _aligned(value: Any, rows: Rows) -> Cell:
    """`value` as a column for `rows`. pandas fills in for the rows that a Series lacks."""
    if isinstance(value, Frame | Array) and as_array(value).exprs.shape == (1, 1):
        value = _spread(value, [None], by_label=False)[0]
    if isinstance(value, Series):
        rows.require_same_key(value.rows)
    cell = casts.typed(column_of(value))
    if not isinstance(value, Series | Array | RowList) or value.rows.mask is rows.mask:
        if isinstance(value, Series) and value.rows != rows:
            rows.shared_with(value.rows, by_label=True)
        return cell
    if not isinstance(value, Series) or value.rows.renumbered != rows.renumbered:
        rows.shared_with(value.rows)
    return cell if value.rows.mask is TRUE else casts.put(~value.rows.mask, _NAN, cell)


def _first_rows(value: Any) -> Rows:
    if isinstance(value, Series | Frame):
        return value.rows
    if isinstance(value, Array | RowList):
        return Rows(value.rows.mask, renumbered=True)
    if isinstance(value, Unknown):
        return Rows(renumbered=True)
    raise Blocked("A frame without rows gets a single value", "Make it with index=X.index.")


def _padding(frame: Frame, label: Any, cell: Cell) -> Cell | None:
    """The code adds the dummies that the batch lacks, and so has each of them either way."""
    is_zero = cell.expr.op == "const" and cell.expr.dtype.kind in "biuf" and not cell.expr.data
    if not is_zero or (dummy := dummy_named(frame, label)) is None:
        return None
    promised = current().promised
    kept = promised.pop(label if label in promised else Frame, None)
    return dummy if kept is not None or frame.is_padded else None


def set_column(frame: Frame, label: Any, value: Any) -> None:
    if isinstance(value, Index) and value.rows.key is not None:
        value = current().call(getattr, value, "values")
    if frame.rows is NO_ROWS:
        frame.rows = _first_rows(value)
    cell = _aligned(value, frame.rows)
    if label not in frame.labels and (dummy := _padding(frame, label, cell)) is not None:
        cell, frame.is_padded = dummy, True
    pairs = [(own, cell if own == label else old) for own, old in frame.pairs()]
    frame.become(frame.with_pairs(pairs if label in frame.labels else [*pairs, (label, cell)]))


def _masked(old: Cell, mask: Expr, value: Any, rows: Rows) -> Cell:
    is_column = isinstance(value, Series | Array | RowList | Frame)
    new = _aligned(value, replace(rows, mask=rows.mask & mask)) if is_column else column_of(value)
    with assuming(rows.mask):
        return casts.put(mask, new, old, upcasts=not COPIES_ON_WRITE)


def _new_column(mask: Expr, value: Any, rows: Rows) -> Cell:
    cell = _aligned(value, replace(rows, mask=rows.mask & mask))
    if mask is not TRUE and cell.expr.dtype.kind in "iu":
        cell = Cell(cell.expr.cast(FLOAT), FLOAT)
    return casts.put(~mask, _NAN, cell)


@method("__setitem__", Frame)
def _into_frame(frame: Frame, key: Any, value: Any) -> None:
    memory().require_own(frame)
    if isinstance(key, Frame):
        frame.become(current().call(Method(frame, "mask"), key, value))
    elif isinstance(key, slice | Series | Array):
        _into_indexer(Indexer(frame, by_label=True), key, value)
    elif traced_in(key):
        raise Blocked("A column's name depends on the data")
    elif isinstance(key, list | np.ndarray | pd.Index):
        for label, own in zip(key, _spread(value, list(key), by_label=False), strict=True):
            set_column(frame, label, own)
    else:
        set_column(frame, key, value)


@method("__setitem__", Indexer)
def _into_indexer(indexer: Indexer, key: Any, value: Any) -> None:
    table, (rows, columns) = indexer.subject, two_keys(indexer, key)
    if isinstance(table, Series):
        return _into_series(table, rows, value)
    if is_own := is_own_row(rows, table):
        mask = TRUE
    else:
        memory().require_own(table)
        mask = mask_of(rows, table)
    is_several = isinstance(columns, slice) or pd.api.types.is_list_like(columns)
    labels = [columns]
    if is_several or not indexer.by_label:
        is_list = indexer.by_label and isinstance(columns, list)
        places: Any = [] if is_list else np.atleast_1d(places_of(table, columns, indexer.by_label))
        labels = columns if is_list else [table.labels[place] for place in places]
    values = _spread(value, labels, indexer.by_label) if is_several else [value]
    for label, own in zip(labels, values, strict=True):
        own = Series(cell_of(own), None, table.rows) if is_own else own
        if label in table.labels:
            cell = _masked(table.cells[table.labels.index(label)], mask, own, table.rows)
        else:
            cell = _new_column(mask, own, table.rows)
        set_column(table, label, Series(cell, label, table.rows))


@method("__setitem__", Series)
def _into_series(series: Series, key: Any, value: Any) -> None:
    if is_own_row(key, series):
        series.cell = casts.put(TRUE, cell_of(value), series.cell, upcasts=not COPIES_ON_WRITE)
    else:
        with assuming(mask := mask_of(key, series)):  # unlike a frame, it may choose no row
            cell = _masked(series.cell, mask, value, series.rows)
        _become(series, series.holding(cell))


@method("__become__", Series, Frame, Row)
def _become(table: Any, other: Any) -> Any:
    memory().require_own(table)
    if type(other) is not type(table):
        raise Blocked("An operator in place changes the form of its operand")
    if isinstance(table, Series):
        if table.owner is not None and not COPIES_ON_WRITE:
            set_column(*table.owner, other)
        other = replace(other, label=table.label, owner=table.owner)
    table.become(other)
    return table


@method("__delitem__ pop", Frame)
def _pop(frame: Frame, label: Any) -> Any:
    memory().require_own(frame)
    column = columns_at(frame, label)
    frame.become(frame.with_pairs(pair for pair in frame.pairs() if pair[0] != label))
    return column


@method("__setitem__", Row)
def _into_row(row: Row, label: Any, value: Any) -> None:
    memory().require_own(row)
    pairs = dict(row.frame.pairs()) | {label: cell_of(value)}
    row.frame = row.frame.with_pairs(pairs.items())


@method("__setitem__", RowList)
def _into_list(items: RowList, key: Any, value: Any) -> None:
    from_list(items, key)
    items.item = value
