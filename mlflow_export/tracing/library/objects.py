"""Formulas for strings, None and other objects.

Such a formula is a tree of `Where`. A leaf is a constant, a table, a boxed number or time, or a
text that comes from an input, which is never missing. What is done to a constant or to each item
of a table is done by the real function, so only boxes and texts need rules.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.following.state import assuming, fail
from mlflow_export.tracing.following.values import PYTHON_TYPES, Cell
from mlflow_export.tracing.symbols.emit import Place
from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    FALSE,
    FLOAT,
    INT,
    OBJECT,
    TRUE,
    Expr,
    const,
    key_of,
    make,
    unknown,
    where,
)
from mlflow_export.tracing.symbols.numbers import count_below, minimum

STR = pd.Series(["a"]).dtype
"""The type that pandas gives a column of strings."""
NUMBERS = {"bool", "int", "float"}
MISSING = {"none", "nan", "na"}
NOTHING = const(type("Nothing", (float,), {})("nan"))
"""In place of a value whose computation raises."""
ON_TIMES: dict[str, Any] = {}
"""`inferred` and `position` for moments and durations, which `times.py` builds on this module."""
FINDERS: dict[str, Callable[[Expr, Sequence[str]], Expr]] = {}
"""For a leaf that is no string in a graph, by its operation: its place among distinct texts."""
_FEW_KEYS = 32
_KINDS: dict[str, Any] = {
    "text": str,
    "time": datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64,
    "bool": bool | np.bool_,
    "int": int | np.integer,
    "float": float | np.floating,
}


def text_at(place: Place) -> Expr:
    return with_blanks(make("input", OBJECT, data=place))


def with_blanks(text: Expr) -> Expr:
    """For a leaf that may spell None or NaN."""
    kind = make("place", INT, text, data=(None, np.nan))
    return text.replace(
        kind.look_up([True, True, False]), kind.look_up([None, np.nan, np.nan], OBJECT)
    )


def is_absent(value: Any) -> bool:
    return (found := pd.isna(value)) is True or found is np.True_


def kind_of(value: Any) -> str:
    if not is_absent(value):
        return next((kind for kind, own in _KINDS.items() if isinstance(value, own)), "other")
    return "none" if value is None else "nan" if isinstance(value, _KINDS["float"]) else "na"


def plain(text: str) -> str:
    """`str` would give the name of a member of an Enum of strings."""
    return str.__str__(text)


def leaves(expr: Expr) -> Iterator[Expr]:
    seen, left = set(), [expr]
    while left:
        if (own := left.pop()) not in seen:
            seen.add(own)
            if own.dtype == OBJECT and own.op in ("Where", "box"):
                left += own.args[-2:]
            else:
                yield own


def options(expr: Expr) -> list[Any] | None:
    """All that it can be, unless that is open."""
    own = list(leaves(expr))
    if any(leaf.op not in ("const", "lookup") for leaf in own):
        return None
    return [item for leaf in own for item in _items(leaf)]


def _items(leaf: Expr) -> list[Any]:
    if leaf.op == "lookup":
        return list(leaf.data.tolist())
    return [leaf.data if leaf.dtype == OBJECT else leaf.data.item()]


def kinds(expr: Expr) -> set[str]:
    found: set[str] = set()
    for leaf in leaves(expr):
        if leaf.dtype == OBJECT and leaf.op in ("const", "lookup"):
            found.update(map(kind_of, _items(leaf)))
        else:
            names = {"b": "bool", "i": "int", "u": "int", "f": "float", "O": "text"}
            found.add(names.get(leaf.dtype.kind, "time"))
    return found


def each(expr: Expr, known: Callable[[Any], Any], other: Callable[[Expr], Any]) -> Expr:
    """The objects that `known` makes of each constant, and `other` of each number, time or text.

    Either gives a value or a formula. Where `known` raises, the source does.
    """
    if expr.op == "unknown":
        return unknown(expr.blockers, OBJECT)
    if expr.op == "const":
        return _of_items(const(0, INT), _items(expr), known)
    if expr.op == "lookup":
        return _of_items(expr.args[0], _items(expr), known)
    if expr.dtype != OBJECT or expr.op != "Where":
        return each(expr.args[0], known, other) if expr.op == "box" else _boxed(other(expr))
    condition, yes, no = expr.args
    with assuming(condition):
        first = each(yes, known, other)
    with assuming(~condition):
        return _either(condition, first, each(no, known, other))


def _either(condition: Expr, yes: Expr, no: Expr) -> Expr:
    return no if yes is NOTHING else yes if no is NOTHING else where(condition, yes, no)


def _boxed(value: Any) -> Expr:
    return value.cast(OBJECT) if isinstance(value, Expr) else const(value)


def _of_items(index: Expr, items: Sequence[Any], known: Callable[[Any], Any]) -> Expr:
    places: dict[Any, list[int]] = {}
    for place, item in enumerate(items):
        places.setdefault(key_of(item), []).append(place)
    results: list[Any] = [None] * len(items)
    failures: dict[type, tuple[Exception, list[int]]] = {}
    formulas = []

    def among(own: list[int]) -> Expr:
        return index.look_up(np.isin(np.arange(len(items)), own))

    for own in places.values():
        try:
            with assuming(among(own) if len(places) <= 64 else TRUE):
                result = known(items[own[0]])
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            if hasattr(error, "traced_at"):
                raise
            failures.setdefault(type(error), (error, []))[1].extend(own)
            continue
        if isinstance(result, Expr) and result.op != "const":
            formulas.append((among(own), result))
            continue
        for place in own:
            results[place] = _items(result)[0] if isinstance(result, Expr) else result
    for failure, own in failures.values():
        fail(among(own), failure)
    unset = {place for _, own in failures.values() for place in own}
    for when, _ in formulas:
        unset.update(np.flatnonzero(when.data).tolist() if when.op == "lookup" else ())
    unset |= {place for place, result in enumerate(results) if result is NOTHING.data}
    filler = next((result for p, result in enumerate(results) if p not in unset), NOTHING.data)
    tree = index.look_up([filler if p in unset else r for p, r in enumerate(results)], OBJECT)
    for when, formula in formulas:
        tree = _either(when, _boxed(formula), tree)
    return tree


def unboxed(expr: Expr, dtype: Any) -> Expr:
    """For objects that are all numbers, or missing."""
    if expr.dtype != OBJECT or expr.op == "box":
        return (expr if expr.dtype != OBJECT else expr.args[0]).cast(dtype)
    if expr.op == "unknown":
        return unknown(expr.blockers, dtype)
    if expr.op == "Where":
        return where(expr.args[0], unboxed(expr.args[1], dtype), unboxed(expr.args[2], dtype))
    blank = np.nan if np.dtype(dtype).kind == "f" else 0
    table = [blank if is_absent(item) else item for item in _items(expr)]
    return expr.args[0].look_up(table, dtype) if expr.op == "lookup" else const(table[0], dtype)


def test(expr: Expr, known: Callable[[Any], Any], other: Callable[[Expr], Any]) -> Expr:
    return unboxed(each(expr, known, other), BOOL)


def missing(expr: Expr) -> Expr:
    if expr.dtype == OBJECT:
        return test(expr, is_absent, lambda leaf: leaf.dtype != OBJECT and missing(leaf))
    if expr.op == "Where" and expr.dtype.kind in "mM":  # of different zones
        return where(expr.args[0], *map(missing, expr.args[1:]))
    return expr.args[-1] if expr.op == "time" else expr.is_nan()


def is_blank(expr: Expr, blank: Any) -> Expr:
    """Whether an object is that one of None, NaN and NA."""
    return test(expr, lambda item: kind_of(item) == kind_of(blank), lambda _: False)


def present(expr: Expr) -> Expr:
    """For where the source has raised for a missing value."""
    return each(expr, lambda item: NOTHING.data if is_absent(item) else item, lambda leaf: leaf)


def natural(expr: Expr) -> Expr:
    """As numbers, where the objects are numbers of one kind, or may be missing."""
    own = kinds(expr) if expr.dtype == OBJECT else {"other"}
    if own in ({"bool"}, {"int"}):
        return unboxed(expr, BOOL if own == {"bool"} else INT)
    is_float = own <= {"int", "float", "nan", "none"} and own != {"none"}
    return unboxed(expr, FLOAT) if is_float else expr


def inferred(expr: Expr) -> Cell:
    """The column that pandas makes of these objects. One that may lack a value is of floats."""
    expr = natural(expr)
    if expr.dtype != OBJECT:
        return Cell(expr, expr.dtype)
    own = kinds(expr)
    if own - MISSING == {"time"}:
        return ON_TIMES["inferred"](expr)
    if own - MISSING != {"text"} or STR == OBJECT:
        return Cell(expr, OBJECT)
    return Cell(each(expr, lambda own: np.nan if is_absent(own) else plain(own), lambda t: t), STR)


def by_python(expr: Expr) -> Cell:
    """One value of Python's own types."""
    own = kinds(expr)
    expr = natural(expr) if own <= {*NUMBERS, "nan"} else expr
    if expr.dtype.kind not in "biuf":
        return Cell(expr, expr.dtype)
    kind = {"b": bool, "f": float}.get(expr.dtype.kind, int)
    return Cell(expr.cast(PYTHON_TYPES[kind]), kind)


