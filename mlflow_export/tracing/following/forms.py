"""Takes what code returns apart into a form and its cells, so that two results can be merged."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.purity import is_own_class
from mlflow_export.tracing.following.values import (
    PYTHON_TYPES,
    Array,
    Cell,
    Frame,
    Row,
    RowList,
    Scalar,
    Series,
    Traced,
    Unknown,
    cell_of,
    scalar,
)
from mlflow_export.tracing.symbols.expressions import OBJECT, Expr, as_objects, where


@dataclasses.dataclass(frozen=True)
class Form:
    kind: type
    """`object` for one value."""
    details: Any = None
    items: tuple[Form, ...] = ()


def is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value)) and is_own_class(type(value))


def split(value: Any) -> tuple[Form, list[Cell]]:
    cells: list[Cell] = []
    return _form(value, cells), cells


def _form(value: Any, cells: list[Cell]) -> Form:
    if isinstance(value, pd.Series):
        value = Row(Frame(tuple(value.index), tuple(map(cell_of, value.array))))
    elif isinstance(value, np.ndarray) and value.ndim:
        value = constant_array(value)
    if isinstance(value, Series):
        cells.append(value.cell)
        return Form(Series, (value.label, value.rows))
    if isinstance(value, Frame):
        cells += value.cells
        return Form(Frame, (value.labels, value.rows, value.dummies))
    if isinstance(value, Array):
        cells += value.flat_cells()
        return Form(Array, (value.exprs.shape, value.axis, value.rows, value.is_sparse))
    if isinstance(value, Row):
        return Form(Row, items=(_form(value.frame, cells),))
    if isinstance(value, RowList):
        return Form(RowList, value.rows, (_form(value.item, cells),))
    if isinstance(value, dict):
        return Form(dict, tuple(value), tuple(_form(item, cells) for item in value.values()))
    if isinstance(value, list | tuple):
        is_named = hasattr(value, "_make")
        kind = type(value) if is_named else list if isinstance(value, list) else tuple
        return Form(kind, items=tuple(_form(item, cells) for item in value))
    if is_dataclass(value):
        names = tuple(getattr(value, "__dict__", ()) or (f.name for f in dataclasses.fields(value)))
        return Form(type(value), names, tuple(_form(getattr(value, n), cells) for n in names))
    if isinstance(value, Traced) and not isinstance(value, Scalar | Unknown):
        raise Blocked("The result is not a table, an array, a list or a dict")
    cells.append(cell_of(value))
    return Form(object)


def constant_array(values: np.ndarray) -> Array:
    exprs = as_objects(cell_of(item).expr for item in values.flat)
    if values.dtype.kind not in "biuf":
        exprs = as_objects(expr.cast(OBJECT) for expr in exprs)
    return Array(exprs.reshape(values.shape), values.dtype, None)


def assemble(form: Form, cells: Sequence[Cell]) -> Any:
    return _assembled(form, iter(cells))


def _assembled(form: Form, cells: Iterator[Cell]) -> Any:
    if form.kind is Series:
        return Series(next(cells), *form.details)
    if form.kind is Frame:
        labels, *others = form.details
        return Frame(labels, tuple(next(cells) for _ in labels), *others)
    if form.kind is Array:
        shape, *others = form.details
        own = [next(cells) for _ in range(int(np.prod(shape)))]
        exprs = as_objects(cell.expr for cell in own).reshape(shape)
        return Array(exprs, own[0].dtype if own else np.dtype(float), *others)
    items = [_assembled(item, cells) for item in form.items]
    if form.kind is Row:
        return Row(items[0])
    if form.kind is RowList:
        return RowList(items[0], form.details)
    if form.kind is dict:
        return dict(zip(form.details, items, strict=True))
    if dataclasses.is_dataclass(form.kind):
        instance = object.__new__(form.kind)
        for name, item in zip(form.details, items, strict=True):
            object.__setattr__(instance, name, item)
        return instance
    if form.kind is object:
        return scalar(next(cells))
    return getattr(form.kind, "_make", form.kind)(items)


def chosen(condition: Expr, yes: Cell, no: Cell) -> Cell:
    """Where the types differ, the result has the one that a column of both would have."""
    if yes.expr.op == no.expr.op == "time" and yes.expr.data != no.expr.data:
        return Cell(where(condition, yes.expr.cast(OBJECT), no.expr.cast(OBJECT)), OBJECT)
    if yes.expr.dtype == no.expr.dtype and (
        yes.dtype is no.dtype or str(yes.dtype) == str(no.dtype)
    ):
        return Cell(where(condition, yes.expr, no.expr), yes.dtype)
    kinds = {yes.expr.dtype.kind, no.expr.dtype.kind}
    is_plain = all(isinstance(cell.dtype, np.dtype | type) for cell in (yes, no))
    dtype: Any = OBJECT
    if is_plain and (kinds <= set("iuf") or kinds == {"b"}):
        dtype = np.result_type(yes.expr.dtype, no.expr.dtype)
    elif is_plain and kinds == {"O"} and OBJECT not in (yes.dtype, no.dtype):
        return Cell(where(condition, yes.expr, no.expr), np.result_type(yes.dtype, no.dtype))
    expr = where(condition, yes.expr.cast(dtype), no.expr.cast(dtype))
    if dtype != OBJECT and isinstance(yes.dtype, type) and isinstance(no.dtype, type):
        dtype = next(kind for kind, own in PYTHON_TYPES.items() if own == dtype)
    return Cell(expr, dtype)
