"""Making NumPy arrays, indexing them, and moving their values about."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.rules import Method, attribute, function, method
from mlflow_export.tracing.following.state import assuming, really
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Count,
    Position,
    RowList,
    Series,
    Traced,
    Unknown,
    cell_of,
    row_count,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import casts, objects
from mlflow_export.tracing.library.applying import row_item
from mlflow_export.tracing.library.batch import is_own_row
from mlflow_export.tracing.library.broadcasting import array_of, as_array, elementwise, shared_rows
from mlflow_export.tracing.library.indexing import is_everything, mask_of, narrowed
from mlflow_export.tracing.library.lookups import checked_index
from mlflow_export.tracing.symbols.expressions import OBJECT, TRUE, Expr, as_objects, where

_TRIED_ROWS = (2, 3, 7)


@function(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.copy)
@method("copy", Array)
def _array(
    values: Any, dtype: Any = None, copy: Any = None, order: Any = None, ndmin: int = 0
) -> Any:
    if type(values) is Unknown:
        return values
    array = as_array(values).clone()
    if ndmin > array.exprs.ndim:
        array = moved(functools.partial(np.array, ndmin=ndmin), array)
    return array if dtype is None else as_array(casts.array_as(array, dtype))


@function(np.asarray, np.asanyarray)
def _as_array(values: Any, dtype: Any = None, **settings: Any) -> Any:
    is_same = isinstance(values, Array) and (dtype is None or np.dtype(dtype) == values.dtype)
    return values if is_same and not settings else _array(values, dtype, **settings)


@function(np.fromiter)
def _fromiter(values: Any, dtype: Any, count: Any = -1) -> Any:
    return _array(values, dtype)


def shape_of(array: Array) -> tuple[Any, ...]:
    sizes = enumerate(array.exprs.shape)
    return tuple(row_count(array.rows) if axis == array.axis else size for axis, size in sizes)


@function(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    sizes = list(shape) if isinstance(shape, tuple | list) else [shape]
    axes = [axis for axis, size in enumerate(sizes) if isinstance(size, Count) and size.rows]
    if len(axes) != 1 or len(traced_in(sizes)) > 1:
        raise Blocked("An array's shape is not the number of rows and constants")
    rows, sizes[axes[0]] = sizes[axes[0]].rows, 1
    filling = as_array(fill_value if dtype is None else casts.array_as(as_array(fill_value), dtype))
    if dtype is not None and np.dtype(dtype) == OBJECT:
        filling = Array(as_objects([cell_of(fill_value).expr.cast(OBJECT)]), OBJECT, None)
    return Array(np.broadcast_to(filling.exprs, sizes).copy(), filling.dtype, axes[0], rows)


def _filled(value: Any, shape: Any, dtype: Any = float) -> Any:
    return _full(
        shape, np.zeros((), dtype)[()] if value is None and dtype is not object else value, dtype
    )


@function(np.full_like)
def _full_like(like: Any, fill_value: Any, dtype: Any = None) -> Any:
    array = as_array(like)
    return _full(shape_of(array), fill_value, array.dtype if dtype is None else dtype)


for _value, _new, _like in (
    (0, np.zeros, np.zeros_like),
    (1, np.ones, np.ones_like),
    (None, np.empty, np.empty_like),
):
    function(_new)(functools.partial(_filled, _value))
    function(_like)(lambda like, dtype=None, _own=_value or 0: _full_like(like, _own, dtype))


def moved(real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A function that only moves values about, on arrays that hold each value's number and row.

    It is followed if, for each number of rows, each row of the result is made alike, of one row.
    """
    arrays: list[Array] = []

    def numbered(value: Any, rows: int, seen: list[Array]) -> Any:
        if isinstance(value, Count) and value.rows:
            return rows
        if isinstance(value, list | tuple) and traced_in(value):
            is_data = any(not isinstance(own, Count) for own in traced_in(value))
            return type(value)(
                numbered(
                    as_array(v) if is_data and np.ndim(v if not traced_in(v) else 0) else v,
                    rows,
                    seen,
                )
                for v in value
            )
        if not isinstance(value, Traced):
            return value
        array, start = as_array(value), sum(own.exprs.size for own in seen)
        seen.append(array)
        numbers = (start + np.arange(array.exprs.size).reshape(array.exprs.shape)) * 8
        if array.axis is None:
            return numbers + 7
        along = [rows if axis == array.axis else 1 for axis in range(array.exprs.ndim)]
        return numbers + np.arange(rows).reshape(along)

    results = []
    for rows in _TRIED_ROWS:
        arrays = []
        results.append(really(real, *(numbered(arg, rows, arrays) for arg in args), **kwargs))
    if isinstance(results[0], list | tuple):
        return [_from_numbers(own, arrays) for own in zip(*results, strict=True)]
    return _from_numbers(results, arrays)


