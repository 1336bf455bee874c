"""What an operator or a universal function makes of one cell of each operand."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.state import fail, genuine, really
from mlflow_export.tracing.following.values import (
    WHOLE,
    Cell,
    cell_of,
)
from mlflow_export.tracing.library import objects, time_operators
from mlflow_export.tracing.library.broadcasting import elementwise, is_masked, is_pandas
from mlflow_export.tracing.symbols import numbers
from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    FALSE,
    FLOAT,
    INT,
    OBJECT,
    Expr,
    any_of,
    const,
)

UFUNCS: dict[str, Any] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.true_divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "neg": np.negative},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "invert": np.invert},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "abs": np.abs},
    **{"gt": np.greater, "ge": np.greater_equal, "pos": np.positive},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
OPERATORS = {ufunc: getattr(operator, f"__{name}__") for name, ufunc in UFUNCS.items()}
COMPARISONS = tuple(UFUNCS[name] for name in ("eq", "ne", "lt", "le", "gt", "ge"))
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_TWO = const(2, INT)
_ON_BITS = (*_LOGICAL, np.invert, np.left_shift, np.right_shift)
_DIVISIONS = (np.true_divide, np.floor_divide, np.remainder)

ON_TEXTS: list[Callable[[Any, Sequence[Expr]], Expr]] = []
"""Takes a universal function and leaves, one of which is an open text."""


def operate(ufunc: Any, cells: Sequence[Cell], by_pandas: bool) -> Cell:
    if own := time_operators.operate(ufunc, OPERATORS.get(ufunc, ufunc), cells, by_pandas):
        return own
    if any(isinstance(cell.dtype, pd.CategoricalDtype) for cell in cells):
        cells = _of_categories(ufunc, cells)
    if any(cell.expr.dtype == OBJECT for cell in cells):
        if ufunc is np.add and all(cell.dtype is BOOL for cell in cells):
            return _either_test(*(cell.expr for cell in cells))
        return _on_objects(ufunc, cells, by_pandas)
    if all(isinstance(cell.dtype, type) for cell in cells) and ufunc in OPERATORS:
        return _by_python(ufunc, [cell.expr for cell in cells])
    return _on_numbers(ufunc, cells, by_pandas)


def _either_test(first: Expr, second: Expr) -> Cell:
    """Truth values add up to True. A test of strings has objects only in a batch with None."""
    has_gap = objects.missing(first) | objects.missing(second)
    return Cell((truth(first) | truth(second)).cast(OBJECT).replace(has_gap, np.nan), BOOL)


def _on_numbers(ufunc: Any, cells: Sequence[Cell], by_pandas: bool) -> Cell:
    given = [_type_for_numpy(cell, cells) for cell in cells]
    kinds = [np.dtype(own).kind for own in given]
    if by_pandas and set(kinds) == {"b"}:
        if ufunc in (np.true_divide, np.floor_divide, np.power):
            raise genuine(NotImplementedError("the operator is not implemented for bool dtypes"))
        if ufunc in (np.negative, np.positive):
            return _on_numbers(np.invert, cells, True) if ufunc is np.negative else cells[0]
    *taken, dtype = really(ufunc.resolve_dtypes, (*given, None))
    if ufunc is np.power and given[0] == BOOL and given[1] is int and cells[1].expr is _TWO:
        return _on_numbers(np.square, cells[:1], by_pandas)
    if ufunc in COMPARISONS and taken[0].kind in "iu":
        taken = [INT, INT]
    for cell, own in zip(cells, taken, strict=True):
        if cell.dtype is int and cell.expr.op == "const":
            really(own.type, int(cell.expr.data))  # raises for one that the type cannot hold
    if ufunc is np.power and dtype.kind == "i":
        exponent = cells[1].expr.cast(FLOAT)
        fail(exponent < 0, ValueError("Integers to negative integer powers are not allowed"))
        if (largest := cells[1].expr).op != "const" or largest.data > 63:
            overflows = (exponent > 63) & (abs(cells[0].expr.cast(FLOAT)) > 1)
            fail(overflows, OverflowError("A power overflows"), is_limit=True)
    if any(is_masked(cell.dtype) for cell in cells):
        return _on_nullable(ufunc, [cell.expr for cell in cells], dtype)
    args = [cell.expr.cast(own) for cell, own in zip(cells, taken, strict=True)]
    result = numbers.computed(ufunc, args, dtype)
    if by_pandas and ufunc in _LOGICAL and "b" in kinds:
        result = result.cast(BOOL)
    meets_zeros = ufunc is np.floor_divide or (ufunc is np.remainder and kinds[1] != "b")
    if by_pandas and meets_zeros and dtype.kind in "iu" and args[1].equals(0) is not FALSE:
        a, b = (arg.cast(FLOAT) for arg in args)  # pandas turns to floats when it meets a zero
        result = result.cast(FLOAT).replace(b.equals(0), np.nan if ufunc is np.remainder else a / b)
    return Cell(result, WHOLE if _stays_whole(ufunc, cells) else result.dtype)


def _stays_whole(ufunc: Any, cells: Sequence[Cell]) -> bool:
    keeps = (np.add, np.subtract, np.multiply, np.floor_divide, np.remainder, np.negative, np.abs)
    others = [cell for cell in cells if cell.dtype is not WHOLE]
    are_whole = all(cell.expr.dtype.kind in "biu" for cell in others)
    is_exact = ufunc not in _DIVISIONS or (cells[1].expr.op == "const" and cells[1].expr.data)
    return ufunc in keeps and len(others) < len(cells) and are_whole and bool(is_exact)


def _type_for_numpy(cell: Cell, cells: Sequence[Cell]) -> Any:
    """Python's numbers give way to the type of an array."""
    if cell.dtype in (int, float) and isinstance(cell.dtype, type):
        return cell.dtype if not all(isinstance(c.dtype, type) for c in cells) else cell.expr.dtype
    return cell.dtype.numpy_dtype if is_masked(cell.dtype) else cell.expr.dtype


