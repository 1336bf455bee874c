"""Writes OpenVINO operators with NumPy's notation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from openvino import opset14 as ops
from openvino.utils.node_factory import NodeFactory

_ODD = ("bf", "f8", "st")  # bfloat16, the 8-bit floats, and strings


@dataclass(frozen=True, eq=False)
class Value:
    """An operator's output. Numbers that meet it take its type."""

    output: Any

    @staticmethod
    def of(node: Any) -> Value:
        return Value(node.output(0))

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.output)

    def like(self, other: Any) -> Value:
        if isinstance(other, Value):
            return other
        return Value.of(ops.constant(np.array(other, self.dtype)))

    def apply(self, operator: str, *others: Any, **attributes: Any) -> Value:
        operands = (self.like(other).output for other in others)
        return Value.of(getattr(ops, operator)(self.output, *operands, **attributes))

    def cast(self, dtype: Any) -> Value:
        if self.dtype == dtype:
            return self
        return self.apply("convert", destination_type=np.dtype(dtype))

    def __add__(self, other: Any) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Any) -> Value:
        return self.apply("subtract", other)

    def __mul__(self, other: Any) -> Value:
        return self.apply("multiply", other)

    def __truediv__(self, other: Any) -> Value:
        return self.apply("divide", other)

    def __neg__(self) -> Value:
        return self * -1

    def __abs__(self) -> Value:
        return self.apply("absolute")

    def __lt__(self, other: Any) -> Value:
        return self.apply("less", other)

    def __gt__(self, other: Any) -> Value:
        return self.like(other) < self  # OpenVINO's Greater is true for NaN

    def __and__(self, other: Any) -> Value:
        return self.apply("logical_and" if self.dtype == bool else "bitwise_and", other)

    def __or__(self, other: Any) -> Value:
        return self.apply("logical_or", other)

    def __invert__(self) -> Value:
        return self.apply("logical_not")

    def equals(self, other: Any) -> Value:
        return self.apply("equal", other)

    def is_nan(self) -> Value:
        return self.apply("not_equal", self)

    def replace(self, condition: Value, other: Any) -> Value:
        """`other` where `condition` holds, and else this."""
        return Value.of(ops.select(condition.output, self.like(other).output, self.output))

    def unless(self, is_wrong: Value, message: str) -> Value:
        """This, but the call fails with `message` if `is_wrong` holds anywhere."""
        anywhere = is_wrong.flat().reduce("logical_or", [0], keep=True)
        # A shape that does not fit. OpenVINO works out such a shape when all before it has run, and
        # nothing after it is prepared. An error anywhere else leaves its shapes to the next call.
        # Not a Reshape, which fails only the first time in a row.
        count = anywhere.cast(np.int32) + 2
        zero = Value.of(ops.broadcast(np.zeros(2, np.int32), count.output, name=message))
        return self + zero.reduce("max", [0]).cast(self.dtype)

    def size(self, axis: int) -> Value:
        return Value.of(ops.gather(ops.shape_of(self.output), np.int64(axis), np.int64(0)))

    def flat(self) -> Value:
        return Value.of(ops.reshape(self.output, np.array([-1]), False))

    def reduce(self, kind: str, axes: Any, keep: bool = False) -> Value:
        """`kind` is `sum`, `max`, `logical_or` and so on."""
        axes = axes.output if isinstance(axes, Value) else np.array(axes)
        return Value.of(getattr(ops, f"reduce_{kind}")(self.output, axes, keep))


def operands(node: Any) -> list[Value]:
    return [Value(output) for output in node.input_values()]


def again(node: Any, inputs: Sequence[Value]) -> Value:
    """The same operator on other inputs."""
    factory = NodeFactory(node.get_type_info().version_id)
    given = [value.output for value in inputs]
    return Value.of(factory.create(node.get_type_name(), given, node.get_attributes()))


def dtype_of(output: Any) -> np.dtype:
    """`object` for what NumPy has no type for, which no rule then matches."""
    kind = output.get_element_type()
    is_plain = kind.is_static() and kind.bitwidth >= 8 and kind.get_type_name()[:2] not in _ODD
    return np.dtype(kind.to_dtype() if is_plain else object)
