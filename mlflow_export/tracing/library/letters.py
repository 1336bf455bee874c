"""Comprehensions over the characters of a string, such as `sum(c.isdigit() for c in text)`.

The comprehension is followed for one character that stands for all. Its formulas are then worked
out for every code point, which gives classes of characters that a recipe can count or keep.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mlflow_export.graphs.onnx.text.characters import ASSIGNED_BELOW, bounds_where
from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.loops import applied
from mlflow_export.tracing.following.rules import function, method
from mlflow_export.tracing.following.state import block, current
from mlflow_export.tracing.following.values import (
    Accessor,
    Cell,
    Rows,
    Scalar,
    Unknown,
    blocked,
    blockers_in,
    cell_of,
)
from mlflow_export.tracing.library.phrases import as_string
from mlflow_export.tracing.library.records import is_record
from mlflow_export.tracing.library.strings import TESTS, length, on_value
from mlflow_export.tracing.library.texts import do
from mlflow_export.tracing.symbols.expressions import (
    ELEMENTWISE,
    FALSE,
    INT,
    OBJECT,
    Expr,
    as_objects,
    make,
    ordered,
)

_ADVICE = "Write it as sum(c.isdigit() for c in text), or as len(re.findall('[0-9]', text))."


@dataclass
class Letters:
    """What a loop over a string gets. Only a comprehension of its own can be followed with it."""

    text: Scalar

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        block("A loop goes through the characters of a string", _ADVICE)
        raise StopIteration


@dataclass(eq=False, repr=False)
class Yields(Accessor):
    """What the comprehension gives, for each code point."""

    is_kept: np.ndarray
    is_itself: np.ndarray
    numbers: np.ndarray


@method("__loop__", Scalar)
def _letters(value: Scalar) -> Letters:
    return Letters(as_string(value, TypeError("the value is not iterable")))


@functools.cache
def _every_letter() -> np.ndarray:
    """The last one stands for all that follow it."""
    return as_objects(map(chr, range(ASSIGNED_BELOW + 1)))


def _value_of(expr: Expr, args: Sequence[np.ndarray]) -> Any:
    if expr.op == "const":
        return expr.data
    if expr.op in ELEMENTWISE:
        return np.asarray(ELEMENTWISE[expr.op](*args)).astype(expr.dtype)
    if expr.op == "lookup":
        return expr.data[args[0]]
    if expr.op == "place" and args[0].dtype == OBJECT:
        places = {key: place for place, key in enumerate(expr.data)}
        if all(max(key or " ") < chr(ASSIGNED_BELOW) for key in places if isinstance(key, str)):
            return np.array([places.get(own, len(places)) for own in args[0]])
    if expr.op == "recipe" and (op := expr.data[0]["op"]) in (*TESTS, "lower", "upper"):
        return np.fromiter(map(getattr(str, op), args[0]), expr.dtype)
    raise Blocked("What is asked of each character cannot be followed", _ADVICE)


def _for_every(letter: Expr, exprs: Sequence[Expr]) -> list[np.ndarray]:
    values = {letter: _every_letter()}
    for expr in ordered(exprs, values):
        values[expr] = _value_of(expr, [values[arg] for arg in expr.args])
    return [np.broadcast_to(values[expr], _every_letter().shape) for expr in exprs]


@method("__comprehension__", Letters)
def _comprehension(letters: Letters, func: Any) -> Any:
    return _yields(letters, func, lambda letter: list(current().call(func, iter([letter]))))


@function(filter)
def _filter(func: Any, text: Any) -> Any:
    if not isinstance(text, Scalar):
        return NotImplemented
    return _yields(_letters(text), func, lambda own: [own] if current().call(func, own) else [])


@method("__map__", Scalar)
def _map(text: Scalar, func: Any) -> Any:
    return _yields(_letters(text), func, lambda letter: [current().call(func, letter)])


def _yields(letters: Letters, func: Any, give: Callable[[Scalar], list[Any]]) -> Any:
    """`give`, which calls `func`, has the items for one character."""
    # Like no other formula, so that nothing that is known of the row decides a branch on it.
    letter = make("recipe", OBJECT, data=({"op": object()},))

    def run() -> Any:
        items = give(Scalar(Cell(letter, OBJECT)))
        if not items:
            return False, False, 0
        expr = cell_of(None if is_record(items[0]) else items[0]).expr
        if len(items) > 1 or (expr is not letter and expr.dtype.kind not in "bi"):
            error = Blocked("A character is turned into something other than a count", _ADVICE)
            return Unknown(expr.blockers or blocked(error))
        return True, expr is letter, 0 if expr is letter else Scalar(Cell(expr.cast(INT), int))

    path = current().paths[-1]
    guards, path.guards = path.guards, {}
    try:
        found = applied(func, run, Rows())
        if any(failed is not FALSE for failed in path.guards.values()):
            raise Blocked("What is asked of each character cannot be followed", _ADVICE)
    finally:
        path.guards = guards
    if blockers := blockers_in(found):
        return Unknown(blockers)
    return Yields(letters.text, *_for_every(letter, [cell_of(own).expr for own in found]))


def _only(text: Scalar, stays: np.ndarray) -> Any:
    return on_value(
        text,
        lambda item: "".join(own for own in item if stays[min(ord(own), ASSIGNED_BELOW)]),
        lambda leaf: do(leaf, "replace_class", bounds=bounds_where(~stays), new="", runs=False),
    )


def _count(found: Yields, counts: np.ndarray) -> Any:
    kept = _only(found.subject, counts)
    return length(kept) if isinstance(kept, Scalar) else len(kept)


@method("__sum__", Yields)
def _sum(found: Yields) -> Any:
    if found.is_itself.any():
        raise Blocked("Characters are added up", _ADVICE)
    weights = np.unique(found.numbers[found.numbers != 0]).tolist()
    return sum(weight * _count(found, found.numbers == weight) for weight in weights)


@method("__quantifier__", Yields)
def _quantifier(found: Yields, wanted: bool) -> Any:
    is_true = found.is_itself | (found.numbers != 0)
    count = _count(found, found.is_kept & (is_true == wanted))
    return count > 0 if wanted else count == 0


@method("__join__", Yields)
def _join(found: Yields, separator: str) -> Any:
    if separator or (found.is_kept != found.is_itself).any():
        raise Blocked("Characters are changed and joined", "Use re.sub or str.replace.")
    return _only(found.subject, found.is_kept)


method("__len__", Yields)(lambda found: _count(found, found.is_kept))