def numeric(expr: Expr) -> Expr:
    """With NaN for what is missing. The source raises for anything else."""
    if expr.dtype != OBJECT:
        return expr

    def number(item: Any) -> Any:
        if kind_of(item) not in NUMBERS | MISSING:
            raise TypeError("a value is not a number")
        return item

    def leaf(own: Expr) -> Any:
        return own if own.dtype.kind in "biuf" else each(const(""), number, leaf)

    expr = each(expr, number, leaf)
    own = kinds(expr)
    return unboxed(expr, BOOL if own == {"bool"} else INT if own <= {"bool", "int"} else FLOAT)


def position(expr: Expr, keys: Sequence[Any], blanks_alike: bool = True) -> Expr:
    """Its place among `keys` by Python's equality, or their number.

    None finds None, and a float's NaN finds NaN; with `blanks_alike` they find any missing key.
    """
    places: dict[Any, int] = {}
    for place, key in enumerate(keys):
        places.setdefault((kind_of, kind_of(key)) if is_absent(key) else key, place)
    absent = [places[kind_of, kind] for kind in ("nan", "none", "na") if (kind_of, kind) in places]

    def known(item: Any) -> int:
        if not is_absent(item):
            return places.get(item, len(keys))
        is_alike = blanks_alike or (item is not None and expr.dtype == OBJECT)
        others = absent if is_alike else []
        return places.get((kind_of, kind_of(item)), [*others, len(keys)][0])

    def other(leaf: Expr) -> Expr:
        if leaf.dtype.kind in "mM":
            return ON_TIMES["position"](leaf, keys, known(pd.NaT))
        if leaf.dtype != OBJECT:
            numbers = {key: place for key, place in places.items() if kind_of(key) in NUMBERS}
            return _among_numbers(leaf, numbers, len(keys)).replace(leaf.is_nan(), known(np.nan))
        texts = {plain(key): place for key, place in places.items() if isinstance(key, str)}
        if not texts:
            return const(len(keys), INT)
        if leaf.op in FINDERS:
            found = FINDERS[leaf.op](leaf, list(texts))
        else:
            found = make("place", INT, leaf, data=tuple(texts))
        return found.look_up([*texts.values(), len(keys)])

    return unboxed(each(expr, known, other), INT)


