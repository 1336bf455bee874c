"""Python's operators, NumPy's universal functions, and pandas' methods for both."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.batch_values import BatchValue
from mlflow_export.tracing.following.rules import Method, function, method
from mlflow_export.tracing.following.state import current, really
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    Row,
    RowList,
    Scalar,
    Series,
    Unknown,
    blockers_in,
)
from mlflow_export.tracing.library import batch, casts, objects
from mlflow_export.tracing.library.broadcasting import elementwise, is_by_row, is_pandas
from mlflow_export.tracing.library.operators import OPERATORS, UFUNCS, operate, universal
from mlflow_export.tracing.library.picked import on_picked
from mlflow_export.tracing.symbols import special
from mlflow_export.tracing.symbols.expressions import OBJECT, where

_METHODS = {
    **{"add": "add", "sub": "sub subtract", "mul": "mul multiply", "pow": "pow", "mod": "mod"},
    **{"truediv": "truediv div divide", "floordiv": "floordiv"},
    **{name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_KEEPS_FIRST = {np.maximum: np.greater_equal, np.minimum: np.less_equal}


@on_picked
def _operator(ufunc: Any, *operands: Any) -> Any:
    if (
        any(isinstance(own, BatchValue) for own in operands)
        and (result := batch.operate(OPERATORS[ufunc], operands)) is not NotImplemented
    ):
        return result
    if any(isinstance(own, Series | Frame | Array | Row | np.ndarray) for own in operands):
        return universal(ufunc, *operands)
    if all(isinstance(own, list | tuple | dict | int) for own in operands):
        return OPERATORS[ufunc](*operands)
    if blockers := blockers_in(operands):
        return Unknown(blockers)
    if ufunc is np.remainder and isinstance(operands[0], str):
        raise Blocked("A value is formatted as text")
    if any(isinstance(own, RowList | list | tuple) for own in operands):
        if ufunc in (np.equal, np.not_equal) and any(isinstance(own, Scalar) for own in operands):
            return ufunc is np.not_equal
        raise Blocked("An operator is applied to a list with an item for each row")
    return universal(ufunc, *operands)


@on_picked
def _ufunc(
    ufunc: Any, *operands: Any, out: Any = None, where: Any = True, dtype: Any = None
) -> Any:
    call = current().call
    if len(operands) > ufunc.nin:
        *given, out = operands
        operands = tuple(given)
    if dtype is not None:
        operands = tuple(_as_type(own, dtype) for own in operands)
    of_objects = any(isinstance(own, Array) and own.dtype == OBJECT for own in operands)
    if of_objects:  # most call a method of each object, which numbers lack
        really(ufunc, *[np.array([1], object)] * ufunc.nin)
    of_cells = functools.partial(_of_cells, ufunc, is_pandas(*operands), of_objects)
    result = elementwise(of_cells, *operands, union=True)
    if out is None and where is True:
        return result
    if not isinstance(out, Array):
        raise Blocked("`where` is used without an array for `out`", "Use np.where.")
    call(Method(out, "__become__"), call(np.where, where, result, out))
    if isinstance(result, Series | Frame):
        cells = out.flat_cells()
        return result.holding(cells) if isinstance(result, Frame) else result.holding(cells[0])
    return out


def _as_type(operand: Any, dtype: Any) -> Any:
    if is_pandas(operand):
        return casts.astype(operand, dtype)
    return current().call(np.asarray, operand, dtype)


def _of_cells(ufunc: Any, by_pandas: bool, of_objects: bool, *cells: Cell) -> Cell:
    if of_objects and ufunc in _KEEPS_FIRST:
        keeps = operate(_KEEPS_FIRST[ufunc], cells, by_pandas).expr
        return Cell(where(keeps, *map(casts.as_objects, cells)), OBJECT)
    if all(isinstance(cell.dtype, type) for cell in cells):
        cells = tuple(Cell(cell.expr, cell.expr.dtype) for cell in cells)
    return operate(ufunc, cells, by_pandas)


def _flexible(
    ufunc: Any, swapped: bool, table: Any, other: Any, axis: Any = "columns", fill_value: Any = None
) -> Any:
    def of_cells(a: Cell, b: Cell, filling: Cell | None = None) -> Cell:
        if filling is not None:  # where both are missing, the result is too
            is_alone = objects.missing(a.expr) ^ objects.missing(b.expr)
            a, b = (_filled(own, is_alone, filling) for own in (a, b))
        return operate(ufunc, (b, a) if swapped else (a, b), by_pandas=True)

    operands: Sequence[Any] = (table, other) if fill_value is None else (table, other, fill_value)
    return elementwise(of_cells, *operands, by_row=is_by_row(axis), union=True)


def _filled(cell: Cell, is_alone: Any, filling: Cell) -> Cell:
    is_missing = objects.missing(cell.expr)
    if is_missing.op == "const" and not is_missing.data:
        return cell
    return casts.put(is_alone & is_missing, filling, cell)


def _registered(real: Any, formula: Callable[..., Any]) -> None:
    """`formula` is given a way to call functions on stand-ins, and then the arguments."""
    function(real)(lambda *args: formula(current().call, *args))


def _parts(call: Any, x: Any) -> tuple[Any, Any]:
    whole = call(np.trunc, x * 1.0)
    return call(np.fmod, call(np.clip, x, -(2.0**53), 2.0**53), 1.0), whole


for _name, _own in UFUNCS.items():
    function(OPERATORS[_own])(functools.partial(_operator, _own))
    for _method in _METHODS.get(_name, "").split():
        method(_method, Series, Frame)(functools.partial(_flexible, _own, False))
        method(f"r{_method}", Series, Frame)(functools.partial(_flexible, _own, True))
for _own in (*vars(np).values(), *(getattr(scipy.special, name) for name in special.FORMULAS)):
    if isinstance(_own, np.ufunc) and _own.signature is None and _own.nout == 1:
        function(_own)(functools.partial(_ufunc, _own))
function(abs)(functools.partial(_operator, np.abs))
method("abs", Series, Frame, Row)(functools.partial(_operator, np.abs))
_registered(np.divmod, lambda call, a, b: (call(np.floor_divide, a, b), call(np.remainder, a, b)))
_registered(np.fix, lambda call, x: call(np.trunc, x))
_registered(np.isneginf, lambda call, x: call(np.equal, x, -np.inf))
_registered(np.isposinf, lambda call, x: call(np.equal, x, np.inf))
_registered(np.modf, _parts)
