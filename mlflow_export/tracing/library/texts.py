"""What becomes of a text that comes from an input: the steps of a recipe."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.graphs.onnx.text.steps import portable
from mlflow_export.runtime.recipes import TO_TEXT
from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.state import fail
from mlflow_export.tracing.library import numerals, objects, operators
from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    FALSE,
    FLOAT,
    INT,
    OBJECT,
    TRUE,
    Expr,
    make,
)

Step = Mapping[str, Any]
PYTHON = "python"
"""The engine of Python's own methods. With None, pandas chooses one by the column's type."""
_COUNTS = ("length", "count", "pieces")
_ORDERS = (np.less, np.less_equal, np.greater, np.greater_equal)


def stepped(text: Expr, step: Step, *others: Expr) -> Expr:
    """For a leaf."""
    op = step["op"]
    if op == "join" and any(own.op in numerals.LEAVES for own in (text, *others)):
        return numerals.joined(text, *others)
    if text.op in numerals.LEAVES and not others:
        return numerals.stepped(text, step, stepped)
    if any(own.op not in ("input", "recipe") for own in (text, *others)):
        raise Blocked(
            "A string operation is applied to a number's text, or to a model's result",
            "Compute on the number, or look the text up with map.",
        )
    portable(step)  # raises for what has no form
    if op in TO_TEXT or op in ("replace_pattern", "join"):
        result = make("recipe", OBJECT, text, *others, data=(dict(step),))
        return objects.with_blanks(result) if op == "piece" else result
    result = make("recipe", FLOAT if op == "number" else INT, text, *others, data=(dict(step),))
    return result if op in (*_COUNTS, "number", "date") else result.cast(BOOL)


def do(text: Expr, op: str, /, **settings: Any) -> Expr:
    return stepped(text, {"op": op, **settings})


def piece(text: Expr, separator: str | None, index: int, most: int = -1) -> Expr:
    """A leaf, for the rows in which there is such a piece."""
    found = do(text, "piece", separator=separator, index=index, most=most)
    return next(leaf for leaf in objects.leaves(found) if leaf.op == "recipe")


def changed(expr: Expr, step: Step, known: Callable[[Any], Any]) -> Expr:
    return objects.each(expr, known, lambda text: stepped(text, step))


# To pandas 2, a number past the largest float is no number; to pandas 3, it is infinite.
_REJECTS_OVERFLOW = bool(np.isnan(pd.to_numeric("9e999", errors="coerce")))


def as_number(text: Expr, reader: Any) -> Expr:
    """`reader` is `int` or `float`, or the `errors` of `to_numeric`."""
    if text.op in numerals.OF_INTEGERS or (text.op == "decimal" and reader is not int):
        return text.args[0]
    number = do(text, "number")
    is_too_large = FALSE
    if reader not in (int, float) and _REJECTS_OVERFLOW:
        has_digit = do(text, "search", pattern="[0-9]", engine=PYTHON)
        is_too_large = (abs(number) > sys.float_info.max) & has_digit
    if reader == "coerce":
        return number if is_too_large is FALSE else number.replace(is_too_large, np.nan)
    if reader is int:
        is_bad = ~do(text, "fullmatch", pattern=r"\s*[+-]?[0-9]+\s*", engine=PYTHON)
    elif reader is float:
        is_bad = do(text, "not_number", reader="float") | objects.is_among(text, [""])
    else:
        is_bad = do(text, "not_number", reader="to_numeric") | is_too_large
    fail(is_bad, ValueError("a text is not a number"))
    if reader is not int:
        return number
    error = ValueError("A whole number in a text has more than 15 digits")
    fail(~is_bad & (abs(number) >= 1e15), error, is_limit=True)
    return number.replace(is_bad, 0).cast(INT)


def require_plain_numbers(expr: Expr, dtype: Any) -> None:
    """For a cast to a nullable type, in which pyarrow reads fewer forms than Python does."""
    pattern = "-?[0-9]+" + r"(\.[0-9]+)?" * (dtype.kind == "f")
    is_plain = objects.test(
        expr,
        lambda item: not isinstance(item, str) or bool(re.fullmatch(pattern, item)),
        lambda leaf: leaf.op == "digits" or do(leaf, "fullmatch", pattern=pattern, engine=PYTHON),
    )
    fail(~is_plain, ValueError(f"A text that is cast to {dtype} is no plain number"), is_limit=True)


def _is_above(text: Expr, limit: str) -> Expr:
    """It goes on where `limit` ends, or has a higher code point where they first differ."""
    pattern = "."
    for character in reversed(limit):
        higher = rf"[\U{min(ord(character) + 1, sys.maxunicode):08x}-\U{sys.maxunicode:08x}]"
        pattern = f"(?:{higher}|{re.escape(character)}{pattern})"
    return do(text, "match", pattern=pattern, flags=int(re.DOTALL), engine=PYTHON)


def _ordered(ufunc: Any, first: Expr, second: Expr) -> Expr:
    text, limit = (second, first.data) if first.op == "const" else (first, second.data)
    is_above, is_equal = _is_above(text, limit), objects.is_among(text, [limit])
    beyond = is_above if ufunc(*(0, 1)[:: 1 if text is second else -1]) else ~(is_above | is_equal)
    return beyond | is_equal if ufunc(0, 0) else beyond


def _are_equal(first: Expr, second: Expr) -> Expr:
    if first is second:
        return TRUE
    if objects.kinds(first) != objects.kinds(second):
        return FALSE
    if first.op == "const" or second.op == "const":
        text, constant = (second, first) if first.op == "const" else (first, second)
        return objects.is_among(text, [constant.data])
    if first.op == second.op == "digits":
        return first.args[0].equals(second.args[0])
    return stepped(first, {"op": "equals"}, second)


def _operate(ufunc: Any, leaves: Sequence[Expr]) -> Any:
    if ufunc in (np.equal, np.not_equal):
        return _are_equal(*leaves) ^ (ufunc is np.not_equal)
    constants = [leaf.data for leaf in leaves if leaf.op == "const"]
    text = next(leaf for leaf in leaves if leaf.dtype == OBJECT and leaf.op != "const")
    if len(leaves) == 1 or any(objects.kinds(leaf) != {"text"} for leaf in leaves):
        standing = (
            leaf.data if leaf.op == "const" else "" if leaf is text else leaf.dtype.type(1).item()
            for leaf in leaves
        )
        operators.OPERATORS.get(ufunc, ufunc)(*standing)  # raises as the source does
    elif ufunc is np.add and constants:
        op = "prepend" if leaves[0].op == "const" else "append"
        return do(text, op, text=constants[0]) if constants[0] else text
    elif ufunc is np.add:
        return stepped(leaves[0], {"op": "join"}, leaves[1])
    elif ufunc in _ORDERS and constants:
        return _ordered(ufunc, *leaves)
    raise Blocked(
        f"The operation {ufunc.__name__} is applied to strings",
        "Compare a string with constants, or look it up with map or isin.",
    )


operators.ON_TEXTS.append(_operate)