def _by_python(ufunc: Any, args: Sequence[Expr]) -> Cell:
    dtype = np.result_type(*(arg.dtype for arg in args), BOOL if ufunc in _LOGICAL else INT)
    is_whole_power = ufunc is np.power and args[1].op == "const" and 0 <= args[1].data <= 64
    if ufunc is np.true_divide or (ufunc is np.power and not is_whole_power):
        dtype = FLOAT
    args = [arg.cast(dtype) for arg in args]
    if ufunc in _DIVISIONS:
        fail(args[1].equals(0), ZeroDivisionError("division by zero"))
    result = numbers.computed(
        ufunc, args, really(ufunc.resolve_dtypes, (*[dtype] * len(args), None))[-1]
    )
    if ufunc in (np.multiply, np.power) and dtype == INT:
        size = numbers.computed(ufunc, [arg.cast(FLOAT) for arg in args], FLOAT)
        fail(abs(size) >= 2.0**63, OverflowError("An integer is past 64 bits"), is_limit=True)
    if ufunc is np.power and dtype == FLOAT:
        base, exponent = args
        fail(base.equals(0) & (exponent < 0), ZeroDivisionError("zero to a negative power"))
        is_finite = ~any_of(arg.is_nan() | arg.is_inf() for arg in args)
        fail(result.is_inf() & is_finite, OverflowError("the result is too large"))
        fail(result.is_nan() & is_finite, ValueError("A power is a complex number"), is_limit=True)
    return objects.by_python(result)


def _on_nullable(ufunc: Any, given: Sequence[Expr], dtype: np.dtype) -> Cell:
    nullable = pd.array(np.empty(0, dtype)).dtype
    args = [arg.cast(np.float32 if dtype == np.float32 else FLOAT) for arg in given]
    absent = any_of(arg.is_nan() for arg in args)
    if dtype.kind == "b" and ufunc in (*_LOGICAL, np.invert, np.add, np.multiply):
        result = numbers.computed(ufunc, [arg.cast(BOOL) for arg in args], BOOL)
        if ufunc in (np.bitwise_and, np.bitwise_or):  # one side may decide it, whatever the other
            absent &= ~any_of(arg.equals(ufunc is np.bitwise_or) for arg in args)
    elif dtype.kind in "iu" and (dtype.itemsize < 8 or ufunc in (*_ON_BITS, np.reciprocal)):
        whole = [arg.replace(absent, 1).cast(dtype) for arg in args]
        result = numbers.computed(ufunc, whole, dtype).cast(FLOAT).replace(absent, np.nan)
    else:
        result = numbers.computed(ufunc, args, BOOL if dtype.kind == "b" else args[0].dtype)
    if ufunc in (np.fmax, np.fmin, np.heaviside, np.float_power, np.hypot):  # they may drop a NaN
        result = result.replace(absent, np.nan)
    if dtype.kind in "iu" and ufunc in _DIVISIONS:
        result = result.replace(args[1].equals(0) & ~absent, 0)
    if dtype.kind == "b":
        result = result.cast(FLOAT).replace(absent, np.nan)
    return Cell(result, nullable)


