"""`map` and `replace`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.rules import method
from mlflow_export.tracing.following.state import assuming, really
from mlflow_export.tracing.following.values import Cell, Frame, Series, cell_of, traced_in
from mlflow_export.tracing.library import casts, matching, objects, strings, times
from mlflow_export.tracing.library.applying import map_function
from mlflow_export.tracing.library.broadcasting import is_masked
from mlflow_export.tracing.library.cleaning import by_column
from mlflow_export.tracing.library.tables import taken
from mlflow_export.tracing.symbols.expressions import BOOL, FLOAT, INT, OBJECT, Expr, where

_ABSENT: Any = object()
_MOST_PATTERNS = 4  # each doubles the formula


@method("map", Series)
def _map(series: Series, arg: Any = None, na_action: Any = None, func: Any = None) -> Any:
    table = arg if func is None else func
    if traced_in(table):
        raise OtherRows("The table that is mapped with")
    if isinstance(table, dict) and hasattr(table, "__missing__"):
        if "__missing__" in vars(type(table)) and type(table).__module__ != "collections":
            raise Blocked("A dict has its own __missing__", "Use a defaultdict, or dict.get.")
        return map_function(series, table.__getitem__, na_action=na_action)
    if not isinstance(table, Mapping | pd.Series):
        return map_function(series, table, na_action=na_action)
    values = pd.Series(table, dtype=None if len(table) else float)
    if na_action:
        values = values[values.index.notna()]
    if not values.index.is_unique:
        raise Blocked("The table has a key twice", "Drop the duplicates in fit().")
    return series.holding(taken(_place_in(series.cell, values.index), values))


def _place_in(cell: Cell, index: pd.Index) -> Expr:
    """What a missing value or a truth value finds depends on the index's type, so it is asked."""

    def asked(values: pd.Series) -> Any:
        places = values.map(pd.Series(range(len(index)), index))
        return places.astype(float).fillna(len(index)).astype(INT).tolist()

    expr = cell.expr
    if expr.dtype == BOOL:
        return expr.cast(INT).look_up(asked(pd.Series([False, True])))
    is_comparable = index.dtype != BOOL or expr.dtype == OBJECT or cell.dtype.kind == "b"
    place = objects.position(expr, list(index) if is_comparable else [object()] * len(index))
    for blank in (None, np.nan) if expr.dtype == OBJECT and index.dtype == OBJECT else ():
        own = asked(strings.real_column([blank], cell.dtype))[0]
        place = place.replace(objects.is_blank(expr, blank), own)
    return place


@method("replace", Series, Frame)
def _replace(table: Any, to_replace: Any = None, value: Any = _ABSENT, regex: Any = False) -> Any:
    if traced_in([to_replace, value]):
        raise Blocked("replace is given a column", "Use mask.")
    if not isinstance(regex, bool):
        to_replace, regex = regex, True
    if isinstance(table, Frame):
        is_nested = isinstance(to_replace, Mapping) and (
            value is not _ABSENT or any(isinstance(own, Mapping) for own in to_replace.values())
        )
        old = to_replace if is_nested else dict.fromkeys(table.labels, to_replace)
        new = value if isinstance(value, Mapping) else dict.fromkeys(old, value)
        pairs = {label: (old[label], new[label], regex) for label in old if label in new}
        return by_column(table, lambda series, pair: _replace(series, *pair), pairs)
    if value is _ABSENT:
        olds, news = list(dict(to_replace)), list(dict(to_replace).values())
    else:
        olds = list(to_replace) if pd.api.types.is_list_like(to_replace) else [to_replace]
        news = list(value) if pd.api.types.is_list_like(value) else [value] * len(olds)
    with assuming(table.rows.mask):
        return table.holding((_substituted if regex else _replaced)(table.cell, olds, news))


def _substituted(cell: Cell, patterns: Sequence[Any], news: Sequence[Any]) -> Cell:
    """pandas applies each pattern in turn, to the rows in which it matched at first."""
    if not all(isinstance(own, str | re.Pattern) and own != "" for own in patterns):
        raise Blocked("replace is given patterns and other values", "Use two calls.")
    if cell.expr.dtype != OBJECT:
        return cell
    # Taking characters out makes no new match for another character.
    is_removal = all(new == "" for new in news) and all(map(matching.is_one_class, patterns))
    if len(patterns) > _MOST_PATTERNS and not is_removal:
        raise Blocked("replace is given many patterns", "Use str.replace for each.")
    expr = cell.expr
    for pattern, new in zip(patterns, news, strict=True):
        compiled = really(re.compile, pattern)
        changed = _changed(expr, compiled, new)
        is_sure = expr is cell.expr or is_removal
        expr = changed if is_sure else where(_has_match(cell.expr, compiled), changed, expr)
    return _holding(cell, expr)


def _has_match(expr: Expr, pattern: re.Pattern[str]) -> Expr:
    parts = matching.parts_of(pattern)
    return objects.test(
        expr,
        lambda item: isinstance(item, str) and bool(pattern.search(item)),
        lambda leaf: leaf.dtype == OBJECT and matching.matches("search", leaf, None, *parts),
    )


def _changed(expr: Expr, pattern: re.Pattern[str], new: Any) -> Expr:
    if not isinstance(new, str):
        return expr.replace(_has_match(expr, pattern), new)
    parts = matching.parts_of(pattern)
    return objects.each(
        expr,
        lambda item: pattern.sub(new, item) if isinstance(item, str) else item,
        lambda leaf: matching.replaced(leaf, None, *parts, new) if leaf.dtype == OBJECT else leaf,
    )


def _holding(cell: Cell, expr: Expr) -> Cell:
    """A column of strings turns to objects for a value that it cannot hold."""
    is_text = objects.kinds(expr) <= {"text", *objects.MISSING}
    keeps = is_text or not isinstance(cell.dtype, pd.StringDtype)
    return Cell(expr, cell.dtype if keeps else OBJECT)


def _replaced(cell: Cell, olds: Sequence[Any], news: Sequence[Any]) -> Cell:
    expr = cell.expr
    if expr.dtype.kind in "mM":
        for old, new in zip(olds, news, strict=True):
            if not isinstance(old, str) or times.may_be_read(old, expr):
                cell = casts.put(objects.is_among(expr, [old]), cell_of(new), cell)
        return cell
    if expr.dtype != OBJECT:
        held = {"bool"} if expr.dtype.kind == "b" else {"int", "float"}
        held |= {"nan", "na"} if expr.dtype.kind == "f" else set()
        result = cell
        for old, new in zip(olds, news, strict=True):
            if objects.kind_of(old) in held:
                found = expr.is_nan() if objects.is_absent(old) else _equal(expr, old)
                keeps_none = new is None or (new is pd.NA and not is_masked(cell.dtype))
                base = Cell(casts.as_objects(result), OBJECT) if keeps_none else result
                result = casts.put(found, cell_of(new), base)
        return result

    def known(item: Any) -> Any:
        place = objects.position(cell_of(item).expr, olds).data
        return news[place] if place < len(olds) else item

    def other(leaf: Expr) -> Expr:
        place = objects.position(leaf, olds)
        found = place.look_up([True] * len(olds) + [False])
        return leaf.cast(OBJECT).replace(found, place.look_up([*news, news[0]], OBJECT))

    return _holding(cell, objects.each(expr, known, other)) if olds else cell


def _equal(expr: Expr, number: Any) -> Expr:
    return (expr if expr.dtype.kind == "f" else expr.cast(FLOAT)).equals(number)
