"""Rounds a scaled size as float64 does: `floor(90 * 0.7)` is 62 there, and 63 in float32."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from mlflow_export.targets.openvino.repairs.facts import Facts
from mlflow_export.targets.openvino.repairs.values import Value, dtype_of, operands

_ROUNDINGS = ("Floor", "Ceiling", "Convert")
_BITS = 22  # up to here, a float32 product is less than a half from the true one
_LARGEST_DENOMINATOR = 1 << 28


def _scaled_size(x: Value, facts: Facts) -> tuple[Value, Fraction] | None:
    """The whole number and the constant factor of which `x` is the float64 product."""
    node = x.output.get_node()
    kind = node.get_type_name()
    if x.dtype != np.float64 or kind not in ("Multiply", "Divide") or facts.is_fed(x):
        return None
    size, other = operands(node)
    if kind == "Multiply" and facts.varies(other.output.get_node()):
        size, other = other, size
    cast, known = size.output.get_node(), facts.constant(other)
    if cast.get_type_name() != "Convert" or dtype_of(cast.input_value(0)).kind != "i":
        return None
    if known is None or known.size != 1 or not 2**-_BITS < known.item() < 2**_BITS:
        return None
    factor = Fraction(known.item())
    return operands(cast)[0], factor if kind == "Multiply" else 1 / factor


def _is_missed(whole: Value, error: Fraction) -> Value:
    """Whether `whole * (1 + error)` is nearer to another float64 than to `whole`."""
    is_missed, size = whole < whole, abs(whole)
    for power in range(_BITS):
        # Below a power of two, float64's numbers are twice as close as above it.
        last = 2 ** (power + 1) - (error > 0)
        first = max(math.floor(Fraction(2) ** (power - 53) / abs(error)) + 1, last - 2**power + 1)
        if first <= last:
            is_missed |= (size > first - 1) & (size < last + 1)
    return is_missed | size.equals(1) if error < -(2.0**-54) else is_missed


def _rounding(node: Any, facts: Facts) -> Value | None:
    """Take the nearest whole number, and work out in integers on which side the product lies."""
    kind, dtype = node.get_type_name(), dtype_of(node.output(0))
    if kind == "Convert" and dtype.kind != "i":
        return None
    if (found := _scaled_size(x := operands(node)[0], facts)) is None:
        return None
    size, factor = found
    near = factor.limit_denominator(_LARGEST_DENOMINATOR)
    if factor.denominator in (1, 2, 4, 8) and x.output.get_node().get_type_name() == "Multiply":
        return None
    whole = x.apply("round").cast(np.int32)
    numerator = np.array(near.numerator).astype(np.int32)
    # Both products may wrap around, and their difference fits.
    side = (size.cast(np.int32) * numerator - whole * near.denominator).apply("sign")
    if error := factor / near - 1:
        is_off = side.equals(0) & _is_missed(whole, error)
        side += is_off.cast(np.int32) * whole.apply("sign") * (1 if error > 0 else -1)
    away = whole.apply("sign") if kind == "Convert" else whole.like(1 if kind == "Floor" else -1)
    return (whole - away * (side * away < 0).cast(np.int32)).cast(dtype)


def _keep_quotient(node: Any, facts: Facts) -> Value | None:
    """No other rule may rewrite it, or its rounding would not know it."""
    readers = {port.get_node().get_type_name() for port in node.output(0).get_target_inputs()}
    is_rounded = readers <= set(_ROUNDINGS) and _scaled_size(Value.of(node), facts)
    return Value.of(node) if is_rounded else None


RULES = {**dict.fromkeys(_ROUNDINGS, _rounding), "Divide": _keep_quotient}
