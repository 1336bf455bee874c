"""Choosing among values by conditions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlflow_export.tracing.following.rules import Method, function, method
from mlflow_export.tracing.following.state import current, fail, genuine, really
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    Series,
    Unknown,
)
from mlflow_export.tracing.library import casts, objects
from mlflow_export.tracing.library.broadcasting import (
    as_array,
    elementwise,
    is_by_row,
)
from mlflow_export.tracing.library.cleaning import as_mask, plain
from mlflow_export.tracing.library.operators import truth
from mlflow_export.tracing.library.picked import picked
from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    INT,
    OBJECT,
    where,
)


def _kept(keeps: bool, table: Any, cond: Any, other: Any = np.nan, axis: Any = None) -> Any:
    cond, other = (
        current().call(own, table) if _is_function(own) else own for own in (cond, other)
    )

    def choose(cell: Cell, condition: Cell, new: Cell) -> Cell:
        is_gap = objects.missing(condition.expr)  # either method replaces the value at NA
        if condition.expr.dtype == OBJECT and keeps:  # a test of strings, which gave None for None
            condition = Cell(truth(condition.expr), BOOL)
        return casts.put((as_mask(condition) ^ keeps) | is_gap, new, cell)

    by_row = is_by_row(axis) or isinstance(cond, Series)
    result = elementwise(choose, table, cond, other, by_row=by_row)
    return table.holding(result.cell) if isinstance(table, Series) else result


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, Unknown)


method("where", Series, Frame)(functools.partial(_kept, True))
method("mask", Series, Frame)(functools.partial(_kept, False))


def _chosen(condition: Cell, yes: Cell, no: Cell) -> Cell:
    arms = [_for_numpy(cell) for cell in (yes, no)]
    kinds = {np.dtype(cell.dtype).kind for cell in arms}
    if kinds <= set("biuf"):
        dtype = _common_type(arms)
    elif kinds == {"U"} or len(kinds) == 1:
        dtype = np.result_type(*(cell.dtype for cell in arms))
    elif "O" in kinds:
        dtype = OBJECT
    else:  # NumPy raises, or writes the numbers as text
        samples = (
            cell.expr.data if cell.expr.op == "const" else np.zeros(1, cell.dtype) for cell in arms
        )
        dtype = really(np.where, [True], *samples).dtype
    first, second = (
        casts.cast(cell, dtype, by_pandas=False).expr if cell.dtype != dtype else cell.expr
        for cell in arms
    )
    return Cell(where(truth(condition.expr), first, second), dtype)


def _common_type(cells: Sequence[Cell]) -> np.dtype:
    """Python's numbers give way to the type of an array."""
    return np.result_type(
        *(c.dtype(0) if isinstance(c.dtype, type) else c.expr.dtype for c in cells)
    )


def _for_numpy(cell: Cell) -> Cell:
    is_word = cell.expr.op == "const" and isinstance(cell.expr.data, str) and cell.dtype == OBJECT
    return Cell(cell.expr, np.array(cell.expr.data).dtype) if is_word else cell


@function(np.where)
def _where(condition: Any, *arms: Any) -> Any:
    if not arms:
        return _nonzero(condition)
    return elementwise(_chosen, *map(plain, (condition, *arms)))


@function(np.nonzero)
@method("nonzero", Array)
def _nonzero(condition: Any) -> tuple[Any, ...]:
    mask = casts.array_as(as_array(condition), bool)
    places = [as_array(own) for own in np.indices(mask.exprs.shape)]
    return tuple(
        picked(mask, None if axis == mask.axis else own, axis) for axis, own in enumerate(places)
    )


function(np.flatnonzero)(lambda a: _nonzero(current().call(np.ravel, a))[0])


@function(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    count = len(really(list, zip(condlist, choicelist, strict=True)))

    def first_that_holds(*cells: Cell) -> Cell:
        conditions, choices = cells[:count], cells[count:]
        for own in conditions:
            fail(objects.missing(own.expr), TypeError("a condition is not a boolean array"))
            if not objects.kinds(own.expr) <= {"bool", *objects.MISSING}:
                raise genuine(TypeError("a condition is not a boolean array"))
        if all(own.expr.dtype.kind in "biuf" for own in choices):
            dtype = _common_type(choices)
            choices = tuple(Cell(own.expr.cast(dtype), dtype) for own in choices)
        result = choices[-1]
        for condition, choice in zip(conditions[::-1], choices[-2::-1], strict=True):
            result = _chosen(condition, choice, result)
        return result

    return elementwise(first_that_holds, *map(plain, (*condlist, *choicelist, default)))


@method("case_when", Series)
def _case_when(series: Series, caselist: Any) -> Any:
    call = current().call
    cases = [[call(own, series) if _is_function(own) else own for own in case] for case in caselist]
    for condition, value in reversed(cases):
        if isinstance(value, float) and series.cell.expr.dtype.kind in "iu":
            series = casts.astype(series, float)
        series = _kept(False, series, condition, value)
    return series


@function(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any) -> Any:
    """Later conditions win. Each function is given just the values that it is for."""
    x, call = as_array(x), current().call
    conditions = [plain(own) for own in (condlist if isinstance(condlist, list) else [condlist])]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(operator.or_, conditions))
    result = call(np.zeros_like, x)
    for condition, own in really(list, zip(conditions, funclist, strict=True)):
        value = call(own, x[condition], *args) if _is_function(own) else own
        call(Method(result, "__setitem__"), condition, value)
    return result


@function(np.choose)
def _choose(a: Any, choices: Any) -> Any:
    def chosen(index: Cell, *cells: Cell) -> Cell:
        place = index.expr.cast(INT)
        fail((place < 0) | (place >= len(cells)), ValueError("invalid entry in choice array"))
        result = cells[0]
        for number, cell in enumerate(cells[1:], 1):
            result = _chosen(Cell(place.equals(number), BOOL), cell, result)
        return result

    return elementwise(chosen, plain(a), *map(plain, choices))
