"""`DataFrame.eval` and `query`, whose text is read here and never run."""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from mlflow_export.tracing.blockers import Blocked, followed_frames
from mlflow_export.tracing.following import hooks
from mlflow_export.tracing.following.calls import seen
from mlflow_export.tracing.following.loops import loops
from mlflow_export.tracing.following.rules import Method, method
from mlflow_export.tracing.following.state import current
from mlflow_export.tracing.following.values import Frame, Series, Traced
from mlflow_export.tracing.library.assigning import set_column

_OPERATORS: dict[type, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.And: operator.and_, ast.Or: operator.or_},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos},
    **dict.fromkeys((ast.Not, ast.Invert), operator.invert),
}
_FUNCTIONS = (
    *("abs", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "ceil"),
    *("cos", "cosh", "exp", "expm1", "floor", "log", "log10", "log1p", "sin", "sinh", "sqrt"),
    *("tan", "tanh"),
)
_SPECIAL = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|@\w+|[&|]""")
_WRITE_IT = "Write it with the frame's columns, as in X['a'] + X['b']."


class _Text:
    """One expression. pandas gives `&` and `|` the precedence of `and` and `or`."""

    def __init__(self, frame: Frame, text: str) -> None:
        self.frame = frame
        self.names: dict[str, str] = {}
        self.statements = ast.parse(_SPECIAL.sub(self._in_python, text).strip()).body

    def _in_python(self, match: re.Match[str]) -> str:
        if (token := match[0])[0] not in "`@":
            return {"&": " and ", "|": " or "}.get(token, token)
        self.names[name := f"_special_{len(self.names)}"] = token.strip("`")
        return name

    def label(self, node: ast.Name) -> str:
        return self.names.get(node.id, node.id)

    def value(self, node: ast.expr) -> Any:
        call = current().call
        match node:
            case ast.Constant(value):
                return value
            case ast.Name():
                return self._named(self.label(node))
            case ast.List(items) | ast.Tuple(items):
                return [self.value(item) for item in items]
            case ast.UnaryOp(op, operand):
                return call(_OPERATORS[type(op)], self.value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.BoolOp(op, parts):
                join = functools.partial(call, _OPERATORS[type(op)])
                return functools.reduce(join, map(self.value, parts))
            case ast.Compare(left, ops, others):
                values = [self.value(own) for own in (left, *others)]
                tests = map(_compared, ops, values, values[1:])
                return functools.reduce(functools.partial(call, operator.and_), tests)
            case ast.Attribute(owner, name):
                return hooks.attribute(self.value(owner), name)
            case ast.Call(ast.Name(name), args, []) if name in _FUNCTIONS:
                return call(getattr(np, name), *map(self.value, args))
            case ast.Call(ast.Attribute() as function, args, keywords):
                settings = {str(own.arg): self.value(own.value) for own in keywords}
                return call(self.value(function), *map(self.value, args), **settings)
        raise Blocked(f"`{ast.unparse(node)}` cannot be followed in eval or query", _WRITE_IT)

    def _named(self, name: str) -> Any:
        if name in self.frame.labels:
            return hooks.item(self.frame, name)
        if name == "inf":
            return np.inf
        if name.startswith("@") and not loops().turns:  # a loop's variables may be another row's
            caller, current().reads_variables = followed_frames()[0], True
            variables: Mapping[str, Any] = {**caller.f_globals, **caller.f_locals}
            if name[1:] in variables:
                return seen(variables[name[1:]])
        raise Blocked(f"The name {name} cannot be followed in eval or query", _WRITE_IT)


def _compared(op: ast.cmpop, left: Any, right: Any) -> Any:
    """pandas takes `==` with a list or a string for `in`."""
    call = current().call
    if isinstance(op, ast.Eq | ast.NotEq) and not isinstance(left, Traced):
        left, right = right, left
    is_equality = isinstance(op, ast.Eq | ast.NotEq)
    if isinstance(op, ast.In | ast.NotIn) or (is_equality and isinstance(right, list | str)):
        found = call(Method(left, "isin"), [right] if isinstance(right, str) else right)
        return call(operator.invert, found) if isinstance(op, ast.NotEq | ast.NotIn) else found
    return call(_OPERATORS[type(op)], left, right)


@method("eval", Frame)
def _eval(frame: Frame, expr: str, engine: Any = None) -> Any:
    frame = frame.clone()
    for line in filter(str.strip, expr.splitlines()):
        text = _Text(frame, line)
        match text.statements:
            case [ast.Assign([ast.Name() as target], value)]:
                set_column(frame, text.label(target), text.value(value))
            case [ast.Expr(value)] if line.strip() == expr.strip():
                return text.value(value)
            case _:
                raise Blocked("This statement cannot be followed in eval", _WRITE_IT)
    return frame


@method("query", Frame)
def _query(frame: Frame, expr: str, engine: Any = None) -> Any:
    mask = _eval(frame, expr)
    if not isinstance(mask, Series):
        raise Blocked("This query cannot be followed", _WRITE_IT)
    return hooks.item(frame, mask)
