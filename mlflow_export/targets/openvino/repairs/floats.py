"""Floating-point arithmetic that OpenVINO would rearrange or approximate."""

from __future__ import annotations

from typing import Any

import numpy as np
from openvino import opset14 as ops

from mlflow_export.targets.openvino.repairs.facts import ARITHMETIC, MOVES, Facts, reaches
from mlflow_export.targets.openvino.repairs.values import Value, dtype_of, operands

# Steps, and functions whose domain ends at a round number. The last place decides their result.
_SENSITIVE = {
    *("Floor", "Ceiling", "Round", "Sign", "Mod", "FloorMod", "Acos", "Asin", "Acosh", "Atanh"),
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "Log"),
}
_FAR = 100  # an offset of this size costs a result near 1 about 1e-5
_REMAINDER_STEPS = 12  # each takes 11 bits off the quotient


def _is_float(node: Any) -> bool:
    return dtype_of(node.output(0)) in (np.float32, np.float64)


def _is_sensitive(node: Any) -> bool:
    if node.get_type_name() == "Convert":
        return dtype_of(node.output(0)).kind in "iub"
    return node.get_type_name() in _SENSITIVE


def _is_sensitive_at_zero(node: Any) -> bool:
    return _is_sensitive(node) or node.get_type_name() == "Sqrt"


def _halves(x: Value) -> tuple[Value, Value]:
    """Veltkamp's split into two numbers of 12 bits, whose products float32 holds exactly."""
    scaled = x * 4097
    high = scaled - (scaled - x)
    return high, x - high


def _divide(node: Any, facts: Facts) -> Value | None:
    """OpenVINO multiplies by the reciprocal, so that floor(41 / 41) is 0. Add what that lost."""
    if not _is_float(node) or not reaches(node, _is_sensitive, ARITHMETIC):
        return None
    known = facts.constant(operands(node)[1])
    if known is not None and (np.abs(np.frexp(known)[0]) == 0.5).all():
        return None  # a power of two
    x, y = (value.cast(np.float32) for value in operands(node))
    quotient, rest = x / y, x
    divisors = _halves(y)
    for part in _halves(quotient):
        for divisor in divisors:
            rest -= part * divisor
    lost = rest / y  # NaN where anything above is infinite
    exact = quotient.replace((abs(lost) > 0) & (abs(lost) < np.inf), quotient + lost)
    return exact.cast(Value.of(node).dtype)


def _remainder(node: Any, facts: Facts) -> Value | None:
    """OpenVINO rounds the product in x - trunc(x / y) * y, so that 1e9 % 360 is 256."""
    if not _is_float(node):
        return None
    x, y = (value.cast(np.float32) for value in operands(node))
    rest, size = abs(x), abs(y)
    high, low = _halves(size)
    for _ in range(_REMAINDER_STEPS):
        count = _halves(rest / size)[0].apply("round")
        rest = rest - count * high - count * low
    rest = rest.replace(rest < 0, rest + size)
    rest = rest.replace(x < 0, -rest).replace(abs(x) < size, x)
    return rest.cast(Value.of(node).dtype)


def _constant_operand(node: Any, facts: Facts) -> np.ndarray | None:
    fixed = [value for value in operands(node) if not facts.varies(value.output.get_node())]
    return facts.constant(fixed[0]) if len(fixed) == 1 else None


def _fenced(node: Any) -> Value:
    """A PReLU of slope 1 changes no value, and keeps an operator apart from the next."""
    return Value.of(node).apply("prelu", [1])


def _multiply(node: Any, facts: Facts) -> Value | None:
    """Fused with a sum, only one product of `a * b - c * d` is rounded, and a tie is not 0."""

    def is_sum_of_products(reader: Any) -> bool:
        kinds = {value.get_node().get_type_name() for value in reader.input_values()}
        return (
            reader.get_type_name() in ("Add", "Subtract")
            and kinds <= {"Multiply", "PRelu"}
            and reaches(reader, _is_sensitive_at_zero, ARITHMETIC)
        )

    if _is_float(node) and reaches(node, is_sum_of_products, ()):
        return _fenced(node)
    return _keep_order(node, facts)


