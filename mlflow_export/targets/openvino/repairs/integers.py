"""Integer arithmetic that is exact for all of int32.

OpenVINO adds, subtracts, multiplies and compares int32 exactly, wrapping around. It divides,
raises to a power and reduces in float32, which loses digits from 2**24 on. Before release 2026.5
it also compares and selects in float32, along with whatever it fuses with those.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np
from openvino import opset14 as ops

from mlflow_export.errors import UnsupportedError
from mlflow_export.targets.openvino.repairs.facts import Facts
from mlflow_export.targets.openvino.repairs.values import Value, again, dtype_of, operands

BILINEAR = (
    *("MatMul", "Einsum", "Convolution", "GroupConvolution"),
    *("ConvolutionBackpropData", "GroupConvolutionBackpropData"),
)

_EXACT = 1 << 23
LARGEST_MODULUS = 1 << 26
_COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
RING = {"Add": operator.add, "Subtract": operator.sub, "Multiply": operator.mul}


def _may_be_rounded(node: Any, facts: Facts) -> bool:
    """Sizes, which no input's content decides, are small."""
    result = Value.of(node)
    if result.dtype.kind not in "iu" or not facts.is_fed(result):
        return False
    return any(facts.magnitude(value) > _EXACT for value in operands(node))


def _is_small(node: Any) -> bool:
    dtype = dtype_of(node.output(0))
    return dtype.kind in "iu" and dtype.itemsize < 4


def _divided(x: Value, y: Value, floors: bool) -> tuple[Value, Value]:
    """The quotient and remainder. A rough quotient leaves a small rest, which is divided again."""
    x, y = x.cast(np.int32), y.cast(np.int32)
    quotient = x / y
    quotient += (x - quotient * y) / y
    rest = x - quotient * y
    # Rounding may have taken it one step too far, or, for a divisor past 2**24, not far enough.
    sign = y.apply("sign")
    step = rest.apply("sign") * sign
    whole = (rest * step - y) * sign
    quotient = quotient.replace(whole > -1, quotient + step)
    rest = x - quotient * y
    wrong = rest.apply("sign") * (y if floors else x).apply("sign") < 0
    quotient = quotient.replace(wrong, quotient + rest.apply("sign") * sign)
    return quotient, x - quotient * y


def _divide(node: Any, facts: Facts) -> Value | None:
    """uint8 is divided in float32 too, and the quotient rounded to the nearest."""
    if not (_is_small(node) or _may_be_rounded(node, facts)):
        return None
    x, y = operands(node)
    return _divided(x, y, floors=False)[0].cast(x.dtype)


def _remainder(node: Any, facts: Facts) -> Value | None:
    if not _may_be_rounded(node, facts):
        return None
    x, y = operands(node)
    floors = node.get_type_name() == "FloorMod"
    modulus = facts.constant(y) if floors and x.dtype == np.int64 else None
    if (
        modulus is not None
        and modulus.size
        and 0 < modulus.min() <= modulus.max() < LARGEST_MODULUS
    ):
        return _residue(x, modulus, facts, depth=8).cast(x.dtype)
    return _divided(x, y, floors)[1].cast(x.dtype)


def _residue(x: Value, known: np.ndarray, facts: Facts, depth: int) -> Value:
    """`x % known` term by term, since a hash such as `(a * 1000003 + b) % n` leaves int32."""
    node, modulus = x.output.get_node(), Value.of(ops.constant(known.astype(np.int32)))
    if (constant := facts.constant(x)) is not None:
        return modulus.like(constant % known)
    kind = node.get_type_name()
    if kind in RING and depth and facts.magnitude(x) >= 1 << 31:
        a, b = (_residue(value, known, facts, depth - 1) for value in operands(node))
        x = RING[kind](a, b)
        if kind == "Multiply":  # both terms wrap around, and their difference fits
            rough = a.cast(np.float32) * b.cast(np.float32) / modulus.cast(np.float32)
            x -= rough.cast(np.int32) * modulus
    return _divided(x, modulus, floors=True)[1]


def _wrapped(x: Value, dtype: np.dtype) -> Value:
    limits = np.iinfo(dtype)
    return (((x - limits.min) & (limits.max - limits.min)) + limits.min).cast(dtype)


def _wrap_around(node: Any, facts: Facts) -> Value | None:
    """OpenVINO saturates 8-bit results, and computes 16-bit ones in 32 bits."""
    if not _is_small(node):
        return None
    x, y = operands(node)
    return _wrapped(RING[node.get_type_name()](x.cast(np.int32), y.cast(np.int32)), x.dtype)


def _convert(node: Any, facts: Facts) -> Value | None:
    (x,), dtype = operands(node), dtype_of(node.output(0))
    if x.dtype.kind in "iu" and x.dtype.itemsize > 2 and _is_small(node) and dtype.itemsize == 2:
        return _wrapped(x.cast(np.int32), dtype)
    return None


