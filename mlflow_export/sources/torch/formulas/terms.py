"""A value in the graph under construction, with Python's operators for ONNX's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

BOOL, FLOAT, DOUBLE = ir.DataType.BOOL, ir.DataType.FLOAT, ir.DataType.DOUBLE
INT64 = ir.DataType.INT64


def _binary(
    name: str, result: ir.DataType | None = None, swap: bool = False
) -> Callable[..., Term]:
    def method(self: Term, other: Any) -> Term:
        first, second = promoted(other, self) if swap else promoted(self, other)
        return first.apply(name, second, dtype=result)

    return method


@dataclass(frozen=True, eq=False)
class Term:
    op: Any
    """Makes the nodes, as an onnxscript opset does."""
    value: Any
    dtype: ir.DataType
    known: Sequence[int | None] | None = None
    """The shape of an operator's argument, with None for a dynamic size."""

    __add__, __radd__ = _binary("Add"), _binary("Add", swap=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swap=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swap=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swap=True)
    __lt__, __le__ = _binary("Less", BOOL), _binary("LessOrEqual", BOOL)
    # OpenVINO's Greater is true for NaN.
    __gt__, __ge__ = _binary("Less", BOOL, swap=True), _binary("LessOrEqual", BOOL, swap=True)
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")
    equals, at_least, at_most = _binary("Equal", BOOL), _binary("Max"), _binary("Min")

    def __neg__(self) -> Term:
        return self.apply("Neg")

    def __abs__(self) -> Term:
        return self.apply("Abs")

    def __invert__(self) -> Term:
        return self.apply("Not")

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point()

    @property
    def shape(self) -> Sequence[int | None]:
        if self.known is None:
            raise NotImplementedError("The rank of an operator's input is not known.")
        return self.known

    def apply(
        self, name: str, *others: Any, dtype: ir.DataType | None = None, **attrs: Any
    ) -> Term:
        """The ONNX operator `name`. Inputs that are no terms are int64 constants, or None."""
        terms = [o if o is None or isinstance(o, Term) else self.constant(o, INT64) for o in others]
        value = getattr(self.op, name)(self.value, *(t and t.value for t in terms), **attrs)
        return Term(self.op, value, dtype or self.dtype)

    def constant(self, content: Any, dtype: ir.DataType | None = None) -> Term:
        array = np.array(content).astype((dtype := dtype or self.dtype).numpy())
        return Term(self.op, self.op.Constant(value=ir.Tensor(array)), dtype, array.shape)

    def cast(self, dtype: ir.DataType) -> Term:
        if dtype == self.dtype:
            return self
        return Term(self.op, self.op.Cast(self.value, to=int(dtype)), dtype, self.known)

    def floating(self) -> Term:
        return self if self.is_float else self.cast(FLOAT)

    def size(self, axis: int) -> Term:
        if self.known is not None and self.known[axis] is not None:
            return self.constant(self.known[axis], INT64)
        return self.apply("Shape", dtype=INT64).apply("Gather", axis, axis=0)

    def counted(self) -> Term:
        """0, 1, ... up to this number."""
        return self.constant(0).apply("Range", self, 1)

    def along(self, axis: int, rank: int) -> Term:
        """This vector, shaped to broadcast along an axis of a tensor of `rank`."""
        return self.apply("Reshape", [-1, *[1] * (rank - 1 - axis % rank)])


def promoted(*operands: Any) -> list[Term]:
    """Terms and Python numbers in one type, by torch's rule: a scalar widens only its kind."""
    terms = [operand for operand in operands if isinstance(operand, Term)]

    def precedence(term: Term) -> tuple[Any, ...]:
        is_scalar = term.known is not None and not term.known
        return term.is_float, term.dtype != BOOL, not is_scalar, term.dtype.itemsize

    dtype = max(terms, key=precedence).dtype
    if not dtype.is_floating_point() and any(isinstance(operand, float) for operand in operands):
        dtype = FLOAT
    return [o.cast(dtype) if isinstance(o, Term) else terms[0].constant(o, dtype) for o in operands]


def where(condition: Term, yes: Any, no: Any) -> Term:
    yes, no = promoted(yes, no)
    return condition.apply("Where", yes, no, dtype=yes.dtype)


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """The highest power's coefficient comes first."""
    first, *rest = map(float, coefficients)
    result: Term = functools.reduce(lambda total, c: total * x + c, rest, x.constant(first))
    return result
