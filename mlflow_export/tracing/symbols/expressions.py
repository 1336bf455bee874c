"""Formulas for one value of one row. Equal formulas are the same object.

An operation is named for its ONNX operator, or is one of these:

| op | value |
|---|---|
| `const` | `data` |
| `input` | a column of the graph, at the `Place` in `data` |
| `lookup` | the item of the array `data` that the argument names |
| `place` | the argument's position among the keys in `data`, or their number |
| `block`, `part` | several columns, written by the function `data[0]`; one of those |
| `recipe` | what the steps in `data` make of a text or a date |
| `digits` | a whole number as a text |
| `padded`, `decimal`, `joined` | texts that are only looked up (`library/numerals.py`) |
| `box` | the argument, as a Python object |
| `time` | a moment or a duration: the parts of a `times.Time`, the last of which is `missing` |
| `unknown` | what cannot be followed, because of the blockers in `data` |
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mlflow_export.tracing.blockers import Blocker

OBJECT, BOOL, INT, FLOAT = (np.dtype(kind) for kind in (object, bool, np.int64, np.float64))


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in ("Abs", "Add", "Ceil", "Exp", "Floor", "Log")},
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sqrt", "Tanh", "Where")},
    **{name: getattr(np, name.lower()) for name in ("Log1p", "Log2", "Log10", "Expm1", "Fmod")},
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    **{"Sub": np.subtract, "Mul": np.multiply, "Div": _quotient, "Neg": np.negative},
    **{"Pow": np.power, "Mod": np.mod, "Round": np.rint, "Atan": np.arctan, "Cast": np.asarray},
    **{"Less": np.less, "Greater": np.greater, "GreaterOrEqual": np.greater_equal},
    **{"Equal": np.equal, "IsNaN": np.isnan, "IsInf": np.isinf, "box": np.asarray},
    "BitwiseAnd": np.bitwise_and,
}
_KNOWN: weakref.WeakValueDictionary[Any, Expr] = weakref.WeakValueDictionary()


class Expr:
    """Made by `make`. Numbers that meet it in an operator take its type."""

    __slots__ = ("__weakref__", "args", "blockers", "data", "depth", "dtype", "op", "varies")

    def __init__(self, op: str, dtype: np.dtype, args: tuple[Expr, ...], data: Any) -> None:
        self.op, self.dtype, self.args, self.data = op, dtype, args, data
        self.depth: int = 1 + max((arg.depth for arg in args), default=0)
        self.varies: bool = any(a.varies for a in args) or (op == "input" and not data.is_param)
        """It may differ between the rows of one call."""
        self.blockers: frozenset[Blocker] = data if op == "unknown" else frozenset()
        for arg in args:
            if arg.blockers:
                self.blockers |= arg.blockers

    def like(self, other: Any) -> Expr:
        return other.cast(self.dtype) if isinstance(other, Expr) else const(other, self.dtype)

    def apply(self, op: str, *others: Any, dtype: Any = None) -> Expr:
        return make(op, self.dtype if dtype is None else dtype, self, *map(self.like, others))

    def cast(self, dtype: Any) -> Expr:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return ~self.equals(0)
        return make("box" if dtype == OBJECT else "Cast", dtype, self)

    def __add__(self, other: Any) -> Expr:
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> Expr:
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> Expr:
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> Expr:
        """Whole numbers are rounded towards zero."""
        return self.apply("Div", other)

    def __mod__(self, other: Any) -> Expr:
        """For whole numbers, and a divisor that is not zero."""
        return self.apply("Mod", other)

    def __floordiv__(self, other: Any) -> Expr:
        """For whole numbers, and a divisor that is not zero."""
        return (self - self % other) / other

    def __neg__(self) -> Expr:
        return self.apply("Neg")

    def __abs__(self) -> Expr:
        return self.apply("Abs")

    def __lt__(self, other: Any) -> Expr:
        return self.apply("Less", other, dtype=BOOL)

    def __gt__(self, other: Any) -> Expr:
        return self.apply("Greater", other, dtype=BOOL)

    def __ge__(self, other: Any) -> Expr:
        return self.apply("GreaterOrEqual", other, dtype=BOOL)

    def __le__(self, other: Any) -> Expr:
        return self.like(other) >= self

    def __and__(self, other: Any) -> Expr:
        return self.apply("And", other)

    def __or__(self, other: Any) -> Expr:
        return self.apply("Or", other)

    def __xor__(self, other: Any) -> Expr:
        return self.apply("Xor", other)

    def __invert__(self) -> Expr:
        return self.apply("Not")

    def equals(self, other: Any) -> Expr:
        return ~(self ^ other) if self.dtype == BOOL else self.apply("Equal", other, dtype=BOOL)

    def is_nan(self) -> Expr:
        return self.apply("IsNaN", dtype=BOOL) if self.dtype.kind == "f" else FALSE

    def is_inf(self) -> Expr:
        return self.apply("IsInf", dtype=BOOL) if self.dtype.kind == "f" else FALSE

    def replace(self, condition: Expr, other: Any) -> Expr:
        """`other` where `condition` holds, and else this."""
        return make("Where", self.dtype, condition, self.like(other), self)

    def look_up(self, table: Any, dtype: Any = None) -> Expr:
        table = as_objects(table) if dtype == OBJECT else np.asarray(table, dtype)
        return make("lookup", table.dtype, self, data=table)


def as_objects(items: Iterable[Any]) -> np.ndarray:
    """A vector, even where the items are tuples."""
    return np.fromiter(items, object)


def key_of(data: Any) -> Any:
    """Equal only for values that no operation tells apart, as some do 0, 0.0, -0.0 and False."""
    if isinstance(data, np.ndarray):
        items = tuple(map(key_of, data.flat)) if data.dtype == OBJECT else data.tobytes()
        return data.dtype, data.shape, items
    if isinstance(data, tuple | list):
        return tuple(map(key_of, data))
    if isinstance(data, dict):
        return key_of(tuple(data.items()))
    if data is None or isinstance(data, int | float | str | np.generic):
        return type(data), repr(data)
    return (type(data), data) if isinstance(data, Hashable) else id(data)


def make(op: str, dtype: Any, *args: Expr, data: Any = None) -> Expr:
    dtype = np.dtype(dtype)
    if (simpler := _simplified(op, dtype, args, data)) is not None:
        return simpler
    key = (op, dtype, args, key_of(data))
    if (known := _KNOWN.get(key)) is None:
        known = _KNOWN[key] = Expr(op, dtype, args, data)
    return known


def const(value: Any, dtype: Any = OBJECT) -> Expr:
    dtype = np.dtype(dtype)
    return make("const", dtype, data=value if dtype == OBJECT else dtype.type(value))


def where(condition: Expr, yes: Expr, no: Expr) -> Expr:
    return no.replace(condition, yes)


def unknown(blockers: Iterable[Blocker], dtype: Any = FLOAT) -> Expr:
    return make("unknown", dtype, data=frozenset(blockers))


def any_of(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(Expr.__or__, conditions, FALSE)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(Expr.__and__, conditions, TRUE)


def _simplified(op: str, dtype: np.dtype, args: Sequence[Expr], data: Any) -> Expr | None:
    if op == "lookup":
        return _looked_up(args[0], data)
    if op not in ELEMENTWISE:
        return None
    if op not in ("Where", "box") and any(arg.dtype.kind in "mM" for arg in args):
        raise TypeError("a date or a duration is used as a number")
    if op == "Where" and (chosen := _chosen(dtype, *args)) is not None:
        return chosen
    if all(arg.op in ("const", "lookup") for arg in args):
        indices = {arg.args[0] for arg in args if arg.op == "lookup"}
        if len(indices) < 2 and len({len(a.data) for a in args if a.op == "lookup"}) < 2:
            tables = [a.data if a.op == "lookup" else _as_table(a) for a in args]
            with np.errstate(all="ignore"):
                table = ELEMENTWISE[op](*tables).astype(dtype)
            return indices.pop().look_up(table, dtype) if indices else const(table[0], dtype)
    first, last = args[0], args[-1]
    if op in ("And", "Or"):
        neutral, deciding = (TRUE, FALSE) if op == "And" else (FALSE, TRUE)
        if deciding in args or first is ~last:
            return deciding
        return first if last in (neutral, first) else last if first is neutral else None
    if op == "Xor" and (first.op == "const" or last.op == "const"):
        known, other = (first, last) if first.op == "const" else (last, first)
        return ~other if known.data else other
    if op == "Not" and first.op == "Not":
        return first.args[0]
    if op in ("IsNaN", "IsInf") and first.op == "Cast" and first.args[0].dtype.kind != "f":
        return FALSE
    if op == "IsNaN" and first.op == "Where" and first.args[1].op == "const":
        return where(first.args[0], first.args[1].is_nan(), first.args[2].is_nan())
    if op in ("Add", "Mul") and first.op == "const":  # where `thresholds` looks for a constant
        return make(op, dtype, last, first)
    return None


def _as_table(constant: Expr) -> np.ndarray:
    return as_objects([constant.data]) if constant.dtype == OBJECT else np.array([constant.data])


def _looked_up(index: Expr, table: np.ndarray) -> Expr | None:
    if index.op == "const":
        return const(table[index.data], table.dtype)
    if index.op == "lookup":
        return make("lookup", table.dtype, index.args[0], data=table[index.data])
    if not index.blockers and key_of(table[1:]) == key_of(table[:-1]):
        return const(table[0], table.dtype)
    return None


def _chosen(dtype: np.dtype, condition: Expr, yes: Expr, no: Expr) -> Expr | None:
    if condition is TRUE or yes is no:
        return yes
    if condition is FALSE:
        return no
    if condition.op == "Not":
        return make("Where", dtype, condition.args[0], no, yes)
    if dtype == BOOL:
        if no is condition:
            return condition & yes
        return (condition & yes) | (~condition & no)
    if yes.op == "Where" and yes.args[0] is condition:
        return make("Where", dtype, condition, yes.args[1], no)
    if no.op == "Where" and no.args[0] is condition:
        return make("Where", dtype, condition, yes, no.args[2])
    if yes.op == no.op == "time" and yes.data == no.data:
        parts = (where(condition, a, b) for a, b in zip(yes.args, no.args, strict=True))
        return make("time", dtype, *parts, data=no.data)
    return None


def ordered(roots: Iterable[Expr], done: Any = ()) -> list[Expr]:
    """`roots` and what they are made of, down to what is `done`. Arguments come first."""
    found: dict[Expr, None] = {}
    left = list(roots)[::-1]
    while left:
        if (expr := left.pop()) not in found and expr not in done:
            found[expr] = None
            left += expr.args[::-1]
    return sorted(found, key=lambda expr: expr.depth)


def substituted(roots: Sequence[Expr], changes: Mapping[Expr, Expr]) -> list[Expr]:
    new = dict(changes)
    for expr in ordered(roots, changes):
        args = tuple(new[arg] for arg in expr.args)
        same = all(a is b for a, b in zip(args, expr.args, strict=True))
        new[expr] = expr if same else make(expr.op, expr.dtype, *args, data=expr.data)
    return [new[root] for root in roots]


def implied(condition: Expr, truth: bool) -> dict[Expr, Expr]:
    """The conditions whose truth follows plainly from that of `condition`."""
    found, left = {}, [(condition, truth)]
    while left:
        own, holds = left.pop()
        found[own], found[~own] = (TRUE, FALSE) if holds else (FALSE, TRUE)
        if own.op == "Not":
            left.append((own.args[0], not holds))
        elif own.op == ("And" if holds else "Or"):
            left += [(arg, holds) for arg in own.args]
    return found


TRUE, FALSE = const(True, BOOL), const(False, BOOL)