def _among_numbers(expr: Expr, places: dict[Any, int], otherwise: int) -> Expr:
    dtype = FLOAT if expr.dtype.kind == "f" else INT
    keys = sorted(k for k in places if dtype == FLOAT or (abs(k) < 2**63 and k == int(k)))
    table, expr = [*(places[key] for key in keys), otherwise], expr.cast(dtype)
    if not keys:
        return const(otherwise, INT)
    if len(keys) <= _FEW_KEYS:
        return make("place", INT, expr, data=tuple(map(dtype.type, keys))).look_up(table)
    nearest = minimum(count_below(expr, np.array(keys, dtype), False), const(len(keys) - 1, INT))
    return nearest.look_up(table[:-1]).replace(
        ~nearest.look_up(keys, dtype).equals(expr), otherwise
    )


def is_among(expr: Expr, keys: Sequence[Any], blanks_alike: bool = True) -> Expr:
    if not len(keys):
        return FALSE
    return position(expr, keys, blanks_alike).look_up([True] * len(keys) + [False])


def as_one_table(expr: Expr) -> Expr:
    """Where it is one of a known few, a look-up in those: every target can compute the index."""
    if expr.op != "Where" or (known := options(expr)) is None:
        return expr
    distinct = list({key_of(item): item for item in known}.values())
    places = {key_of(item): place for place, item in enumerate(distinct)}
    return unboxed(each(expr, lambda item: places[key_of(item)], id), INT).look_up(distinct, OBJECT)
