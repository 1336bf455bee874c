"""Python's built-in functions and `math`."""

from __future__ import annotations

import bisect
import copy
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following import calls
from mlflow_export.tracing.following.forms import chosen
from mlflow_export.tracing.following.loops import applied
from mlflow_export.tracing.following.rules import Method, attribute, function, method
from mlflow_export.tracing.following.state import current, decide, fail, genuine, really
from mlflow_export.tracing.following.values import (
    Array,
    BatchValue,
    Cell,
    Count,
    Frame,
    Row,
    RowList,
    Scalar,
    Series,
    Traced,
    Unknown,
    cell_of,
    row_position,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import batch, casts, objects, strings, times
from mlflow_export.tracing.library.operators import truth
from mlflow_export.tracing.symbols import numbers
from mlflow_export.tracing.symbols.expressions import BOOL, FLOAT, INT, OBJECT, TRUE, Expr, all_of
from mlflow_export.tracing.symbols.times import Time

_SAMPLES = {"b": True, "i": 1, "u": 1, "f": 1.5, "O": ""}


def _sample(leaf: Expr) -> Any:
    return times.example(Time.of(leaf)) if leaf.dtype.kind in "mM" else _SAMPLES[leaf.dtype.kind]


def _one(value: Any, name: str) -> Cell:
    if not isinstance(value, Scalar | Unknown):
        if isinstance(value, Array) and value.axis is None and value.exprs.size == 1:
            return value.flat_cells()[0]
        advice = "Keep it a column, and use astype or NumPy's functions on it."
        raise Blocked(f"{name}() takes a value out of a column, which ends the trace", advice)
    return cell_of(value)


@function(bool, operator.truth)
def _bool(value: Any) -> Any:
    if isinstance(value, Count):
        return bool(batch.operate(operator.gt, [value, 0]))
    if isinstance(value, Unknown):
        return bool(value)
    if isinstance(value, RowList):
        return bool(batch.somewhere(value.rows.mask))
    if not isinstance(value, Traced):
        return len(value) > 0
    if isinstance(value, Series | Frame | Row):
        raise genuine(ValueError("The truth value of a Series or a DataFrame is ambiguous"))
    return decide(truth(_one(value, "bool").expr))


@function(float)
def _float(value: Any) -> Any:
    cell = _one(value, "float")
    is_none = objects.test(cell.expr, lambda item: item is None or item is pd.NA, lambda _: False)
    fail(is_none, TypeError("float() is given None"))
    return scalar(Cell(casts.cast(cell, FLOAT, by_pandas=True).expr, float))


@function(int)
def _int(value: Any) -> Any:
    if isinstance(value, BatchValue):
        return value
    return scalar(Cell(casts.cast(_one(value, "int"), INT, by_pandas=True).expr, int))


@function(str, format)
def _str(value: Any, spec: str = "") -> Any:
    if not isinstance(value, Scalar):
        raise Blocked("A table is written as text")
    if spec not in ("", "d", "s"):
        return finite(format, value, spec)
    return scalar(Cell(casts.as_text(value.cell.expr), OBJECT))


@function(round)
def _round(value: Any, ndigits: int | None = None) -> Any:
    if not isinstance(value, Scalar):
        return current().call(Method(value, "round"), ndigits or 0)
    number = _number(value)
    if ndigits is None:
        return _int(Scalar(Cell(numbers.rounded(number, 0), float)))
    is_numpy = isinstance(value.cell.dtype, np.dtype) and value.cell.dtype != OBJECT
    rounded = (numbers.rounded if is_numpy else numbers.rounded_by_python)(
        number, operator.index(ndigits)
    )
    return scalar(Cell(rounded, value.cell.dtype) if is_numpy else objects.by_python(rounded))


def _number(value: Any) -> Expr:
    expr = _one(value, "A function of math").expr if traced_in(value) else cell_of(value).expr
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
        return _int(scalar(Cell(result, float)))
    if ufunc not in (np.fabs, np.radians, np.degrees, np.tanh, np.arctan, np.arctan2, np.hypot):
        is_finite = all_of(~arg.is_inf() & ~arg.is_nan() for arg in args)
        overflows = ufunc in (np.exp, np.expm1, np.power, np.sinh, np.cosh)
        fail(result.is_nan() & all_of(~a.is_nan() for a in args), ValueError("math domain error"))
        error = OverflowError("math range error") if overflows else ValueError("math domain error")
        fail(result.is_inf() & is_finite, error)
    return scalar(objects.by_python(result))


for _name, _real in vars(math).items():
    _own = {
        "pow": "power",
        "asin": "arcsin",
        "acos": "arccos",
        "atan": "arctan",
        "atan2": "arctan2",
    }
    if _own.get(_name, _name) in {*numbers.FORMULAS} - {"remainder"}:
        function(_real)(functools.partial(_math, getattr(np, _own.get(_name, _name))))


def _type_of(value: Any) -> Any:
    """For a value whose type differs between rows, a branch is taken."""
    if isinstance(value, Array) and value.is_sparse:
        return scipy.sparse.csr_matrix
    if not isinstance(value, Scalar):
        return value.stands_for if isinstance(value, Traced) else type(value)
    expr, dtype = times.boxed(value.cell.expr), value.cell.dtype
    if expr.dtype.kind in "biuf":
        return dtype if isinstance(dtype, type) else expr.dtype.type
    kinds = objects.each(expr, type, lambda leaf: type(_sample(leaf)))
    *first, last = dict.fromkeys(objects.options(kinds) or ())
    return next((kind for kind in first if decide(objects.is_among(kinds, [kind]))), last)


@function(type)
def _type(value: Any) -> Any:
    return Unknown(value.blockers) if type(value) is Unknown else _type_of(value)


attribute("__class__", Traced)(_type)


@function(isinstance)
def _isinstance(value: Any, kinds: Any) -> Any:
    if type(value) is Unknown:
        return value
    if isinstance(value, Scalar) and value.cell.expr.dtype == OBJECT:
        known = lambda item: isinstance(item, kinds)  # noqa: E731
        found = objects.test(times.boxed(value.cell.expr), known, lambda leaf: known(_sample(leaf)))
        return decide(found)
    return really(issubclass, _type_of(value), kinds)


@function(operator.is_)
def _is(left: Any, right: Any) -> Any:
    value, other = (left, right) if isinstance(left, Traced) else (right, left)
    if isinstance(value, Unknown):
        return False if isinstance(value, BatchValue) else value
    if isinstance(other, Traced) or objects.kind_of(other) not in (
        *objects.MISSING,
        "bool",
        "other",
    ):
        raise Blocked("`is` compares two values", "Use ==.")
    expr = times.boxed(value.cell.expr)
    if expr.dtype != OBJECT and value.cell.dtype is not bool:
        return False

    def of_leaf(leaf: Expr) -> Any:
        return leaf.dtype == BOOL and type(other) is bool and leaf.equals(other)

    return decide(objects.test(expr, lambda item: item is other, of_leaf))


@function(len)
def _len(value: Any) -> Any:
    if isinstance(value, Scalar):
        return strings.length(value)
    return current().call(Method(value, "__len__")) if isinstance(value, Traced) else len(value)


def listed(value: Any) -> Any:
    """A list, or a `RowList`."""
    if isinstance(value, RowList) or type(value) is Unknown:
        return value
    if isinstance(value, Traced):
        return current().call(Method(value, "__iter__"))
    return list(value)


function(list)(listed)
function(tuple)(lambda value: tuple(own) if isinstance(own := listed(value), list) else own)


def _each_of(value: Any, name: str) -> Any:
    if isinstance(items := listed(value), RowList):
        raise OtherRows(f"{name} of all rows")
    if isinstance(items, Unknown):
        raise Blocked(name)
    return items


@function(zip)
def _zip(*values: Any, strict: bool = False) -> Any:
    lists = [listed(value) for value in values]
    if all(isinstance(own, list) for own in lists):
        return list(zip(*lists, strict=strict))
    if not all(isinstance(own, RowList) for own in lists):
        raise OtherRows("Matching rows to a sequence by their position")
    rows = functools.reduce(lambda rows, own: rows.shared_with(own.rows), lists, lists[0].rows)
    return RowList(tuple(own.item for own in lists), rows)


@function(enumerate)
def _enumerate(value: Any, start: int = 0) -> Any:
    if not isinstance(items := listed(value), RowList):
        return list(enumerate(items, start))
    position = row_position(items.rows)
    return RowList((Unknown(position.blockers) if start else position, items.item), items.rows)


@function(map, always=True)
def _map(mapper: Any, *values: Any) -> Any:
    call, items = current().call, _zip(*values)
    if not isinstance(items, RowList):
        return iter([call(mapper, *item) for item in items])
    return RowList(applied(mapper, lambda: call(mapper, *items.item), items.rows), items.rows)


@function(sum)
def _sum(values: Any, start: Any = 0) -> Any:
    return functools.reduce(operator.add, _each_of(values, "The sum"), start)


def _quantifier(wanted: bool, values: Any) -> Any:
    if isinstance(items := listed(values), RowList):
        holds = truth(cell_of(items.item).expr) ^ (not wanted)
        return batch.somewhere(holds & items.rows.mask, negated=not wanted)
    flags = [truth(cell_of(i).expr) if isinstance(i, Scalar) else TRUE ^ (not i) for i in items]
    return scalar(Cell(all_of(flag ^ wanted for flag in flags) ^ wanted, bool))


function(any)(functools.partial(_quantifier, True))
function(all)(functools.partial(_quantifier, False))


def _extreme(beats: Callable[[Any, Any], Any], *values: Any, key: Any = None) -> Any:
    """The first one stays unless a later one beats it, which is how Python treats NaN."""
    best, *others = values if len(values) > 1 else _each_of(values[0], "The extreme")
    call = current().call
    for other in others:
        wins = beats(*(own if key is None else call(key, own) for own in (other, best)))
        if key is None and isinstance(wins, Scalar):
            best = scalar(chosen(truth(wins.cell.expr), cell_of(other), cell_of(best)))
        elif isinstance(wins, Unknown):
            return wins
        elif wins:
            best = other
    return best


function(max)(functools.partial(_extreme, operator.gt))
function(min)(functools.partial(_extreme, operator.lt))
function(divmod)(lambda a, b: (a // b, a % b))
function(pow)(lambda a, b: a**b)


@function(sorted)
def _sorted(values: Any, key: Any = None, reverse: bool = False) -> Any:
    keyed = None if key is None else functools.partial(current().call, key)
    return sorted(_each_of(values, "The order"), key=keyed, reverse=reverse)  # type: ignore[type-var,arg-type]


@function(copy.copy, copy.deepcopy)
def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_copy, value))
    return value.clone() if isinstance(value, Traced) else value


@function(calls.FINITE)
def finite(real: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Any pure function of a value that is one of a known few is a table of its own results."""
    traced = traced_in([args, kwargs])
    value = traced[0] if len(traced) == 1 and any(arg is traced[0] for arg in args) else None
    if not isinstance(value, Scalar) or objects.options(value.cell.expr) is None:
        raise Blocked(f"{calls.purity.name_of(real)} cannot be followed")

    def known(item: Any) -> Any:
        return cell_of(real(*(item if arg is value else arg for arg in args), **kwargs)).expr

    return scalar(objects.by_python(objects.each(value.cell.expr, known, id)))


def _bisect(inclusive: bool, edges: Any, value: Scalar) -> Any:
    number = _number(value)
    count = numbers.count_below(number, edges, inclusive)
    return scalar(Cell(count if inclusive else count.replace(number.is_nan(), 0), int))


function(bisect.bisect_left)(functools.partial(_bisect, False))
function(bisect.bisect_right)(functools.partial(_bisect, True))


@method("item tolist", Scalar)
def _item(value: Scalar) -> Any:
    return scalar(objects.by_python(value.cell.expr))


@method("is_integer", Scalar)
def _is_integer(value: Scalar) -> Any:
    number = _number(value).cast(FLOAT)
    return scalar(Cell(number.equals(number.apply("Floor")) & ~number.is_inf(), bool))
