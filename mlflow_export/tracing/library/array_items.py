"""Reading and writing parts of an array."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.batch_values import Position
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.rules import function, method
from mlflow_export.tracing.following.state import assuming, really
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    RowList,
    Scalar,
    Series,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import casts, objects
from mlflow_export.tracing.library.applying import row_item
from mlflow_export.tracing.library.arrays import moved
from mlflow_export.tracing.library.batch import is_own_row
from mlflow_export.tracing.library.broadcasting import (
    array_of,
    as_array,
    elementwise,
    for_all_rows,
    is_pandas,
)
from mlflow_export.tracing.library.chunks import is_chunk
from mlflow_export.tracing.library.indexing import is_everything, mask_of, narrowed
from mlflow_export.tracing.library.lookups import checked_index, from_constant
from mlflow_export.tracing.library.picked import Picked, as_mask, picked
from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    INT,
    TRUE,
    Expr,
    const,
    where,
)


def _split_key(array: Array, key: Any) -> tuple[Any, tuple[Any, ...]]:
    """The part of an index that chooses rows, and the index with all rows in its place."""
    parts = [as_mask(part) for part in (key if isinstance(key, tuple) else [key])]
    taking = [n for n, part in enumerate(parts) if part is not None and part is not Ellipsis]
    dots = next((n for n, part in enumerate(parts) if part is Ellipsis), len(parts))
    axes = [a if n < dots else a + array.exprs.ndim - len(taking) for a, n in enumerate(taking)]
    if array.axis not in axes:
        return slice(None), tuple(parts)
    place = taking[axes.index(array.axis)]
    rows, parts[place] = parts[place], slice(None)
    return rows, tuple(parts)


def chosen_from(exprs: list[Expr], index: Expr) -> Expr:
    place, result = checked_index(index, len(exprs)), exprs[0]
    for number, expr in enumerate(exprs[1:], 1):
        result = where(place.equals(number), expr, result)
    return result


def _counts_rows(key: Any, array: Array, rank: int) -> bool:
    """Whether it is `np.arange(len(array))`; for the rank 2, that as a column."""
    item = key.item if isinstance(key, RowList) else None
    item = item[0] if rank == 2 and isinstance(item, list) and len(item) == 1 else item
    is_alike = rank == 1 or not isinstance(getattr(key, "item", None), Position)
    return isinstance(item, Position) and is_alike and item.rows.mask is array.rows.mask


def _marks_cells(key: Any, array: Array) -> bool:
    """Whether it is a mask with a flag for each cell, and not just one for each row."""
    is_mask = isinstance(key, Array) and key.dtype == BOOL and key.exprs.shape == array.exprs.shape
    return is_mask and (key.exprs.ndim > 1 or array.axis is None)


def _in_each_row(array: Array, rows: Any, rest: tuple[Any, ...]) -> Any:
    """For an index whose last part depends on the data."""
    index, rank = as_array(rest[-1]), 1 if array.axis is None else 2
    is_own = array.axis is None or is_own_row(rows, array)
    is_paired = index.axis == 0 and _counts_rows(rows, array, index.exprs.ndim)
    is_param = is_everything(rows) and isinstance(rest[-1], Scalar)
    if array.exprs.ndim != rank or len(rest) != rank or index.dtype == BOOL:
        raise Blocked("An array is indexed by the data", "Use np.where, or np.take_along_axis.")
    if is_param and not is_own:
        index = replace(index.reshaped((1,)), axis=0, rows=array.rows)
        for_all_rows(rest[-1].cell)
    elif not (is_own or is_paired):
        raise OtherRows("This index", "Use np.take_along_axis.")
    exprs = list(array.exprs.flat)
    return elementwise(lambda cell: Cell(chosen_from(exprs, cell.expr), array.dtype), index)


@method("__getitem__", Array)
def _item(array: Array, key: Any) -> Any:
    if _marks_cells(key := as_mask(key), array):
        return picked(key, array.clone())
    rows, rest = _split_key(array, key)
    if traced_in(rest):
        return _in_each_row(array, rows, rest)
    part = moved(lambda numbers: numbers[rest], array)
    if isinstance(part, Array):
        if np.shares_memory(view := np.asarray(array.exprs[rest]), array.exprs):
            part.exprs = view
        part.is_sparse, part.dtype = array.is_sparse, array.dtype
    if is_everything(rows):
        return part
    if is_own_row(rows, array):
        return row_item(moved(np.moveaxis, part, part.axis, 0))
    return narrowed(part.clone(), mask_of(rows, array))


@method("__getitem__", np.ndarray)
def _from_table(table: np.ndarray, key: Any) -> Any:
    """A constant array, for the indices that `from_constant` leaves."""
    if isinstance(key, Picked) and key.values is not None and table.ndim == 1:
        return replace(key, values=from_constant(table, key.values), place=None)
    if not isinstance(key, tuple) or not traced_in(key[1:]):
        return NotImplemented
    if len(key) == 2 and is_everything(key[0]) and table.ndim == 2:
        return moved(np.moveaxis, from_constant(table.T, key[1]), -1, 0)
    if any(part is None or part is Ellipsis or isinstance(part, slice) for part in key):
        raise Blocked("An array is indexed by a slice and the data", "Index it in two steps.")

    def joined(*cells: Cell) -> Cell:
        place = const(0, INT)
        for cell, size in zip(cells, table.shape, strict=False):
            if cell.expr.dtype == BOOL:
                raise Blocked("A mask of the data chooses how many values there are")
            place = place * size + checked_index(cell.expr, size)
        return Cell(place, INT)

    places = elementwise(joined, *map(as_array, key))
    return from_constant(table.reshape(-1, *table.shape[len(key) :]), places)


@function(np.take)
@method("take", Array)
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    if not traced_in(a):
        table = np.ravel(a) if axis is None else np.asarray(a)
        return from_constant(table, indices if not axis else (slice(None),) * axis + (indices,))
    if traced_in(indices):
        raise Blocked("An array is indexed by the data", "Use np.take_along_axis.")
    return moved(np.take, as_array(a), indices, axis)


@function(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    array = as_array(arr)
    if array.axis != 0 or array.exprs.ndim != 2 or axis not in (1, -1):
        raise OtherRows("take_along_axis over the rows")
    exprs = list(array.exprs.flat)
    return elementwise(lambda cell: Cell(chosen_from(exprs, cell.expr), array.dtype), indices)


def _stored(array: Array, mask: Cell, new: Cell, old: Cell) -> Cell:
    with assuming(mask.expr.cast(BOOL)):
        value = casts.cast(new, array.dtype, by_pandas=False)
    return Cell(where(mask.expr.cast(BOOL), value.expr, old.expr), array.dtype)


@method("__setitem__", Array)
def _set_item(array: Array, key: Any, value: Any) -> None:
    store = functools.partial(_stored, array)
    value = as_array(value) if isinstance(value, Series | Frame | RowList) else value
    if _marks_cells(key := as_mask(key), array):
        if isinstance(value, Picked) and value.values is not None and value.is_by(key):
            value = value.values
        elif isinstance(value, Array) or (not traced_in(value) and np.size(value) > 1):
            raise OtherRows("Filling the marked cells from a list", "Use np.where.")
        _copy_to(array, value, where=key)
        return
    rows, rest = _split_key(array, key)
    if traced_in(rest):
        index = as_array(rest[-1])
        is_paired = _counts_rows(rows, array, 1) and index.exprs.shape == (1,)
        if not (is_paired and array.exprs.ndim == len(rest) == 2) or index.dtype == BOOL:
            raise Blocked("An array is indexed by the data", "Use np.where.")
        with assuming(array.rows.mask):
            place = checked_index(index.exprs[0], array.exprs.shape[1])
        marks = [Cell(place.equals(n), BOOL) for n in range(array.exprs.size)]
        value = moved(np.reshape, value, (-1, 1)) if isinstance(value, Array) else value
        _copy_to(array, value, where=array_of(marks, (1, -1), 0, array.rows))
        return
    old, mask = as_array(moved(lambda numbers: numbers[rest], array)), TRUE
    if is_own_row(rows, array):
        old = Array(old.exprs, old.dtype, None)
    else:
        if not is_chunk(rows, array.rows.mask):
            memory().require_own(array)
        mask = mask_of(rows, array)
        old = narrowed(old, mask)
    result = elementwise(lambda new, own: store(Cell(mask, bool), new, own), value, old)
    array.exprs[rest] = as_array(result).exprs if old.exprs.ndim else as_array(result).exprs[()]


@function(np.copyto)
def _copy_to(dst: Any, src: Any, where: Any = True) -> None:
    if not isinstance(dst, Array):
        raise Blocked("The data is written into an array of a fixed size", "Use np.where.")
    memory().require_own(dst)
    operands = (as_array(own) if is_pandas(own) else own for own in (where, src))
    dst.exprs[...] = as_array(elementwise(functools.partial(_stored, dst), *operands, dst)).exprs


@function(np.putmask)
def _put_mask(a: Any, mask: Any, values: Any) -> None:
    if (shape := as_array(values).exprs.shape) and not (
        traced_in(values) and shape == a.exprs.shape
    ):
        raise OtherRows("Filling the marked cells from a list", "Use np.where.")
    _copy_to(a, values, mask)


function(np.place)(lambda arr, mask, vals: _set_item(arr, as_array(mask), vals))


@method("__become__", Array)
def _become(array: Array, other: Any) -> Any:
    """With a Series on its right, an operator in place gives a Series of the changed array."""
    new = as_array(other)
    really(np.copyto, np.zeros(0, array.dtype), np.zeros(0, new.dtype))
    _set_item(array, Ellipsis, new)
    return other.holding(array.flat_cells()[0]) if isinstance(other, Series) else array


@method("__become__", Picked)
def _become_picked(_: Picked, other: Any) -> Any:
    return other


@method("fill", Array)
def _fill(array: Array, value: Any) -> None:
    _set_item(array, Ellipsis, value)


@method("item", Array)
def _only_item(array: Array) -> Any:
    if array.axis is not None:
        raise Blocked(
            "item() takes a value out of a column, which ends the trace", "Keep the array."
        )
    return scalar(objects.by_python(array.exprs.item()))
