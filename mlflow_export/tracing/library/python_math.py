"""`math`, `round` and `bisect`, on one row's numbers."""

from __future__ import annotations

import bisect
import functools
import math
import operator
import sys
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.following.rules import (
    Method,
    function,
    method,
)
from mlflow_export.tracing.following.state import current, fail
from mlflow_export.tracing.following.values import (
    Cell,
    Scalar,
    cell_of,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.library.python import as_int, one_cell
from mlflow_export.tracing.symbols import numbers
from mlflow_export.tracing.symbols.expressions import FLOAT, OBJECT, Expr, all_of

_MOST_EXPONENT = math.log(sys.float_info.max)
_IN_NUMPY = {"pow": "power"} | {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2")}


@function(round)
def _round(value: Any, ndigits: int | None = None) -> Any:
    if not isinstance(value, Scalar):
        return current().call(Method(value, "round"), ndigits or 0)
    number = _number(value)
    if ndigits is None:
        return as_int(Scalar(Cell(numbers.rounded(number, 0), float)))
    is_numpy = isinstance(value.cell.dtype, np.dtype) and value.cell.dtype != OBJECT
    rounded = (numbers.rounded if is_numpy else numbers.rounded_by_python)(
        number, operator.index(ndigits)
    )
    return scalar(Cell(rounded, value.cell.dtype) if is_numpy else objects.by_python(rounded))


def _number(value: Any) -> Expr:
    expr = one_cell(value, "A function of math").expr if traced_in(value) else cell_of(value).expr
    if expr.dtype == OBJECT:
        is_none = objects.test(expr, lambda item: item is None or item is pd.NA, lambda _: False)
        fail(is_none, TypeError("must be a real number"))
    return objects.numeric(expr)


def _math(ufunc: Any, *values: Any) -> Any:
    if ufunc is np.log and len(values) == 2:
        return _math(ufunc, values[0]) / _math(ufunc, values[1])
    args = [_number(value).cast(FLOAT) for value in values]
    result = numbers.computed(ufunc, args, ufunc.resolve_dtypes((*[FLOAT] * len(args), None))[-1])
    if ufunc in (np.floor, np.ceil, np.trunc):
        return as_int(scalar(Cell(result, float)))
    if ufunc not in (np.fabs, np.radians, np.degrees, np.tanh, np.arctan, np.arctan2, np.hypot):
        is_finite = all_of(~arg.is_inf() & ~arg.is_nan() for arg in args)
        overflows = ufunc in (np.exp, np.expm1, np.power, np.sinh, np.cosh)
        fail(result.is_nan() & all_of(~a.is_nan() for a in args), ValueError("math domain error"))
        error = OverflowError("math range error") if overflows else ValueError("math domain error")
        # Asked of the argument where that is simple, since float32 would overflow sooner.
        is_past = args[0] > _MOST_EXPONENT if ufunc in (np.exp, np.expm1) else result.is_inf()
        fail(is_past & is_finite, error)
    return scalar(objects.by_python(result))


for _name, _real in vars(math).items():
    if (_own := _IN_NUMPY.get(_name, _name)) in {*numbers.FORMULAS} - {"remainder"}:
        function(_real)(functools.partial(_math, getattr(np, _own)))


@function(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    x, y = (_number(own).cast(FLOAT) for own in (a, b))
    gap = abs(x - y)
    is_near = (gap <= abs(x * rel_tol)) | (gap <= abs(y * rel_tol)) | (gap <= abs_tol)
    return scalar(Cell(x.equals(y) | (is_near & ~x.is_inf() & ~y.is_inf()), bool))


def _bisect(inclusive: bool, edges: Any, value: Scalar) -> Any:
    number = _number(value)
    count = numbers.count_below(number, edges, inclusive)
    return scalar(Cell(count if inclusive else count.replace(number.is_nan(), 0), int))


function(bisect.bisect_left)(functools.partial(_bisect, False))
function(bisect.bisect_right)(functools.partial(_bisect, True))


@method("is_integer", Scalar)
def _is_integer(value: Scalar) -> Any:
    number = _number(value).cast(FLOAT)
    return scalar(Cell(number.equals(number.apply("Floor")) & ~number.is_inf(), bool))