def _from_numbers(results: Any, arrays: list[Array]) -> Any:
    cells = [cell for array in arrays for cell in array.flat_cells()]
    shapes = [np.shape(result) for result in results]
    axes = [n for n, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
    first = np.take(results[0], [0], axes[0]) if axes else np.asarray(results[0])
    for rows, result in zip(_TRIED_ROWS, results, strict=True):
        along = [rows if axis in axes else 1 for axis in range(first.ndim)]
        wanted = np.where(
            first % 8 == 7, first, first - first % 8 + np.arange(rows if axes else 1).reshape(along)
        )
        is_own = axes or (first % 8 == 7).all()
        if len(axes) > 1 or not is_own or not np.array_equal(result, wanted):
            raise OtherRows("Where this puts a value", "Keep one axis for the rows alone.")
    result = array_of(
        (cells[n // 8] for n in first.flat),
        first.shape,
        min(axes, default=None),
        shared_rows(arrays),
    )
    if all(array.dtype == OBJECT for array in arrays):
        result.dtype = OBJECT
    return result if first.ndim else scalar(result.flat_cells()[0])


for _real in (
    *(np.hstack, np.vstack, np.dstack, np.stack, np.column_stack, np.concatenate, np.append),
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.transpose, np.swapaxes, np.moveaxis),
    *(np.atleast_1d, np.atleast_2d, np.delete, np.tile, np.repeat, np.split, np.hsplit, np.flip),
):
    function(_real)(functools.partial(moved, _real))
for _name in ("reshape", "ravel", "flatten", "squeeze", "transpose", "swapaxes", "repeat", "take"):
    method(_name, Array)(functools.partial(moved, getattr(np.ndarray, _name)))
method("ravel", Series)(as_array)
attribute("T", Array)(functools.partial(moved, np.transpose))
attribute("shape", Array)(shape_of)
attribute("ndim", Array)(lambda array: array.exprs.ndim)
attribute("dtype", Array)(lambda array: array.dtype)
attribute("size", Array)(
    lambda a: a.exprs.size if a.axis is None else replace(row_count(a.rows), rows=None)
)  # type: ignore[arg-type]
method("__len__", Array)(lambda array: shape_of(array)[0])
function(np.shape)(lambda values: shape_of(as_array(values)))
function(np.ndim)(lambda values: as_array(values).exprs.ndim)
function(np.iscomplex)(lambda values: _full_like(values, False, bool))
function(scipy.sparse.issparse)(lambda values: getattr(values, "is_sparse", False))
function(scipy.sparse.csr_matrix)(lambda values: replace(as_array(values), is_sparse=True))


@function(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return moved(np.append, as_array(arr), as_array(values), axis=axis)


@function(scipy.sparse.hstack)
def _sparse_hstack(blocks: Any, format: Any = None) -> Any:
    return replace(moved(np.hstack, blocks), is_sparse=True)


@attribute("toarray todense tocsr", Array)
def _dense(array: Array) -> Any:
    if not array.is_sparse:
        return really(getattr, np.ndarray, "toarray")
    return Method(array, "densified")


method("densified", Array)(lambda array: replace(array, is_sparse=False))


@function(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if isinstance(repeats, Count) and not traced_in(a) and np.size(a) == 1:
        return _full(repeats, np.ravel(a)[0])
    return moved(np.repeat, as_array(a), repeats, axis=axis)


def _split_key(array: Array, key: Any) -> tuple[Any, tuple[Any, ...]]:
    """The part of an index that chooses rows, and the index with all rows in its place."""
    parts = list(key) if isinstance(key, tuple) else [key]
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


def _counts_rows(key: Any) -> bool:
    return isinstance(key, RowList) and isinstance(key.item, Position)


@method("__getitem__", Array)
def _item(array: Array, key: Any) -> Any:
    rows, rest = _split_key(array, key)
    if traced_in(rest):
        is_last = array.exprs.ndim == len(rest) == (1 if array.axis is None else 2)
        if not is_last or not (array.axis is None or _counts_rows(rows) or is_own_row(rows, array)):
            raise Blocked("An array is indexed by the data", "Use np.where, or np.take_along_axis.")
        exprs = list(array.exprs.flat)
        return elementwise(lambda cell: Cell(chosen_from(exprs, cell.expr), array.dtype), rest[-1])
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


@function(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    array = as_array(arr)
    if array.axis != 0 or array.exprs.ndim != 2 or axis not in (1, -1):
        raise OtherRows("take_along_axis over the rows")
    exprs = list(array.exprs.flat)
    return elementwise(lambda cell: Cell(chosen_from(exprs, cell.expr), array.dtype), indices)


def _stored(array: Array, mask: Cell, new: Cell, old: Cell) -> Cell:
    with assuming(mask.expr):
        value = casts.cast(new, array.dtype, by_pandas=False)
    return Cell(where(mask.expr, value.expr, old.expr), array.dtype)


@method("__setitem__", Array)
def _set_item(array: Array, key: Any, value: Any) -> None:
    store = functools.partial(_stored, array)
    value = (
        as_array(value)
        if isinstance(value, Series | RowList) or hasattr(value, "labels")
        else value
    )
    if (
        isinstance(key, Array)
        and key.dtype == bool
        and key.exprs.shape == array.exprs.shape
        and (key.exprs.ndim > 1 or array.axis is None)
    ):
        memory().require_own(array)
        if isinstance(value, Array):
            raise OtherRows("Filling the marked cells from a list", "Use np.where.")
        array.exprs[...] = elementwise(store, key, value, array).exprs
        return
    rows, rest = _split_key(array, key)
    if traced_in(rest):
        if not (_counts_rows(rows) and array.exprs.ndim == len(rest) == 2):
            raise Blocked("An array is indexed by the data", "Use np.where.")
        memory().require_own(array)
        place = checked_index(as_array(rest[1]).exprs[0], array.exprs.shape[1])
        new = as_array(value).flat_cells()[0]
        marks = (Cell(place.equals(n), bool) for n in range(array.exprs.size))
        array.exprs[0] = [
            store(m, new, old).expr for m, old in zip(marks, array.flat_cells(), strict=True)
        ]
        return
    old, mask = as_array(moved(lambda numbers: numbers[rest], array)), TRUE
    if is_own_row(rows, array):
        old = Array(old.exprs, old.dtype, None)
    else:
        memory().require_own(array)
        mask = mask_of(rows, array)
        old = narrowed(old, mask)
    result = elementwise(lambda new, own: store(Cell(mask, bool), new, own), value, old)
    array.exprs[rest] = as_array(result).exprs if old.exprs.ndim else as_array(result).exprs[()]


@method("__become__", Array)
def _become(array: Array, other: Any) -> Array:
    really(np.add, np.zeros(0, other.dtype), np.zeros(0, other.dtype), out=np.zeros(0, array.dtype))
    _set_item(array, Ellipsis, other)
    return array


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


for _joiner in (np.c_, np.r_):
    method("__getitem__", type(_joiner))(lambda own, key: moved(own.__getitem__, key))