def _power(node: Any, facts: Facts) -> Value | None:
    x, exponent = operands(node)
    if x.dtype.kind != "i" or x.dtype.itemsize < 4 or not facts.is_fed(Value.of(node)):
        return None
    known = facts.constant(exponent)
    if known is not None and known.shape == () and 1 < known < 32:
        return reduce(operator.mul, [x] * int(known))
    result, square = x.like(1), x
    for bit in range(5):
        result = result.replace((exponent & (1 << bit)) > 0, result * square)
        square *= square
    vanishes = ((exponent < 0) | (exponent > 31)) & abs(x).apply("not_equal", 1)
    return _chosen(vanishes, x.like(0), result)


def _bytes(x: Value, facts: Facts) -> list[Value]:
    """From -128 to 127, and the lowest first. Those that are known to be zero are left out."""
    count = sum(facts.magnitude(x) >= least for least in (0, 1 << 7, 1 << 14, 1 << 22))
    parts, rest = [], x.cast(np.int32)
    for _ in range(count):
        parts.append(part := (rest & 127) - (rest & 128))
        rest = ((rest - part).cast(np.float32) / 256).cast(np.int32)
    return parts


def _bilinear(node: Any, facts: Facts) -> Value | None:
    """A sum of products, byte by byte. float32 holds a sum of 1,024 of those exactly, at least."""
    given, dtype = operands(node), dtype_of(node.output(0))
    if dtype.kind != "i" or len(given) != 2 or not facts.from_integers(node):
        return None
    left, right = (_bytes(x, facts) for x in given)
    terms = [
        again(node, [a.cast(np.float32), b.cast(np.float32)]).cast(np.int32) * 256 ** (i + j)
        for i, a in enumerate(left)
        for j, b in enumerate(right[: 4 - i])
    ]
    return reduce(operator.add, terms).cast(dtype)


def _average(node: Any, facts: Facts) -> None:
    if dtype_of(node.output(0)).kind in "iu":
        raise UnsupportedError(
            "The model uses AveragePool on whole numbers, which OpenVINO rounds another way.\n"
            "Convert them to floats first."
        )


def _chosen(condition: Value, yes: Value, no: Value) -> Value:
    return no + condition.cast(no.dtype) * (yes - no)


def _select(node: Any, facts: Facts) -> Value | None:
    """It is fused with its condition, and then runs in float32 unless that compares integers."""
    condition, yes, no = operands(node)
    test = condition.output.get_node()
    if test.get_type_name() in _COMPARISONS and operands(test)[0].dtype.kind == "i":
        return None
    return _chosen(condition, yes, no) if _may_be_rounded(node, facts) else None


def _relu(node: Any, facts: Facts) -> Value | None:
    return operands(node)[0].apply("maximum", 0) if _may_be_rounded(node, facts) else None


def _reduction(node: Any, facts: Facts) -> Value | None:
    """Split each value into a small part and a multiple of 4096. float32 holds both exactly."""
    if not _may_be_rounded(node, facts):
        return None
    (x, axes), keep = operands(node), node.get_attributes()["keep_dims"]
    kind = node.get_type_name().removeprefix("Reduce").lower()
    dtype, x = x.dtype, x.cast(np.int32)
    if kind in ("max", "min"):
        low = x & 4095
        high = x - low
        others = high.apply("not_equal", high.reduce(kind, axes, keep=True))
        low = low.replace(others, 0 if kind == "max" else 4095)
    else:
        low = (x & 2047) - (x & 2048)
        high, kind = x - low, "sum"
    result = high.reduce(kind, axes, keep) + low.reduce(kind, axes, keep)
    if node.get_type_name() == "ReduceMean":
        count = x.flat().size(0) / result.flat().size(0).apply("maximum", 1)
        result = _divided(result, count, floors=False)[0]
    return result.cast(dtype)


def _older_select(node: Any, facts: Facts) -> Value | None:
    return _chosen(*operands(node)) if _may_be_rounded(node, facts) else None


def _older_comparison(node: Any, facts: Facts) -> Value | None:
    """Compare signs. A difference wraps around only if those of its terms differ."""
    x, y = operands(node)
    is_large = any(facts.is_fed(own) and facts.magnitude(own) > _EXACT for own in (x, y))
    if x.dtype.kind not in "iu" or not is_large:
        return None
    small, large = sorted((x, y), key=facts.magnitude)
    if facts.magnitude(small) <= _EXACT and large.output.get_node().get_type_name() == "Parameter":
        return None  # rounding keeps that order, and there is nothing to fuse
    x, y = x.cast(np.int32), y.cast(np.int32)
    apart = x.apply("sign") - y.apply("sign")
    order = apart * 2 + (x - y).apply("sign")
    return again(node, [order, order.like(0)])


OLDER_RULES = {"Select": _older_select, **dict.fromkeys(_COMPARISONS, _older_comparison)}
RULES = {
    **dict.fromkeys(RING, _wrap_around),
    **dict.fromkeys(("Mod", "FloorMod"), _remainder),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"), _reduction),
    **dict.fromkeys(BILINEAR, _bilinear),
    "AvgPool": _average,
    "Convert": _convert,
    "Divide": _divide,
    "Power": _power,
    "Relu": _relu,
    "Select": _select,
}
