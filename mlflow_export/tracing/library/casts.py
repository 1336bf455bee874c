"""`astype`, and the conversions that pandas makes by itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.rules import function, method
from mlflow_export.tracing.following.state import assuming, fail, genuine, really
from mlflow_export.tracing.following.values import WHOLE, Array, Cell, Frame, Row, Scalar, Series
from mlflow_export.tracing.library import numerals, objects, texts, time_casts, time_parts
from mlflow_export.tracing.library.broadcasting import array_of, elementwise, is_masked
from mlflow_export.tracing.library.operators import truth
from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    FALSE,
    FLOAT,
    INT,
    OBJECT,
    TRUE,
    Expr,
    make,
    unknown,
    where,
)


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
        return time_casts.cast(cell, dtype, by_pandas)
    if isinstance(dtype, pd.StringDtype) or dtype.kind == "U":
        return _strings(cell, dtype, by_pandas)
    if dtype.kind not in "biuf" or dtype == np.float16:
        raise Blocked(f"A cast to {dtype}", "Cast to float32, float64, int64, bool or str.")
    if is_masked(dtype):
        if isinstance(cell.dtype, pd.StringDtype):
            texts.require_plain_numbers(expr, dtype)
        return Cell(_nullable(cell, dtype), dtype)
    if dtype == BOOL:
        if is_masked(cell.dtype):
            fail(expr.is_nan(), ValueError("cannot convert NA to bool"))
        return Cell(truth(expr), dtype)
    if dtype.kind != "f" and expr.dtype.kind == "f":
        if by_pandas or cell.dtype == OBJECT:
            require_finite(expr)
        if by_pandas and dtype.kind == "u" and not is_masked(cell.dtype):
            fail(expr < 0, ValueError(f"cannot cast a negative number to {dtype}"))
        _require_range(expr, dtype)
    return Cell(_parsed(expr, dtype), dtype)


def _require_range(expr: Expr, dtype: np.dtype) -> None:
    """What else a float becomes depends on the processor."""
    is_inside = abs(expr) < 2.0 ** (63 if dtype.itemsize == 8 or dtype == np.uint32 else 31)
    error = ValueError(f"A value that is NaN or too large is cast to {dtype}")
    fail(~is_inside, error, is_limit=True)


def _nullable(cell: Cell, dtype: Any) -> Expr:
    number = _parsed(cell.expr, FLOAT).cast(np.float32 if dtype == "Float32" else FLOAT)
    own = cell.dtype.numpy_dtype if is_masked(cell.dtype) else cell.expr.dtype
    if dtype.kind == "f" or np.can_cast(own, dtype.numpy_dtype):
        return number
    if is_masked(cell.dtype):
        whole = number.replace(number.is_nan(), 0).cast(dtype.numpy_dtype)
        return whole.cast(FLOAT).replace(number.is_nan(), np.nan)
    fits = _fits(number, dtype.numpy_dtype)
    fail(~fits & ~number.is_nan(), TypeError(f"a value does not fit {dtype}"))
    return number


def _fits(value: Expr, dtype: np.dtype) -> Expr:
    """Whether `dtype` holds it without loss."""
    if np.can_cast(value.dtype, dtype):
        return TRUE
    if dtype.kind == "f":
        return value.cast(dtype).cast(value.dtype).equals(value) | value.is_nan()
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    number = value.cast(FLOAT)
    return number.equals(number.apply("Floor")) & (number >= low) & (number < high + 1)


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
        if leaf.dtype.kind == "f":
            return numerals.decimal(leaf).replace(leaf.is_nan(), known(np.nan))
        if leaf.dtype != OBJECT:
            return time_parts.as_text(leaf, known(pd.NaT))
        return leaf

    return objects.each(expr, known, other)


def _may_be_integers(expr: Expr) -> bool:
    """Whether pandas keeps these floats as integers in a batch without a gap, as after `map`."""
    if expr.op == "Where":
        return any(_may_be_integers(own) for own in expr.args[1:] if own.op != "const")
    if expr.op == "lookup":
        return not np.nansum(abs(expr.data) % 1)
    return expr.op == "Cast" and expr.args[0].dtype.kind in "iu"


def _strings(cell: Cell, dtype: Any, by_pandas: bool) -> Cell:
    def known(item: Any) -> Any:
        if isinstance(dtype, pd.StringDtype):
            return dtype.na_value if objects.is_absent(item) else str(item)
        return str(item) if by_pandas else str(np.array([str(item)], dtype)[0])

    if cell.dtype is WHOLE:
        reason = ValueError("A gap makes pandas write a batch's integers as 1.0 and not 1")
        fail(cell.expr.is_nan(), reason, is_limit=True)
    elif by_pandas and cell.dtype == FLOAT and _may_be_integers(cell.expr):
        raise OtherRows(
            "Whether 1 is written as '1' or '1.0'", "Fill the gaps, and cast to int first."
        )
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
        return Cell(unknown(mask.blockers | new.expr.blockers | old.expr.blockers), FLOAT)
    if ours.kind in "mM":
        return time_casts.put(mask, new, old)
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
            _reject(mask, new, old, upcasts)
        return Cell(where(mask, as_objects(new), as_objects(old)), OBJECT)
    return _put_number(mask, new, old, upcasts)


def _reject(unfit: Expr, new: Cell, old: Cell, upcasts: bool) -> None:
    """An assignment of a constant raises even if it chooses no row."""
    is_certain = not upcasts and new.expr.op == "const" and unfit is not FALSE
    fail(TRUE if is_certain else unfit, TypeError(f"the value does not fit {old.dtype}"))


def _put_number(mask: Expr, new: Cell, old: Cell, upcasts: bool) -> Cell:
    value, dtype = objects.numeric(new.expr), old.expr.dtype
    is_weak = new.dtype is float and dtype.kind == "f" and not is_masked(old.dtype)
    held = old.dtype.numpy_dtype if is_masked(old.dtype) else dtype
    fits = TRUE if is_weak else _fits(value, held)
    if is_masked(old.dtype):
        if held.kind != "f":
            _reject(mask & ~fits & ~value.is_nan(), new, old, upcasts)
    elif not upcasts:
        if is_masked(new.dtype):
            fits &= ~value.is_nan() & np.can_cast(new.dtype.numpy_dtype, dtype, "same_kind")
            value = value.replace(~fits, 0)
        elif dtype.kind in "iu" and value.dtype.kind == "f" and fits is not TRUE:
            # NaN, and a column of whole floats that are too large, still turn it into floats.
            fits = (fits if value.op == "const" else _fits(value, INT)) | value.is_nan()
            dtype = np.result_type(dtype, value.dtype)
        _reject(mask & ~fits, new, old, upcasts)
    elif fits is not TRUE:
        is_whole = value.op == "const" and value.dtype.kind == dtype.kind == "i"
        needed = np.min_scalar_type(-abs(value.data) - 1) if is_whole else value.dtype
        dtype = np.result_type(dtype, needed)
    result = where(mask, value.cast(dtype), old.expr.cast(dtype))
    return Cell(result, old.dtype if is_masked(old.dtype) else dtype)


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
    if not copy and isinstance(array, Array) and array.dtype == np.dtype(dtype):
        return array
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
            return cast(cell, INT, by_pandas=True) if cell.expr.dtype.kind in "mM" else cell
        number = objects.numeric(objects.each(cell.expr, known, other))
        return Cell(number, number.dtype)

    return elementwise(of_cell, values)


@method("infer_objects", Series, Frame)
def _infer_objects(table: Any) -> Any:
    return elementwise(lambda c: objects.inferred(c.expr) if c.dtype == OBJECT else c, table)
