"""Reading parts of a frame, a column or a row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following import rules
from mlflow_export.tracing.following.batch_values import Index, Position
from mlflow_export.tracing.following.rules import Method, attribute, method
from mlflow_export.tracing.following.state import assuming, current, really
from mlflow_export.tracing.following.values import (
    Accessor,
    Array,
    Cell,
    Frame,
    Row,
    RowList,
    Series,
    Unknown,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import chunks, picked
from mlflow_export.tracing.library.applying import python_value, row_of
from mlflow_export.tracing.library.batch import is_own_row
from mlflow_export.tracing.library.broadcasting import column_of
from mlflow_export.tracing.library.cleaning import as_mask
from mlflow_export.tracing.library.tables import dummy_named
from mlflow_export.tracing.symbols.expressions import BOOL, TRUE, Expr, unknown

COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_ALL = slice(None)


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


def two_keys(indexer: Indexer, key: Any) -> tuple[Any, Any]:
    rows, columns = key if isinstance(key, tuple) else (key, _ALL)
    is_function = callable(rows) and not isinstance(rows, Unknown)
    return current().call(rows, indexer.subject) if is_function else rows, columns


@method("__getitem__", Indexer)
def _from_indexer(indexer: Indexer, key: Any) -> Any:
    table = indexer.subject
    if isinstance(table, Row):
        return _from_row(table, key, by_label=False)
    rows, columns = two_keys(indexer, key)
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


@method("__getitem__", Row)
def _from_row(row: Row, key: Any, by_label: bool = True) -> Any:
    part = columns_at(row.frame, key, by_label)
    return scalar(part.cell) if isinstance(part, Series) else Row(part)


@method("__getitem__", RowList)
def from_list(items: RowList, key: Any) -> Any:
    if isinstance(items.item, Position) and not traced_in(key) and key == (_ALL, None):
        return RowList([items.item], items.rows)  # np.arange(len(X))[:, None]
    if not is_own_row(key, items):
        raise OtherRows("Choosing a row by its position", "Return a result for every row.")
    return items.item


@method("__getitem__", Index)
def _from_index(index: Index, key: Any) -> Any:
    return narrowed(index, mask_of(key, index))
