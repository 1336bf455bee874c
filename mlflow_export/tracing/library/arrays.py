"""Making NumPy arrays, and moving their values about."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.batch_values import Count, row_count
from mlflow_export.tracing.following.rules import Method, attribute, function, method
from mlflow_export.tracing.following.state import really
from mlflow_export.tracing.following.values import (
    Array,
    Series,
    Traced,
    Unknown,
    cell_of,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import casts
from mlflow_export.tracing.library.batch import count_of
from mlflow_export.tracing.library.broadcasting import array_of, as_array, shared_rows
from mlflow_export.tracing.symbols.expressions import OBJECT, as_objects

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
    results = []
    for rows in _TRIED_ROWS:
        arrays: list[Array] = []
        numbered = [_numbered(arg, rows, arrays) for arg in args]
        settings = {name: _numbered(arg, rows, arrays) for name, arg in kwargs.items()}
        results.append(really(real, *numbered, **settings))
    if isinstance(results[0], list | tuple):
        parts = [_from_numbers(own, arrays) for own in zip(*results, strict=True)]
        return [
            _as_view(*pair, numbered[0], args[0]) for pair in zip(parts, results[-1], strict=True)
        ]
    return _as_view(_from_numbers(results, arrays), results[-1], numbered[0], args[0])


def _numbered(value: Any, rows: int, seen: list[Array]) -> Any:
    if isinstance(value, Count) and value.rows:
        return rows
    if isinstance(value, list | tuple) and traced_in(value):
        is_data = any(not isinstance(own, Count) for own in traced_in(value))
        items = (as_array(v) if is_data and not isinstance(v, str) else v for v in value)
        return type(value)(_numbered(item, rows, seen) for item in items)
    if not isinstance(value, Traced):
        return value
    array, start = as_array(value), sum(own.exprs.size for own in seen)
    seen.append(array)
    numbers = (start + np.arange(array.exprs.size).reshape(array.exprs.shape)) * 8
    if array.axis is None:
        return numbers + 7
    along = [rows if axis == array.axis else 1 for axis in range(array.exprs.ndim)]
    return numbers + np.arange(rows).reshape(along)


def _as_view(result: Any, after: Any, before: Any, source: Any) -> Any:
    """Where NumPy's result shares its memory with the array, so that a write reaches both."""
    if not (isinstance(result, Array) and isinstance(source, Array) and result.exprs.size):
        return result
    if not np.may_share_memory(after, before):
        return result
    places = (np.take(after, [0], result.axis) if result.axis is not None else after) // 8
    steps = np.unravel_index(places, source.exprs.shape)
    offsets = np.asarray(sum(map(operator.mul, steps, source.exprs.strides)))
    start = offsets.flat[0]
    strides = [
        np.take(offsets, 1, axis).flat[0] - start if size > 1 else 0
        for axis, size in enumerate(offsets.shape)
    ]
    if (offsets == start + sum(map(operator.mul, np.indices(offsets.shape), strides))).all():
        corner = source.exprs[tuple(slice(own.flat[0], None) for own in steps)]
        result.exprs = np.lib.stride_tricks.as_strided(corner, offsets.shape, strides)
    return result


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
    if len(dtypes := {array.dtype for array in arrays}) == 1:
        result.dtype = dtypes.pop()
    return result if first.ndim else scalar(result.flat_cells()[0])


for _real in (
    *(np.hstack, np.vstack, np.dstack, np.stack, np.column_stack, np.concatenate),
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.transpose, np.swapaxes, np.moveaxis),
    *(np.atleast_1d, np.atleast_2d, np.delete, np.split, np.hsplit, np.flip),
    *(np.fliplr, np.roll, np.array_split, np.rollaxis),
):
    function(_real)(functools.partial(moved, _real))
for _name in ("reshape", "ravel", "flatten", "squeeze", "transpose", "swapaxes", "repeat"):
    method(_name, Array)(functools.partial(moved, getattr(np.ndarray, _name)))
method("ravel", Series)(as_array)
attribute("T", Array)(functools.partial(moved, np.transpose))
attribute("shape", Array)(shape_of)
attribute("ndim", Array)(lambda array: array.exprs.ndim)
attribute("dtype", Array)(lambda array: array.dtype)
attribute("size", Array)(lambda a: a.exprs.size if a.axis is None else count_of(a.rows.mask))
method("__len__", Array)(lambda array: shape_of(array)[0])
function(np.shape)(lambda values: shape_of(as_array(values)))
function(np.ndim)(lambda values: as_array(values).exprs.ndim)
function(np.iscomplex)(lambda values: _full_like(values, False, bool))
function(scipy.sparse.issparse)(lambda values: getattr(values, "is_sparse", False))
function(scipy.sparse.csr_matrix)(lambda values: replace(as_array(values), is_sparse=True))


@function(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return moved(np.append, as_array(arr), as_array(values), axis=axis)


@function(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array = as_array(arr)
    return moved(
        np.insert, array, obj, as_array(casts.array_as(as_array(values), array.dtype)), axis
    )


@function(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    array = as_array(array)
    if mode in ("edge", "wrap", "reflect", "symmetric"):
        return moved(np.pad, array, pad_width, mode)
    if mode != "constant" or np.ndim(constant_values):
        raise Blocked("np.pad computes its values", "Pad with one constant.")
    filling = as_array(np.asarray(constant_values).astype(array.dtype))
    return moved(lambda own, value: np.pad(own, pad_width, constant_values=value), array, filling)


function(np.tile)(lambda values, reps: moved(np.tile, as_array(values), reps))
function(np.broadcast_to)(lambda array, shape: moved(np.broadcast_to, as_array(array), shape))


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


for _joiner in (np.c_, np.r_):
    method("__getitem__", type(_joiner))(lambda own, key: moved(own.__getitem__, key))
