"""`astype`, and the conversions that pandas makes by itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.rules import function, method
from mlflow_export.tracing.following.state import assuming, fail, genuine, really
from mlflow_export.tracing.following.values import WHOLE, Array, Cell, Frame, Row, Scalar, Series
from mlflow_export.tracing.library import objects, texts, time_reading
from mlflow_export.tracing.library.broadcasting import array_of, elementwise, is_masked
from mlflow_export.tracing.library.operators import truth
from mlflow_export.tracing.symbols.expressions import BOOL, FLOAT, INT, OBJECT, Expr, make, where


def typed(cell: Cell) -> Cell:
    """A single value, as the column that pandas makes of it."""
    if isinstance(cell.dtype, type):
        return Cell(cell.expr, cell.expr.dtype)
    return objects.inferred(cell.expr) if cell.dtype == OBJECT and not cell.expr.varies else cell


def as_objects(cell: Cell) -> Expr:
    """The objects that Python code gets from a column."""
    expr = cell.expr
    if is_masked(cell.dtype) and expr.dtype != OBJECT:
        plain = expr.replace(expr.is_nan(), 0).cast(cell.dtype.numpy_dtype)
        return plain.cast(OBJECT).replace(expr.is_nan(), pd.NA)
    if cell.dtype is WHOLE:
        whole = expr.replace(expr.is_nan(), 0).cast(INT)
        return whole.cast(OBJECT).replace(expr.is_nan(), np.nan)
    return expr.cast(OBJECT)


def cast(cell: Cell, wanted: Any, by_pandas: bool) -> Cell:
    dtype = really(pd.api.types.pandas_dtype if by_pandas else np.dtype, wanted)
    expr = cell.expr
    if isinstance(dtype, pd.CategoricalDtype):
        return _categories(cell, dtype)
    if dtype == OBJECT:
        return Cell(as_objects(cell), OBJECT)
    if dtype.kind in "mM" or expr.dtype.kind in "mM":
        return time_reading.cast(cell, dtype, by_pandas)
    if isinstance(dtype, pd.StringDtype) or dtype.kind == "U":
        return _strings(cell, dtype, by_pandas)
    if dtype.kind not in "biuf" or dtype == np.float16:
        raise Blocked(f"A cast to {dtype}", "Cast to float32, float64, int64, bool or str.")
    if is_masked(dtype):
        number = _parsed(expr, FLOAT).cast(np.float32 if dtype == "Float32" else FLOAT)
        if dtype.kind != "f" and not is_masked(cell.dtype):
            is_whole = number.equals(number.apply("Floor")) & ~number.is_inf()
            fits = number.equals(0) | number.equals(1) if dtype.kind == "b" else is_whole
            if expr.dtype.kind in "fO" or dtype.kind == "b":
                fail(~fits & ~number.is_nan(), TypeError(f"a value does not fit {dtype}"))
        elif dtype.kind != "f" and cell.dtype.kind != "b":
            whole = number.cast(BOOL if dtype.kind == "b" else INT).cast(FLOAT)
            number = whole.replace(number.is_nan(), np.nan)
        return Cell(number, dtype)
    if dtype == BOOL:
        if is_masked(cell.dtype):
            fail(expr.is_nan(), ValueError("cannot convert NA to bool"))
        return Cell(truth(expr), dtype)
    if dtype.kind != "f" and (by_pandas or cell.dtype == OBJECT) and expr.dtype.kind == "f":
        require_finite(expr)
    return Cell(_parsed(expr, dtype), dtype)


def require_finite(expr: Expr) -> None:
    fail(expr.is_nan() | expr.is_inf(), ValueError("cannot convert NaN or infinity to an integer"))


def _parsed(expr: Expr, dtype: np.dtype) -> Expr:
    if expr.dtype != OBJECT:
        return expr.cast(dtype)

    def known(item: Any) -> Any:
        if dtype.kind == "f":
            return np.nan if objects.is_absent(item) else float(item)
        return int(item)

    def other(leaf: Expr) -> Expr:
        if leaf.dtype == OBJECT:
            return texts.as_number(leaf, int if dtype.kind != "f" else float)
        if dtype.kind != "f":
            require_finite(leaf)
        return leaf

    return objects.unboxed(objects.each(expr, known, other), dtype)


def as_text(expr: Expr, known: Callable[[Any], Any] = str) -> Expr:
    def other(leaf: Expr) -> Expr:
        if leaf.dtype == BOOL:
            return leaf.cast(INT).look_up(["False", "True"], OBJECT)
        if leaf.dtype.kind in "iu":
            return make("digits", OBJECT, leaf.cast(INT))
        if leaf.dtype != OBJECT:
            raise Blocked(
                "A float or a time is written as text", "Keep it a number, or cast it to int."
            )
        return leaf

    return objects.each(expr, known, other)


def _strings(cell: Cell, dtype: Any, by_pandas: bool) -> Cell:
    def known(item: Any) -> Any:
        if isinstance(dtype, pd.StringDtype):
            return dtype.na_value if objects.is_absent(item) else str(item)
        return str(item) if by_pandas else str(np.array([str(item)], dtype)[0])

    expr = as_text(as_objects(cell), known)
    if by_pandas:
        return Cell(expr, OBJECT if dtype.kind == "U" else dtype)
    every = objects.options(expr)
    if every is None and dtype.itemsize:
        expr = texts.changed(expr, {"op": "slice", "stop": dtype.itemsize // 4}, known)
    return Cell(expr, dtype if dtype.itemsize or every is None else np.array(every).dtype)


def _categories(cell: Cell, dtype: pd.CategoricalDtype) -> Cell:
    if dtype.categories is None:
        if isinstance(cell.dtype, pd.CategoricalDtype):
            return cell
        return Cell(objects.inferred(cell.expr).expr, dtype)
    return categorical(objects.position(cell.expr, dtype.categories), dtype)


def categorical(index: Expr, dtype: pd.CategoricalDtype) -> Cell:
    """`index` is a category's place, or their number for a missing value."""
    return Cell(index.look_up([*dtype.categories.tolist(), np.nan], OBJECT), dtype)


