"""Reading and writing parts of a frame, a column or a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows, here
from mlflow_export.tracing.following import rules
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.rules import Method, attribute, method
from mlflow_export.tracing.following.state import assuming, current, genuine, really
from mlflow_export.tracing.following.values import (
    NO_ROWS,
    Accessor,
    Array,
    Cell,
    Frame,
    Index,
    Position,
    Row,
    RowList,
    Rows,
    Series,
    Unknown,
    cell_of,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import casts, chunks, picked
from mlflow_export.tracing.library.applying import python_value, row_of
from mlflow_export.tracing.library.batch import is_own_row
from mlflow_export.tracing.library.broadcasting import as_array, closed, column_of
from mlflow_export.tracing.library.cleaning import as_mask
from mlflow_export.tracing.library.tables import dummy_named
from mlflow_export.tracing.symbols.expressions import BOOL, FLOAT, TRUE, Expr, unknown

COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_ALL = slice(None)
_NAN = cell_of(np.float64("nan"))


@dataclass(eq=False, repr=False)
class Indexer(Accessor):
    by_label: bool


attribute("loc at", Series, Frame)(lambda table: Indexer(table, by_label=True))
attribute("iloc iat", Series, Frame, Row)(lambda table: Indexer(table, by_label=False))
attribute("loc at", Row)(lambda row: row)


def is_everything(key: Any) -> bool:
    return key is Ellipsis or (isinstance(key, slice) and not traced_in(key) and key == _ALL)


def mask_of(key: Any, table: Any) -> Expr:
    """The rows of `table` that `key` chooses."""
    if is_everything(key := picked.as_mask(key)):
        return TRUE
    if chunks.is_chunk(key, table.rows.mask):
        return chunks.CHUNK
    if type(key) is Unknown:
        return unknown(key.blockers, BOOL)
    if isinstance(key, Index | Series) and isinstance(table, Series | Frame):
        table.rows.require_same_key(key.rows)
    if isinstance(key, Index):
        if key.rows.key is not None:
            raise OtherRows("Choosing rows by labels that may repeat", "Choose them with a mask.")
        return TRUE if key.rows.mask is table.rows.mask else key.rows.mask
    if not isinstance(key, Series | Array | RowList):
        raise OtherRows("Choosing rows by their position", "Choose them with a mask.")
    if key.rows.mask is not TRUE or not isinstance(key, Series):
        table.rows.shared_with(key.rows)
    cell = column_of(key)
    with assuming(table.rows.mask):
        return unknown(cell.expr.blockers, BOOL) if cell.expr.blockers else as_mask(cell)


def narrowed(table: Any, mask: Expr) -> Any:
    return replace(table, rows=replace(table.rows, mask=table.rows.mask & mask))


def places_of(frame: Frame, key: Any, by_label: bool) -> Any:
    """One place, or a list of them, as pandas itself finds them."""
    if traced_in(key):
        raise Blocked("Columns are chosen by the data")
    places = pd.Series(range(len(frame.labels)), pd.Index(frame.labels, dtype=object))
    found = really((places.loc if by_label else places.iloc).__getitem__, key)
    return found.tolist() if isinstance(found, pd.Series) else int(found)


def columns_at(frame: Frame, key: Any, by_label: bool = True) -> Any:
    if frame.dummies:
        wanted = list(key) if pd.api.types.is_list_like(key) else [key]
        if not by_label or any(label not in frame.labels for label in wanted):
            return Unknown(frozenset(own.blocker for own in frame.dummies))
    if isinstance(key, str) and frame.labels.count(key) == 1:
        places: Any = frame.labels.index(key)
    else:
        places = places_of(frame, key, by_label)
    if isinstance(places, int):
        return Series(frame.cells[places], frame.labels[places], frame.rows, (frame, key))
    pairs = frame.pairs()
    return replace(frame.with_pairs(pairs[place] for place in places), dummies=())


@method("__getitem__", Frame)
def _from_frame(frame: Frame, key: Any) -> Any:
    if isinstance(key, Frame):
        return current().call(Method(frame, "where"), key)
    if isinstance(key, slice | Series | Array | RowList | Unknown):
        return narrowed(frame, mask_of(key, frame))
    return columns_at(frame, key)


@method("__getitem__", Series)
def _from_series(series: Series, key: Any) -> Any:
    if is_own_row(key, series):
        return _own_value(series.cell)
    return replace(narrowed(series, mask_of(key, series)), owner=None)


def _own_value(cell: Cell) -> Any:
    is_plain = isinstance(cell.dtype, np.dtype) and cell.expr.dtype == cell.dtype
    return scalar(cell) if is_plain else python_value(cell)


def _two_keys(indexer: Indexer, key: Any) -> tuple[Any, Any]:
    rows, columns = key if isinstance(key, tuple) else (key, _ALL)
    is_function = callable(rows) and not isinstance(rows, Unknown)
    return current().call(rows, indexer.subject) if is_function else rows, columns


@method("__getitem__", Indexer)
def _from_indexer(indexer: Indexer, key: Any) -> Any:
    table = indexer.subject
    if isinstance(table, Row):
        return _from_row(table, key, by_label=False)
    rows, columns = _two_keys(indexer, key)
    part = table if is_everything(columns) else columns_at(table, columns, indexer.by_label)
    if isinstance(part, Unknown):
        return part
    if is_own_row(rows, table):
        return _own_value(part.cell) if isinstance(part, Series) else row_of(part)
    return narrowed(part, mask_of(rows, table))


@attribute(rules.ANY_NAME, Frame, Row)
def _named_column(table: Any, name: str) -> Any:
    labels = table.frame.labels if isinstance(table, Row) else table.labels
    is_column = name in labels and not hasattr(table.stands_for, name)
    return current().call(Method(table, "__getitem__"), name) if is_column else NotImplemented


@method("get", Frame, Row)
def _get(table: Any, key: Any, default: Any = None) -> Any:
    return current().call(Method(table, "__getitem__"), key) if _has(table, key) else default


@method("__contains__", Frame, Row)
def _has(table: Any, label: Any) -> bool:
    frame = table.frame if isinstance(table, Row) else table
    if label not in frame.labels and dummy_named(frame, label) is not None:
        current().promised[label] = frame.dummies[0].blocker
    return label in frame.labels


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
            warn_of_index()
        return cell
    if not isinstance(value, Series) or value.rows.renumbered != rows.renumbered:
        rows.shared_with(value.rows)
    return cell if value.rows.mask is TRUE else casts.put(~value.rows.mask, _NAN, cell)


def warn_of_index() -> None:
    place = here("")
    current().warnings.append(
        f"{place.file}, line {place.line} lines a new index up with the caller's. The export "
        "answers as the source does for a frame whose index counts from 0."
    )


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
    table, (rows, columns) = indexer.subject, _two_keys(indexer, key)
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


@method("__getitem__", Row)
def _from_row(row: Row, key: Any, by_label: bool = True) -> Any:
    part = columns_at(row.frame, key, by_label)
    return scalar(part.cell) if isinstance(part, Series) else Row(part)


@method("__setitem__", Row)
def _into_row(row: Row, label: Any, value: Any) -> None:
    memory().require_own(row)
    pairs = dict(row.frame.pairs()) | {label: cell_of(value)}
    row.frame = row.frame.with_pairs(pairs.items())


@method("__getitem__", RowList)
def _from_list(items: RowList, key: Any) -> Any:
    if isinstance(items.item, Position) and not traced_in(key) and key == (_ALL, None):
        return RowList([items.item], items.rows)  # np.arange(len(X))[:, None]
    if not is_own_row(key, items):
        raise OtherRows("Choosing a row by its position", "Return a result for every row.")
    return items.item


@method("__setitem__", RowList)
def _into_list(items: RowList, key: Any, value: Any) -> None:
    _from_list(items, key)
    items.item = value


@method("__getitem__", Index)
def _from_index(index: Index, key: Any) -> Any:
    return narrowed(index, mask_of(key, index))
