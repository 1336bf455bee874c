"""Dicts, lists, arrays and fitted tables that are asked for a row's value."""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following import hooks
from mlflow_export.tracing.following.rules import METHODS, Method, function, method, rule_for
from mlflow_export.tracing.following.state import assuming, current, decide, fail, genuine
from mlflow_export.tracing.following.values import (
    Cell,
    Scalar,
    Traced,
    Unknown,
    blockers_in,
    cell_of,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import objects, python, strings
from mlflow_export.tracing.library.broadcasting import array_of, as_array
from mlflow_export.tracing.symbols.expressions import BOOL, INT, OBJECT, Expr, const

_RAISES = object()


def joint_position(exprs: Sequence[Expr], keys: Sequence[Any]) -> Expr:
    """The place of several values together among the tuples `keys`, or their number."""
    usable = {
        key: n
        for n, key in reversed(list(enumerate(keys)))
        if isinstance(key, tuple) and len(key) == len(exprs)
    }
    place, codes = const(0, INT), [0] * len(usable)
    for part, expr in enumerate(exprs):
        column = pd.Series([key[part] for key in usable], dtype=object)
        own, distinct = pd.factorize(column, use_na_sentinel=False)
        pairs = np.array(codes, INT) * (len(distinct) + 1) + own
        known, codes = np.unique(pairs, return_inverse=True)
        joint = place * (len(distinct) + 1) + objects.position(expr, list(distinct))
        place = objects.position(joint, known.tolist())
    found = np.full(len(usable) + 1, len(keys))
    found[codes] = list(usable.values())
    return place.look_up(found)


def from_constant(container: Any, key: Any) -> Any:
    rule = rule_for(METHODS, container, "__getitem__")
    if rule is not None and (found := rule(container, key)) is not NotImplemented:
        return found
    indexer, table = getattr(container, "name", None), getattr(container, "obj", None)
    if isinstance(container, pd.Series) or (isinstance(table, pd.Series) and indexer != "iloc"):
        series = container if table is None else table
        if isinstance(key, Scalar | tuple):
            return looked_up(dict(series.items()), key)
    if isinstance(table, pd.DataFrame) and indexer != "iloc" and isinstance(key, tuple):
        return from_constant(table[key[1]], key[0])
    if not isinstance(container, np.ndarray | pd.Index):
        raise Blocked("A fitted table is indexed by a column", "Use Series.map, or merge.")
    first, *others = key if isinstance(key, tuple) else (key,)
    if traced_in(others):
        raise Blocked(
            "An array is indexed by several columns", "Flatten it, and compute one index."
        )
    table, index = np.asarray(container)[(slice(None), *others)], as_array(first)
    if index.dtype == BOOL:
        raise Blocked("A mask of the data chooses how many values there are", "Use np.where.")
    held = table.dtype if table.dtype.kind in "biuf" else OBJECT
    columns = [own.astype(held) for own in table.reshape(len(table), -1).T]
    with assuming(index.rows.mask):
        places = [checked_index(expr, len(table)) for expr in index.exprs.flat]
    cells = [Cell(place.look_up(own, held), table.dtype) for place in places for own in columns]
    result = array_of(cells, (*index.exprs.shape, *table.shape[1:]), index.axis, index.rows)
    return result if result.exprs.ndim else scalar(Cell(cells[0].expr, held))


method("take", np.ndarray, pd.Index)(lambda table, indices, axis=0: from_constant(table, indices))


def _place_among(key: Any, keys: Sequence[Any]) -> Expr:
    """By Python's equality, for which NaN is never a key."""
    if not isinstance(key, tuple):
        usable = [object() if objects.kind_of(own) == "nan" else own for own in keys]
        place = objects.position(key.cell.expr, usable, blanks_alike=False)
        is_nan = objects.test(
            key.cell.expr, lambda item: objects.kind_of(item) == "nan", Expr.is_nan
        )
        return place.replace(is_nan, len(keys)) if None in keys else place
    return joint_position([cell_of(part).expr for part in key], keys)


def looked_up(table: Mapping[Any, Any], key: Any, default: Any = _RAISES) -> Any:
    if blockers := blockers_in(key):
        return Unknown(blockers)
    if not all(isinstance(own, Scalar) for own in traced_in(key)):
        raise Blocked("A dict is asked for a whole column", "Use Series.map.")
    place, values = _place_among(key, list(table)), list(table.values())
    found = place.look_up([True] * len(values) + [False])
    if default is _RAISES:
        fail(~found, KeyError("the key is not in the table"))
        default = values[0]
    return picked(place, [*values, default])


def picked(place: Expr, values: Sequence[Any]) -> Any:
    """One of `values`, by a branch for each unless they are plain."""
    *first, last = values
    if all(objects.kind_of(value) != "other" for value in first) and not isinstance(
        last, dict | list | tuple
    ):
        if not isinstance(last, Traced):
            return scalar(objects.by_python(place.look_up(values, OBJECT)))
        return (
            picked(place, [*first, first[0]])
            if first and decide(place.look_up([True] * len(first) + [False]))
            else last
        )
    flags = np.eye(len(values), dtype=bool)
    return next((v for n, v in enumerate(first) if decide(place.look_up(flags[n]))), last)


@method("get", dict, pd.Series, types.MappingProxyType)
def _get(table: Any, key: Any, default: Any = None) -> Any:
    if not traced_in(key):
        return table.get(key, default)
    return looked_up(dict(table.items()), key, default)


method("__getitem__", dict)(lambda table, key: _getitem(table, key))


@function(operator.getitem)
def _getitem(container: Any, key: Any) -> Any:
    if isinstance(container, Traced) or not traced_in(key):
        return hooks.item(container, key)
    if isinstance(container, collections.Counter | collections.defaultdict):
        factory = getattr(container, "default_factory", int)
        return looked_up(container, key, _RAISES if factory is None else current().call(factory))
    if isinstance(container, Mapping):
        return looked_up(container, key)
    if isinstance(container, list | tuple | str) and isinstance(key, Scalar):
        return picked(checked_index(key.cell.expr, len(container)), list(container))
    return from_constant(container, key)


def checked_index(index: Expr, size: int) -> Expr:
    if (index := objects.numeric(index)).dtype.kind == "f":
        raise genuine(TypeError("indices must be integers"))
    index = index.cast(INT)
    if index.op == "lookup" and ((index.data >= 0) & (index.data < size)).all():
        return index
    outside = (index < -size) | (index >= size)
    fail(outside, IndexError("index out of range"))
    return index.replace(index < 0, index + size).replace(outside, 0)


@function(operator.contains)
def _contains(container: Any, value: Any) -> Any:
    if isinstance(container, Scalar) and isinstance(value, str):
        return strings.holds(container, value)
    if isinstance(container, Traced):
        return current().call(Method(container, "__contains__"), value)
    if isinstance(container, dict) and not traced_in(value):
        return value in container
    if blockers := blockers_in(value):
        return Unknown(blockers)
    if isinstance(container, str):
        return python.finite(operator.contains, container, value)
    keys = list(container.index if isinstance(container, pd.Series) else container)
    if traced_in(keys):
        return value in keys
    return scalar(Cell(_place_among(value, keys).look_up([True] * len(keys) + [False]), bool))
