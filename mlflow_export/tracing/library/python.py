"""Python's built-in functions."""

from __future__ import annotations

import copy
import functools
import math
import operator
import re
from typing import Any

import pandas as pd
import scipy.sparse

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following import calls
from mlflow_export.tracing.following.batch_values import BatchValue, Count, row_position
from mlflow_export.tracing.following.forms import chosen
from mlflow_export.tracing.following.loops import applied
from mlflow_export.tracing.following.rules import (
    METHODS,
    Method,
    attribute,
    function,
    method,
    rule_for,
)
from mlflow_export.tracing.following.state import current, decide, fail, genuine, really
from mlflow_export.tracing.following.values import (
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
    traced_in,
)
from mlflow_export.tracing.library import batch, casts, objects, strings, times
from mlflow_export.tracing.library.operators import truth
from mlflow_export.tracing.symbols.expressions import BOOL, FLOAT, INT, OBJECT, TRUE, Expr, all_of
from mlflow_export.tracing.symbols.times import Time

_SAMPLES = {"b": True, "i": 1, "u": 1, "f": 1.5, "O": ""}


def _sample(leaf: Expr) -> Any:
    return times.example(Time.of(leaf)) if leaf.dtype.kind in "mM" else _SAMPLES[leaf.dtype.kind]


def one_cell(value: Any, name: str) -> Cell:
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
    if (rule := rule_for(METHODS, value, "__bool__")) is not None:
        return rule(value)
    if isinstance(value, Series | Frame | Row):
        raise genuine(ValueError("The truth value of a Series or a DataFrame is ambiguous"))
    return decide(truth(one_cell(value, "bool").expr))


@function(float)
def _float(value: Any) -> Any:
    cell = one_cell(value, "float")
    is_none = objects.test(cell.expr, lambda item: item is None or item is pd.NA, lambda _: False)
    fail(is_none, TypeError("float() is given None"))
    return scalar(Cell(casts.cast(cell, FLOAT, by_pandas=True).expr, float))


@function(int)
def as_int(value: Any) -> Any:
    if isinstance(value, BatchValue):
        return value
    return scalar(Cell(casts.cast(one_cell(value, "int"), INT, by_pandas=True).expr, int))


@function(str, format)
def _str(value: Any, spec: str = "") -> Any:
    if not isinstance(value, Scalar):
        raise Blocked("A table is written as text")
    expr = value.cell.expr
    if re.fullmatch("(0[0-9]+)?d?", spec) and expr.dtype.kind in "iu":
        digits = Scalar(Cell(casts.as_text(expr), OBJECT))
        width = int(spec.rstrip("d") or 0)
        return current().call(Method(digits, "zfill"), width) if width else scalar(digits.cell)
    if spec:
        return finite(format, value, spec)
    return scalar(Cell(casts.as_text(expr), OBJECT))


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
        found = objects.test(
            times.boxed(value.cell.expr),
            lambda item: isinstance(item, kinds),
            lambda leaf: isinstance(_sample(leaf), kinds),
        )
        return decide(found)
    return really(issubclass, _type_of(value), kinds)


@function(operator.is_)
def _is(left: Any, right: Any) -> Any:
    operands: tuple[Any, Any] = (left, right) if isinstance(left, Traced) else (right, left)
    value, other = operands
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


@method("__hasattr__", Scalar)
def _hasattr(value: Scalar, name: str) -> bool:
    return hasattr(_type_of(value), name)


@function(ord)
def _ord(value: Scalar) -> Any:
    letters = list(map(chr, range(256)))

    def of_text(text: Expr) -> Expr:
        place = objects.position(text, letters)
        fail(place.equals(256), ValueError("ord is given no single Latin letter"), is_limit=True)
        return place

    return strings.on_value(value, ord, of_text)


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
    if len(values) == 1 and (rule := rule_for(METHODS, values[0], "__map__")) is not None:
        return rule(values[0], mapper)
    call, items = current().call, _zip(*values)
    if not isinstance(items, RowList):
        return iter([call(mapper, *item) for item in items])
    return RowList(applied(mapper, lambda: call(mapper, *items.item), items.rows), items.rows)


@function(sum)
def _sum(values: Any, start: Any = 0) -> Any:
    if (rule := rule_for(METHODS, values, "__sum__")) is not None:
        return start + rule(values)
    return functools.reduce(operator.add, _each_of(values, "The sum"), start)


def _quantifier(wanted: bool, values: Any) -> Any:
    if (rule := rule_for(METHODS, values, "__quantifier__")) is not None:
        return rule(values, wanted)
    if isinstance(items := listed(values), RowList):
        holds = truth(cell_of(items.item).expr) ^ (not wanted)
        return batch.somewhere(holds & items.rows.mask, negated=not wanted)
    flags = [truth(cell_of(i).expr) if isinstance(i, Scalar) else TRUE ^ (not i) for i in items]
    return scalar(Cell(all_of(flag ^ wanted for flag in flags) ^ wanted, bool))


function(any)(functools.partial(_quantifier, True))
function(all)(functools.partial(_quantifier, False))


def _extreme(beats: Any, *values: Any, key: Any = None, default: Any = None) -> Any:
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
function(math.prod)(lambda values: functools.reduce(operator.mul, _each_of(values, "The product")))
function(divmod)(lambda a, b: (a // b, a % b))
function(pow)(lambda a, b: a**b)


@function(sorted)
def _sorted(values: Any, key: Any = None, reverse: bool = False) -> Any:
    keyed = None if key is None else functools.partial(current().call, key)
    return sorted(_each_of(values, "The order"), key=keyed, reverse=reverse)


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


@method("item tolist", Scalar)
def _item(value: Scalar) -> Any:
    return scalar(objects.by_python(value.cell.expr))