def _of_categories(ufunc: Any, cells: Sequence[Cell]) -> Sequence[Cell]:
    if ufunc in (np.equal, np.not_equal):
        return [Cell(c.expr, c.expr.dtype) if hasattr(c.dtype, "ordered") else c for c in cells]
    dtype = next(cell.dtype for cell in cells if isinstance(cell.dtype, pd.CategoricalDtype))
    if ufunc not in COMPARISONS or not dtype.ordered or dtype.categories is None:
        raise Blocked("Arithmetic on a column of categories", "Cast it to numbers first.")
    ranks = [*range(len(dtype.categories)), np.nan]
    return [Cell(objects.position(c.expr, dtype.categories).look_up(ranks), FLOAT) for c in cells]


def _on_objects(ufunc: Any, cells: Sequence[Cell], by_pandas: bool) -> Cell:
    """Each leaf meets each leaf. pandas passes over what is missing; Python and NumPy do not."""
    exprs = [cell.expr for cell in cells]
    has_na = any(is_masked(c.dtype) or getattr(c.dtype, "na_value", None) is pd.NA for c in cells)
    if ufunc.__name__.startswith("logical_") or (by_pandas and ufunc in _LOGICAL and not has_na):
        flags = [truth(e) & ~objects.missing(e) if by_pandas else truth(e) for e in exprs]
        return Cell(numbers.computed(ufunc, flags, BOOL), BOOL)
    real = OPERATORS.get(ufunc, ufunc)
    if ufunc is np.invert and cells[0].dtype == BOOL:  # a test of strings, which gave None for None
        real = _negated

    def of_leaves(own: Sequence[Any]) -> Any:
        if by_pandas and any(not isinstance(v, Expr) and objects.is_absent(v) for v in own):
            if ufunc in COMPARISONS and not has_na:
                return ufunc is np.not_equal
            if len(own) > 1:
                return np.nan
        if not any(isinstance(value, Expr) for value in own):
            return real(*own)
        leaves = [value if isinstance(value, Expr) else cell_of(value).expr for value in own]
        if any(leaf.dtype == OBJECT and leaf.op != "const" for leaf in leaves):
            return ON_TEXTS[0](ufunc, leaves)
        if all(leaf.dtype != OBJECT for leaf in leaves) or "time" in set().union(
            *map(objects.kinds, leaves)
        ):
            is_plain = by_pandas and ufunc is np.invert
            typed = [Cell(e, e.dtype) if is_plain else objects.by_python(e) for e in leaves]
            return operate(ufunc, typed, by_pandas=False).expr
        if ufunc not in (np.equal, np.not_equal):
            real(*(own.data if own.op == "const" else 1.5 for own in leaves))  # it may raise
            raise Blocked("A number meets an object")
        return ufunc is np.not_equal

    def descend(done: Sequence[Any]) -> Any:
        if len(done) == len(exprs):
            return objects.each(const(0), lambda _: of_leaves(done), lambda _: None)
        return objects.each(exprs[len(done)], *[lambda own: descend([*done, own])] * 2)

    result = descend([])
    if has_na and ufunc in (*COMPARISONS, *_LOGICAL):
        return Cell(objects.unboxed(result, FLOAT), pd.BooleanDtype())
    if by_pandas:
        own = objects.inferred(result)
        return own if own.expr.dtype != OBJECT else Cell(result, own.dtype)
    return objects.by_python(result)


def _negated(flag: Any) -> bool:
    return not -flag  # the minus raises for None, as `~` does


def truth(expr: Expr) -> Expr:
    def of_leaf(leaf: Expr) -> Expr:
        if leaf.op == "time":
            return time_operators.truth(leaf)
        return ~objects.is_among(leaf, [""]) if leaf.dtype == OBJECT else leaf.cast(BOOL)

    return objects.test(expr, bool, of_leaf) if expr.dtype == OBJECT else of_leaf(expr)


def universal(ufunc: Any, *operands: Any, by_row: bool = False) -> Any:
    by_pandas = is_pandas(*operands)
    return elementwise(
        lambda *cells: operate(ufunc, cells, by_pandas), *operands, by_row=by_row, union=True
    )
