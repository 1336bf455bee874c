"""Dicts, lists, arrays and fitted tables that are asked for a row's value."""

from __future__ import annotations

import calendar
import collections
import enum
import itertools
import operator
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following import hooks
from mlflow_export.tracing.following.rules import METHODS, Method, function, method, rule_for
from mlflow_export.tracing.following.state import assuming, current, decide, fail, genuine, really
from mlflow_export.tracing.following.values import (
    Cell,
    Frame,
    Scalar,
    Traced,
    Unknown,
    blockers_in,
    cell_of,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import casts, objects, strings
from mlflow_export.tracing.library.applying import row_of
from mlflow_export.tracing.library.broadcasting import array_of, as_array
from mlflow_export.tracing.library.keys import joint_position
from mlflow_export.tracing.symbols.expressions import BOOL, INT, OBJECT, Expr

_RAISES = object()
_SEQUENCES: Any = (list, tuple, str, type(calendar.day_name), type(calendar.month_name))
_MANY = 16


def from_constant(container: Any, key: Any) -> Any:
    rule = rule_for(METHODS, container, "__getitem__")
    if rule is not None and (found := rule(container, key)) is not NotImplemented:
        return found
    indexer, table = getattr(container, "name", None), getattr(container, "obj", None)
    if isinstance(container, pd.Series) or (isinstance(table, pd.Series) and indexer != "iloc"):
        series = container if table is None else table
        if isinstance(key, Scalar | tuple):
            return looked_up(series, key)
    if isinstance(table, pd.DataFrame) and indexer != "iloc" and isinstance(key, tuple):
        return from_constant(table[key[1]], key[0])
    if isinstance(table, pd.DataFrame) and indexer == "loc" and isinstance(key, Scalar):
        row = (casts.typed(cell_of(looked_up(column, key))) for _, column in table.items())
        return row_of(Frame(tuple(table.columns), tuple(row)))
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
    """As Python finds it: NaN only as the very object `np.nan`, which a column of strings holds."""
    if isinstance(key, tuple):
        return joint_position([cell_of(part).expr for part in key], keys)
    if not isinstance(key, Scalar):
        raise Blocked("A dict or a list is asked for a whole column", "Use Series.map, or isin.")
    expr = key.cell.expr
    place = objects.position(expr, [object() if objects.is_absent(own) else own for own in keys])
    for number, own in reversed(list(enumerate(keys))):
        if expr.dtype == OBJECT and any(own is blank for blank in (None, np.nan, pd.NA)):
            place = place.replace(objects.is_blank(expr, own), number)
    return place


def looked_up(table: Mapping[Any, Any] | pd.Series, key: Any, default: Any = _RAISES) -> Any:
    if blockers := blockers_in(key):
        return Unknown(blockers)
    keys = list(table.keys())
    if not isinstance(table, pd.Series):
        place, values = _place_among(key, keys), list(table.values())
    elif not table.index.is_unique:
        raise Blocked("The table has a key twice", "Drop the duplicates in fit().")
    elif isinstance(key, Scalar):
        blanks_alike = table.index.dtype != OBJECT
        place, values = objects.position(key.cell.expr, keys, blanks_alike), table.tolist()
    else:
        place, values = _place_among(key, keys), table.tolist()
    if default is _RAISES:
        fail(~_is_found(place, keys), KeyError("the key is not in the table"))
        default = values[0]
    found = picked(place, [*values, default])
    if isinstance(table, pd.Series) and isinstance(found, Scalar) and table.dtype.kind in "iuf":
        is_alike = found.cell.expr.dtype == table.dtype
        return Scalar(Cell(found.cell.expr, table.dtype)) if is_alike else found
    return found


def _is_found(place: Expr, keys: Sequence[Any]) -> Expr:
    return place.look_up([True] * len(keys) + [False])


def picked(place: Expr, values: Sequence[Any]) -> Any:
    """One of `values`, by a branch for each unless they are plain."""
    *first, last = values
    if all(_is_plain(value) for value in values):
        return scalar(objects.by_python(place.look_up(values, OBJECT)))
    if all(_is_plain(value) for value in first):
        is_found = first and decide(_is_found(place, first))
        return picked(place, [*first, first[0]]) if is_found else last
    if (alike := _picked_by_part(place, values)) is not NotImplemented:
        return alike
    places = np.arange(len(values))
    return next((v for n, v in enumerate(first) if decide(place.look_up(places == n))), last)


def _is_plain(value: Any) -> bool:
    return not isinstance(value, Traced | enum.Enum) and (
        objects.kind_of(value) != "other" if pd.api.types.is_scalar(value) else False
    )


def _picked_by_part(place: Expr, values: Sequence[Any]) -> Any:
    """For tuples or dicts that are all of one form, which may be too many for a branch each."""
    *first, last = values
    kind = type(first[0])
    if kind not in (tuple, list, dict) or any(type(own) is not kind for own in first):
        return NotImplemented
    parts = [own if kind is dict else dict(enumerate(own)) for own in first]
    if len(parts) < _MANY or any(list(own) != list(parts[0]) for own in parts):
        return NotImplemented
    if not decide(_is_found(place, first)):
        return last
    found = {key: picked(place, [own[key] for own in (*parts, parts[0])]) for key in parts[0]}
    return found if kind is dict else kind(found.values())


@method("get", dict, pd.Series, types.MappingProxyType)
def _get(table: Any, key: Any, default: Any = None) -> Any:
    if not traced_in(key):
        return table.get(key, default)
    return looked_up(table, key, default)


@method("index", list, tuple)
def _index(items: Sequence[Any], value: Any) -> Any:
    if traced_in(items):
        return NotImplemented
    place = _place_among(value, items)
    fail(~_is_found(place, items), ValueError("the value is not in the list"))
    return scalar(Cell(place.look_up([*range(len(items)), 0]), int))


@method("__call__", enum.EnumType)
def _member(kind: Any, value: Any) -> Any:
    if not traced_in(value):
        return really(kind, value)
    if issubclass(kind, enum.Flag) or "_missing_" in vars(kind):
        raise Blocked("An Enum finds its members by its own code", "Look them up in a dict.")
    place = _place_among(value, [own.value for own in kind])
    found = picked(place, [*kind, None])
    if found is None:
        raise genuine(ValueError(f"the value is not a valid {kind.__name__}"))
    return found


method("__getitem__", enum.EnumType)(lambda kind, name: looked_up(kind.__members__, name))


@method("__getitem__", dict)
@function(operator.getitem)
def _getitem(container: Any, key: Any) -> Any:
    if isinstance(container, Traced) or not traced_in(key):
        return hooks.item(container, key)
    if isinstance(container, collections.Counter | collections.defaultdict):
        factory = getattr(container, "default_factory", int)
        return looked_up(container, key, _RAISES if factory is None else current().call(factory))
    if isinstance(container, Mapping):
        return looked_up(container, key)
    if isinstance(container, _SEQUENCES) and isinstance(key, Scalar):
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
    if isinstance(container, Scalar):
        raise Blocked("One value of the row is looked for in another", "Look for a constant.")
    if isinstance(container, Traced):
        return current().call(Method(container, "__contains__"), value)
    if isinstance(container, dict) and not traced_in(value):
        return value in container
    if blockers := blockers_in(value):
        return Unknown(blockers)
    if isinstance(container, str):
        return _is_part(value, container)
    keys = list(container.index if isinstance(container, pd.Series) else container)
    if traced_in(keys):
        return value in keys
    return scalar(Cell(_is_found(_place_among(value, keys), keys), bool))


def _is_part(value: Scalar, whole: str) -> Any:
    ends = itertools.combinations_with_replacement(range(len(whole) + 1), 2)
    parts = sorted({whole[start:stop] for start, stop in ends})
    return strings.on_value(value, whole.__contains__, lambda text: objects.is_among(text, parts))
