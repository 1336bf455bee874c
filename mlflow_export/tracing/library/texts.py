"""What becomes of a text that comes from an input: the steps of a recipe."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.text.steps import portable
from mlflow_export.runtime.recipes import TO_TEXT
from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.state import fail
from mlflow_export.tracing.library import objects, operators
from mlflow_export.tracing.symbols.expressions import BOOL, FLOAT, INT, OBJECT, TRUE, Expr, make

Step = Mapping[str, Any]
_COUNTS = ("length", "count", "pieces")


def stepped(text: Expr, step: Step, *others: Expr) -> Expr:
    """For a leaf."""
    if any(own.op not in ("input", "recipe") for own in (text, *others)):
        raise Blocked(
            "A string operation is applied to a number's text, or to a model's result",
            "Compute on the number, or look the text up with map.",
        )
    op = step["op"]
    if op != "join":
        portable(step)  # raises for what has no form
    if op in TO_TEXT or op in ("replace_pattern", "join"):
        result = make("recipe", OBJECT, text, *others, data=(dict(step),))
        return objects.with_blanks(result) if op == "piece" else result
    result = make("recipe", FLOAT if op == "number" else INT, text, data=(dict(step),))
    return result if op in (*_COUNTS, "number", "date") else result.cast(BOOL)


def changed(expr: Expr, step: Step, known: Callable[[Any], Any]) -> Expr:
    return objects.each(expr, known, lambda text: stepped(text, step))


def as_number(text: Expr, reader: Any) -> Expr:
    """`reader` is `int` or `float`, or the `errors` of `to_numeric`."""
    if text.op == "digits":
        return text.args[0]
    number = stepped(text, {"op": "number"})
    if reader != "coerce":
        is_bad = stepped(text, {"op": "not_number"})
        if reader != "raise":
            is_bad |= objects.is_among(text, [""])
        if reader is int:
            is_bad |= ~stepped(text, {"op": "fullmatch", "pattern": r"\s*[+-]?[0-9]+\s*"})
        fail(is_bad, ValueError("a text is not a number"))
    return number.cast(INT) if reader is int else number


def _operate(ufunc: Any, leaves: Sequence[Expr]) -> Any:
    constants = [leaf.data for leaf in leaves if leaf.op == "const"]
    text = next(leaf for leaf in leaves if leaf.dtype == OBJECT and leaf.op != "const")
    has_other = any(objects.kinds(leaf) != {"text"} for leaf in leaves)
    if ufunc in (np.equal, np.not_equal) and (constants or has_other):
        return (~TRUE if has_other else objects.is_among(text, constants)) ^ (ufunc is np.not_equal)
    if has_other or len(leaves) == 1:
        standing = (
            leaf.data if leaf.op == "const" else "" if leaf is text else 1.5 for leaf in leaves
        )
        operators.OPERATORS.get(ufunc, ufunc)(*standing)  # raises as the source does
    elif ufunc is np.add and constants:
        op = "prepend" if leaves[0].op == "const" else "append"
        return stepped(text, {"op": op, "text": constants[0]}) if constants[0] else text
    elif ufunc is np.add:
        return stepped(leaves[0], {"op": "join"}, leaves[1])
    raise Blocked(
        f"The operation {ufunc.__name__} is applied to strings",
        "Compare a string with constants, or look it up with map or isin.",
    )


operators.ON_TEXTS.append(_operate)
