"""Makes it an error where arithmetic on int64 inputs leaves int32, in which OpenVINO computes.

The check bounds each input, but only by the rows that it tried. Between those, a product or a sum
would wrap around without a word.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mlflow_export.runtime.openvino_runner import TOO_LARGE
from mlflow_export.targets.openvino.repairs.casts import where_lost
from mlflow_export.targets.openvino.repairs.facts import ARITHMETIC, Facts, reaches
from mlflow_export.targets.openvino.repairs.integers import BILINEAR, LARGEST_MODULUS, RING
from mlflow_export.targets.openvino.repairs.values import Value, again, dtype_of, operands

_SUMS = ("Add", "Subtract")
_SCANS = ("ReduceSum", "ReduceProd", "CumSum")
_SCATTERS = ("ScatterElementsUpdate", "ScatterNDUpdate")
_GROWING = {*_SUMS, *_SCANS, *_SCATTERS, *BILINEAR, "Multiply", "Power", "BitwiseLeftShift"}
# These keep the low bits right, whatever the high ones are.
_WRAPPING = (ARITHMETIC | _GROWING | {"BitwiseXor", "BitwiseOr"}) - {
    *("Divide", "Abs", "Maximum", "Minimum", "Clamp", "Relu", "ReduceMax", "ReduceMin")
}
_OFFSET = 1 << 12  # adding less overflows only at int32's very end, which the check tries


def checked(node: Any, result: Value, facts: Facts) -> Value | None:
    """`result`, which stands for the node's, made to raise where it is not the true one."""
    kind = node.get_type_name()
    if kind == "MaxPool" and result.dtype.kind == "i" and facts.from_integers(node):
        is_wrong = abs(operands(node)[0].cast(np.float32)) > 2**24 - 1  # it compares floats
    elif kind in _GROWING and _may_overflow(node, facts):
        rough = _in_floats(node)
        is_wrong = ~(abs(rough - _float(result)) < 2**30)
        if kind not in (*_SUMS, "Multiply"):  # it may stop at int32's end, and not wrap around
            is_wrong |= abs(rough) > 2**31 - 256
    elif (is_lost := where_lost(node, facts)) is not None:
        is_wrong = is_lost
    else:
        return None
    return result.unless(is_wrong, f"{TOO_LARGE} in {node.get_friendly_name()}")


def _may_overflow(node: Any, facts: Facts) -> bool:
    kind, dtype = node.get_type_name(), dtype_of(node.output(0))
    if dtype.kind not in "iu" or dtype.itemsize < 8 or not facts.from_integers(node):
        return False
    sizes = [facts.magnitude(value) for value in operands(node)]
    is_harmless = (
        facts.magnitude(Value.of(node)) < 2**31
        or (kind in _SUMS and min(sizes) < _OFFSET)
        or (kind == "Multiply" and min(sizes) <= 1)
        or (kind in _SCANS and sizes[0] <= 1)
        or (kind in _SCATTERS and node.get_attributes().get("reduction") not in ("sum", "prod"))
    )
    return not is_harmless and (
        _is_passed_to(node, _reads_high_bits) or _spoils_a_remainder(node, facts)
    )


def _narrows(node: Any) -> bool:
    """A cast to 32 bits or fewer, by which the source drops the high bits too."""
    if node.get_type_name() != "Convert":
        return False
    dtype = dtype_of(node.output(0))
    return dtype.kind in "iu" and dtype.itemsize <= 4


def _is_passed_to(node: Any, is_reader: Callable[[Any], bool]) -> bool:
    def ends_there(reader: Any) -> bool:
        is_cast = reader.get_type_name() == "Convert" and not _narrows(reader)
        return is_reader(reader) or (is_cast and _is_passed_to(reader, is_reader))

    return reaches(node, ends_there, _WRAPPING - {"Convert"})


def _spoils_a_remainder(node: Any, facts: Facts) -> bool:
    """One by a power of two needs only the low bits. A small one is taken term by term."""

    def is_remainder(reader: Any, least: int = 0) -> bool:
        if reader.get_type_name() != "FloorMod":
            return False
        modulus = facts.constant(operands(reader)[1])
        if modulus is None or ((modulus <= 0) | (modulus >= 2**31)).any():
            return True
        return bool((modulus & (modulus - 1)).any() and modulus.max() >= least)

    def hides_terms(step: Any) -> bool:
        is_other = step.get_type_name() in _WRAPPING and step.get_type_name() not in RING
        return is_other and not _narrows(step) and _is_passed_to(step, is_remainder)

    return hides_terms(node) or reaches(
        node, lambda reader: is_remainder(reader, LARGEST_MODULUS) or hides_terms(reader), RING
    )


def _reads_high_bits(node: Any) -> bool:
    """A hash ends in a mask or a remainder, which is right though its terms wrap around."""
    kind = node.get_type_name()
    if kind == "Convert":
        return dtype_of(node.output(0)).kind not in "iu"
    return kind not in _WRAPPING and kind not in ("BitwiseAnd", "FloorMod", "ShapeOf")


def _float(x: Value) -> Value:
    return x.cast(np.int32).cast(np.float32)


def _in_floats(node: Any) -> Value:
    kind, given = node.get_type_name(), operands(node)
    if kind == "Power":
        x, exponent = map(_float, given)
        size = abs(x).apply("power", exponent.apply("maximum", 0))
        return size.replace((x < 0) & (given[1] & 1).equals(1), -size)
    if kind == "BitwiseLeftShift":
        x, bits = map(_float, given)
        return x * x.like(2).apply("power", bits.apply("minimum", 64))
    numbers = (0,) if kind in _SCANS else (0, 2) if kind in _SCATTERS else range(len(given))
    return again(node, [_float(x) if place in numbers else x for place, x in enumerate(given)])
