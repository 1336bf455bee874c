"""Numbers as text. No recipe starts from a number, so its text is computed on by arithmetic.

Beside `digits` there are three leaves that a graph can look up among keys, but not write:
`padded` (a whole number and the width for `zfill`), `decimal` (a float) and `joined` (two texts).
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mlflow_export.tracing.blockers import Blocked, here
from mlflow_export.tracing.following.state import fail
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.library.keys import joint_position
from mlflow_export.tracing.symbols.expressions import (
    FLOAT,
    INT,
    OBJECT,
    Expr,
    const,
    make,
    where,
)
from mlflow_export.tracing.symbols.numbers import count_below, maximum, minimum

Step = Mapping[str, Any]
OF_INTEGERS = ("digits", "padded")
LEAVES = (*OF_INTEGERS, "decimal", "joined")
_POWERS = 10 ** np.arange(19)
_TABULATED = 3  # a slice of up to so many characters is a table, on which any method works
_CASES = ("lower", "upper", "casefold")
_STRIPS = ("strip", "lstrip", "rstrip")


def _unwritten(op: str, *args: Expr) -> Expr:
    what = "A text that is made of a number is used as more than a category"
    return make(op, OBJECT, *args, data=here(what, "Pass it to an encoder, or to map or isin."))


def joined(first: Expr, second: Expr) -> Expr:
    return _unwritten("joined", first, second)


def decimal(number: Expr) -> Expr:
    """`str` of a float. One that was computed may be an integer in a batch without gaps."""
    given = number
    while given.op == "Where" and given.args[1].op == "const":
        given = given.args[2]
    if given.op != "input" or number.dtype != FLOAT:
        raise Blocked("A computed float is written as text", "Keep it a number, or cast it to int.")
    return _unwritten("decimal", number)


def is_made_of_numbers(expr: Expr) -> bool:
    return expr.dtype == OBJECT and any(leaf.op in LEAVES for leaf in objects.leaves(expr))


def _length(text: Expr) -> Expr:
    number = text.args[0]
    length = count_below(abs(number), _POWERS[1:], inclusive=True) + 1 + (number < 0).cast(INT)
    return maximum(length, text.args[1]) if text.op == "padded" else length


def _place_in(length: Expr, end: int | None, default: Expr) -> Expr:
    if end is None:
        return default
    return maximum(length + end, const(0, INT)) if end < 0 else minimum(length, const(end, INT))


def _power(exponent: Expr) -> Expr:
    return minimum(exponent, const(len(_POWERS) - 1, INT)).look_up(_POWERS)


def _sliced(text: Expr, start: int | None, stop: int | None) -> Expr:
    number, length, zero = text.args[0], _length(text), const(0, INT)
    first, last = _place_in(length, start or None, zero), _place_in(length, stop, length)
    count = maximum(last - first, zero)
    has_sign = (number < 0) & first.equals(0) & (count > 0)
    figures = count - has_sign.cast(INT)
    part = (abs(number) / _power(length - last)).replace(length - last >= len(_POWERS), 0)
    part = part.replace(figures < len(_POWERS), part % _power(figures))
    start = start or 0
    most = -start if start < 0 else None if stop is None or stop < 0 else stop - start
    if most is not None and most <= _TABULATED:
        return _tabulated(has_sign, figures, part, max(most, 0))
    signed = part.replace(has_sign, -part)
    if text.op == "digits" and not start:
        result = make("digits", OBJECT, signed)
    else:
        error = ValueError("A slice of a padded number is a negative zero")
        fail(has_sign & part.equals(0) & (figures > 0), error, is_limit=True)
        result = _unwritten("padded", signed, count)
    return where(figures.equals(0), has_sign.cast(INT).look_up(["", "-"], OBJECT), result)


def _tabulated(has_sign: Expr, figures: Expr, part: Expr, most: int) -> Expr:
    texts = ["", *(f"{n:0{width}}" for width in range(1, most + 1) for n in range(10**width))]
    signed = [f"-{text}" for text in texts if len(text) < most]
    starts = np.cumsum([0, *_POWERS[:most]])
    place = figures.look_up(starts) + part + has_sign.cast(INT) * len(texts)
    return place.look_up([*texts, *signed], OBJECT)


def _of_whole(text: Expr, step: Step) -> Expr | None:
    op, own = step["op"], step.get("text", "")
    is_plain_strip = op in _STRIPS and not re.search("[-0-9]", step.get("chars") or "")
    if op in _CASES or is_plain_strip or (op == "replace" and re.search("[^-0-9]", step["old"])):
        return text
    if op == "length":
        return _length(text)
    if op == "slice":
        return _sliced(text, step.get("start"), step.get("stop"))
    if op == "zfill":
        return _unwritten("padded", text.args[0], maximum(const(step["width"], INT), _length(text)))
    if op in ("starts_with", "ends_with") and own:
        ends = (None, len(own)) if op == "starts_with" else (-len(own), None)
        return objects.is_among(_sliced(text, *ends), [own])
    return text.args[0] >= 0 if op in ("isdigit", "isdecimal", "isnumeric") else None


def stepped(text: Expr, step: Step, of_any: Callable[[Expr, Step], Expr]) -> Expr:
    """For one of `LEAVES`. `of_any` applies a step to any leaf."""
    op = step["op"]
    if op in ("append", "prepend"):
        return joined(*(text, const(step["text"]))[:: 1 if op == "append" else -1])
    if text.op == "joined" and op in _CASES:
        parts = (
            const(getattr(own.data, op)()) if own.op == "const" else of_any(own, step)
            for own in text.args
        )
        return joined(*parts)
    if text.op == "decimal" and (op == "lower" or (op in _STRIPS and not step.get("chars"))):
        return text
    if text.op in OF_INTEGERS and (result := _of_whole(text, step)) is not None:
        return result
    raise Blocked(
        f"The string operation {op} is applied to a number's text",
        "Compute on the number, or look the text up with map.",
    )


def _read(reader: Callable[[str], Any], keys: Sequence[str]) -> list[tuple[str, Any]]:
    """Each key with its number, or with one that is written in another way."""
    found = dict.fromkeys(keys, reader("1"))
    for key in keys:
        with contextlib.suppress(ValueError):
            found[key] = reader(key)
    return list(found.items())


def _among_whole(text: Expr, keys: Sequence[str]) -> Expr:
    read = _read(int, keys)
    if text.op == "digits":
        return objects.position(text.args[0], [n if str(n) == key else "" for key, n in read])
    pairs = [(n, len(key)) if str(n).zfill(len(key)) == key else None for key, n in read]
    return joint_position([text.args[0], _length(text)], pairs)


def _among_decimals(text: Expr, keys: Sequence[str]) -> Expr:
    number = text.args[0]
    place = objects.position(number, [n if str(n) == key else "" for key, n in _read(float, keys)])
    zeros = [[*keys, key].index(key) for key in ("0.0", "-0.0")]
    is_negative = const(1, FLOAT) / number < 0
    return place.replace(number.equals(0), is_negative.cast(INT).look_up(zeros))


def _among_joined(text: Expr, keys: Sequence[str]) -> Expr:
    """A key is found by any way to cut it in two."""
    first, second = text.args
    cuts = [
        (place, key[:cut], key[cut:])
        for place, key in enumerate(keys)
        for cut in range(len(key) + 1)
        if _may_be(first, key[:cut]) and _may_be(second, key[cut:])
    ]
    if not cuts:
        return const(len(keys), INT)
    found = joint_position(text.args, [own[1:] for own in cuts])
    return found.look_up([*(own[0] for own in cuts), len(keys)])


def _may_be(leaf: Expr, text: str) -> bool:
    if leaf.op == "joined":
        first, last = leaf.args
        starts = first.op != "const" or text.startswith(first.data)
        return starts and (last.op != "const" or text.endswith(last.data))
    if leaf.op in OF_INTEGERS:
        return re.fullmatch("-?[0-9]+", text) is not None
    return leaf.op != "const" or bool(leaf.data == text)


objects.FINDERS.update(
    digits=_among_whole, padded=_among_whole, decimal=_among_decimals, joined=_among_joined
)