def put(mask: Expr, new: Cell, old: Cell, upcasts: bool = True) -> Cell:
    """A column with `new` where `mask` holds. It keeps its type if that can hold `new`."""
    ours, theirs = old.expr.dtype, objects.kinds(new.expr)
    if new.expr.op == "unknown" or old.expr.op == "unknown":
        return Cell(
            where(
                mask, *(objects.unboxed(objects.each(c.expr, id, id), FLOAT) for c in (new, old))
            ),
            FLOAT,
        )
    if ours.kind in "mM":
        return time_reading.put(mask, new, old)
    if isinstance(old.dtype, pd.CategoricalDtype) and old.dtype.categories is not None:
        is_new = ~objects.is_among(new.expr, [*old.dtype.categories, np.nan])
        fail(mask & is_new, TypeError("the value is not one of the categories"))
    if ours == OBJECT:
        is_text = isinstance(old.dtype, pd.StringDtype)
        keeps = not is_text or theirs <= {"text", *objects.MISSING}
        if not keeps and not upcasts:
            fail(mask, TypeError(f"the value does not fit {old.dtype}"))
        with assuming(mask):
            values = _strings(new, old.dtype, True).expr if is_text and keeps else as_objects(new)
        return Cell(where(mask, values, old.expr), old.dtype if keeps else OBJECT)
    kind = old.dtype.kind if hasattr(old.dtype, "kind") else ours.kind
    allowed = {"bool"} if kind == "b" else {"int", "float"}
    if not theirs <= allowed | (objects.MISSING if kind != "b" or is_masked(old.dtype) else set()):
        if not upcasts or is_masked(old.dtype):
            fail(mask, TypeError(f"the value does not fit {old.dtype}"))
        return Cell(where(mask, as_objects(new), as_objects(old)), OBJECT)
    value = objects.numeric(new.expr)
    if kind in "iu" and value.dtype.kind == "f":
        is_whole = value.equals(value.apply("Floor"))
        if not upcasts or is_masked(old.dtype):
            fail(
                mask & ~is_whole & ~value.is_nan(), TypeError(f"the value does not fit {old.dtype}")
            )
        if not is_masked(old.dtype) and not (is_whole.op == "const" and is_whole.data):
            return Cell(where(mask, value.cast(FLOAT), old.expr.cast(FLOAT)), FLOAT)
    if upcasts and not isinstance(new.dtype, type) and not is_masked(old.dtype):
        ours = np.result_type(ours, value.dtype) if value.op != "const" else ours
    return Cell(
        where(mask, value.cast(ours), old.expr.cast(ours)),
        old.dtype if is_masked(old.dtype) else ours,
    )


@method("astype", Series, Row, Frame)
def astype(table: Any, dtype: Any, errors: str = "raise") -> Any:
    if errors != "raise":
        raise Blocked("astype with errors='ignore' depends on the other rows", "Use pd.to_numeric.")
    if not isinstance(table, Frame):
        return elementwise(lambda cell: cast(cell, dtype, by_pandas=True), table)
    if not isinstance(dtype, Mapping | pd.Series):
        table = table.clone()
        table.dummies = tuple(own.of_type(dtype) for own in table.dummies)
        dtype = dict.fromkeys(table.labels, dtype)
    if absent := [label for label in dict(dtype) if label not in table.labels]:
        raise genuine(KeyError(absent[0]))
    return table.with_pairs(
        (
            label,
            astype(Series(cell, label, table.rows), dtype[label]).cell if label in dtype else cell,
        )
        for label, cell in table.pairs()
    )


@method("astype", Array, Scalar)
def array_as(array: Any, dtype: Any, copy: bool = True) -> Any:
    result = elementwise(lambda cell: cast(cell, dtype, by_pandas=False), array)
    if np.dtype(dtype) == OBJECT and isinstance(result, Array):
        cells = (Cell(expr.cast(OBJECT), OBJECT) for expr in result.exprs.flat)
        return array_of(cells, result.exprs.shape, result.axis, result.rows)
    return result


for _type in (np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.float32, np.float64):
    function(_type)(functools.partial(array_as, dtype=_type))


@function(pd.to_numeric)
def _to_numeric(values: Any, errors: str = "raise", downcast: Any = None) -> Any:
    if downcast is not None or errors not in ("raise", "coerce"):
        raise Blocked("to_numeric chooses its type by the batch here", "Leave `downcast` out.")

    def known(item: Any) -> Any:
        return pd.to_numeric(pd.Series([item], dtype=object), errors=errors).iloc[0]

    def other(leaf: Expr) -> Expr:
        return texts.as_number(leaf, errors) if leaf.dtype == OBJECT else leaf

    def of_cell(cell: Cell) -> Cell:
        if cell.expr.dtype != OBJECT:
            return cell
        number = objects.numeric(objects.each(cell.expr, known, other))
        return Cell(number, number.dtype)

    return elementwise(of_cell, values)


@method("infer_objects", Series, Frame)
def _infer_objects(table: Any) -> Any:
    return elementwise(lambda c: objects.inferred(c.expr) if c.dtype == OBJECT else c, table)
