"""The formula for one element of a result. Kernels evaluate it a vector at a time."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlflow_export.compiler.views import View

_PREDICATES = {"equal", "less", "less_equal"}


@dataclass(frozen=True)
class Coding:
    """How a float becomes an 8-bit code. NaN becomes `low`."""

    zero: int
    low: int
    high: int


@dataclass(frozen=True, eq=False)
class Expr:
    """A node of a formula. Besides arithmetic, `op` is one of:

    const   the number `value`
    load    the element of `view`
    take    the element of `view`, moved by `args[0]` places in its buffer
    index   `args[0]` as a safe position on an axis; `value` is (length, whether to report misses)
    result  what the matrix product or window that owns the formula has computed
    code    `args[0]` rounded to even, plus a zero point, within bounds: `value` is a `Coding`
    lookup  the entry for the code `args[0]` in the table that starts at `view`
    reduce  `args[0]` combined over the reduced axes by the operator `value`
    keep    `args[0]`, which is worth storing between passes over the reduced axes
    """

    op: str
    dtype: str
    args: tuple[Expr, ...] = ()
    view: View | None = None
    value: Any = None

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("div", other, self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("less", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("less_equal", other, self)

    def __and__(self, other: Operand) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return apply("or", self, other)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __neg__(self) -> Expr:
        return self * -1

    def __abs__(self) -> Expr:
        return apply("abs", self)

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def equals(self, other: Operand) -> Expr:
        return apply("equal", self, other)

    def is_nan(self) -> Expr:
        return ~self.equals(self)

    def at_least(self, bound: Operand) -> Expr:
        """The larger of the two: NaN if `self` is. Cheaper than "max", which looks at both."""
        return where(self < bound, bound, self)

    def at_most(self, bound: Operand) -> Expr:
        return where(self > bound, bound, self)

    def cast(self, dtype: str) -> Expr:
        return self if dtype == self.dtype else Expr("cast", dtype, (self,))

    def reduce(self, op: str) -> Expr:
        return Expr("reduce", self.dtype, (self,), value=op)

    def nodes(self, known: Container[Expr] = ()) -> list[Expr]:
        """Return each node once, after its arguments, without going into those in `known`."""
        seen: dict[Expr, None] = {}
        stack = [(self, False)]
        while stack:
            expr, ready = stack.pop()
            if ready:
                seen[expr] = None
            elif expr not in seen and expr not in known:
                stack += [(expr, True), *((arg, False) for arg in reversed(expr.args))]
        return list(seen)

    def rewrite(self, change: Callable[[Expr], Expr]) -> Expr:
        """Rebuild the formula from the leaves up, passing each node through `change`."""
        new: dict[Expr, Expr] = {}
        for node in self.nodes():
            args = tuple(new[arg] for arg in node.args)
            new[node] = change(node if args == node.args else replace(node, args=args))
        return new[self]

    def with_views(self, change: Callable[[View], View]) -> Expr:
        return self.rewrite(lambda e: e if e.view is None else replace(e, view=change(e.view)))


Operand = Expr | float


def const(value: Any, dtype: str) -> Expr:
    return Expr("const", dtype, value=np.asarray(value).astype(dtype).item())


def load(view: View) -> Expr:
    if (array := view.array) is not None and array.size == 1:
        return const(array.reshape(()), view.dtype)
    return Expr("load", view.dtype, view=view)


def take(view: View, offset: Expr) -> Expr:
    return Expr("take", view.dtype, (offset,), view)


def index(position: Expr, length: int, report: bool = True) -> Expr:
    """Count a negative position from the end, and replace one that is out of range by 0."""
    return Expr("index", "int32", (position,), value=(length, report))


def result(dtype: str) -> Expr:
    return Expr("result", dtype)


def apply(op: str, *operands: Operand) -> Expr:
    args = _typed(*operands)
    return Expr(op, "bool" if op in _PREDICATES else args[0].dtype, args)


def where(condition: Expr, yes: Operand, no: Operand) -> Expr:
    args = _typed(yes, no)
    return Expr("where", args[0].dtype, (condition, *args))


def extreme(op: str, dtype: str) -> Any:
    """Return the value that a reduction by `op` starts from."""
    if op in ("add", "mul"):
        return int(op == "mul")
    if dtype.startswith("float"):
        return np.inf if op == "min" else -np.inf
    return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min


def _typed(*operands: Operand) -> tuple[Expr, ...]:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Expr))
    return tuple(item if isinstance(item, Expr) else const(item, dtype) for item in operands)