def _keep_order(node: Any, facts: Facts) -> Value | None:
    """OpenVINO merges the constants of consecutive operators.

    `1 - x + 1e-8` then loses its epsilon, and `(x - 1.7e9) * c` its digits.
    """
    readers = [port.get_node() for port in node.output(0).get_target_inputs()]
    if not _is_float(node) or len(readers) != 1:
        return None
    (reader,) = readers
    while reader.get_type_name() == "Negative":
        if len(ports := reader.output(0).get_target_inputs()) != 1:
            return None
        reader = ports.pop().get_node()
    kind = reader.get_type_name()
    if kind not in ("Add", "Subtract", "Multiply", "Divide", "MatMul", "Convolution"):
        return None
    if (first := _constant_operand(node, facts)) is None or not first.size:
        return None
    is_sum = node.get_type_name() in ("Add", "Subtract")
    if kind in ("MatMul", "Convolution"):
        matters = is_sum and np.abs(first).max() > 10 * _FAR
    elif (second := _constant_operand(reader, facts)) is None or not second.size:
        return None
    else:
        matters = (is_sum and _loses_digits(first, kind, second)) or reaches(
            reader, _is_sensitive, ARITHMETIC
        )
    return _fenced(node) if matters else None


def _loses_digits(offset: np.ndarray, kind: str, constant: np.ndarray) -> bool:
    largest, sizes = float(np.abs(offset).max()), np.abs(constant[constant != 0], dtype=float)
    if not sizes.size:
        return False
    if kind in ("Add", "Subtract"):
        return bool(largest > _FAR or sizes.max() < largest / _FAR)
    return bool(largest * (sizes.max() if kind == "Multiply" else 1 / sizes.min()) > _FAR)


def _softplus(node: Any, facts: Facts) -> Value | None:
    """OpenVINO's is off by up to 2e-6 for negative inputs, which can make it negative."""
    if all(
        port.get_node().get_type_name() == "Tanh" for port in node.output(0).get_target_inputs()
    ):
        return None  # Mish, which OpenVINO fuses into convolutions
    (x,) = operands(node)
    small = x.apply("exp")
    series = small - small * small * (small * (-1 / 3) + 0.5)
    return Value.of(node).replace(x < -4, series)


def _convert(node: Any, facts: Facts) -> Value | None:
    """OpenVINO takes NaN for false, and leaves out the rounding of a trip through float16."""
    (x,), dtype = operands(node), dtype_of(node.output(0))
    if not facts.is_fed(x) or x.dtype not in (np.float32, np.float64):
        return None
    if dtype.kind == "b":
        return x.apply("not_equal", 0)
    readers = {port.get_node().get_type_name() for port in node.output(0).get_target_inputs()}
    if dtype != np.float16 or readers != {"Convert"}:
        return None
    x = x.cast(np.float32)
    step = x.like(2.0**-24)
    for power in (16, 8, 4, 2, 1):  # a search for the distance between float16's numbers at x
        step = step.replace(abs(x) < step * 2.0 ** (power + 10), step * 2.0**-power) * 2.0**power
    rounded = (x / step).apply("round") * step
    return rounded.replace(abs(rounded) > 65504, x * np.inf).cast(dtype)


def _negative(node: Any, facts: Facts) -> Value | None:
    """OpenVINO computes `x * -1 + 0`, which is never -0.0. `atan2` reads that sign by `1 / x`."""

    def is_reciprocal(reader: Any) -> bool:
        return reader.get_type_name() == "Divide" and not facts.varies(
            reader.input_value(0).get_node()
        )

    if not _is_float(node) or not reaches(node, is_reciprocal, MOVES | {"Concat", "Convert"}):
        return None
    (x,) = operands(node)
    return x * ((x < x).cast(x.dtype) - 1)  # a -1 that it cannot take for a constant


def unshare_scalars(model: Any) -> None:
    """Fused attention does not compile if one scalar is read on both sides of a product."""
    for node in model.get_ops():
        if node.get_type_name() == "Constant" and _is_float(node) and node.data.size == 1:
            for reader in list(node.output(0).get_target_inputs())[1:]:
                reader.replace_source_output(ops.constant(np.array(node.data)).output(0))


RULES = {
    **dict.fromkeys(("Add", "Subtract"), _keep_order),
    "Convert": _convert,
    "Divide": _divide,
    "Mod": _remainder,
    "Multiply": _multiply,
    "Negative": _negative,
    "SoftPlus": _softplus,
}
