"""Scalars and vectors in TIR, and the primitive operations on them.

Nodes are made with TIR's constructors, not its operators, which simplify by the rules of real
numbers. Nothing here assumes that a value is finite.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import tirx


@dataclass(frozen=True, eq=False)
class Value:
    tir: Any
    dtype: str
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def type(self) -> str:
        return vector_type(self.dtype, self.lanes)


_ARITHMETIC = {
    "add": tirx.Add,
    "sub": tirx.Sub,
    "mul": tirx.Mul,
    "div": tirx.Div,
    "mod": tirx.Mod,
    "and": tirx.BitwiseAnd,
    "or": tirx.BitwiseOr,
    "xor": tirx.BitwiseXor,
    "shift_left": tirx.LShift,
    "shift_right": tirx.RShift,
}
_LOGIC = {"and": tirx.And, "or": tirx.Or}
_COMPARISONS = {"equal": tirx.EQ, "less": tirx.LT, "less_equal": tirx.LE}
BINARY = frozenset([*_ARITHMETIC, *_COMPARISONS])


def vector_type(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def number(value: Any, dtype: str, lanes: int = 1) -> Value:
    if dtype.startswith("float"):
        scalar = tirx.FloatImm(dtype, float(value))
    elif dtype == "uint64":  # TIR's integer literals are signed.
        scalar = tirx.Cast(dtype, tirx.IntImm("int64", np.uint64(value).view(np.int64).item()))
    else:
        scalar = tirx.IntImm(dtype, int(value))
    return spread(Value(scalar, dtype), lanes)


def spread(value: Value, lanes: int) -> Value:
    """Repeat a scalar, or a short vector, until it has `lanes`."""
    if value.lanes == lanes:
        return value
    if value.lanes > 1:
        return shuffled([value] * -(-lanes // value.lanes), range(lanes))
    return Value(tirx.Broadcast(value.tir, lanes), value.dtype, lanes)


def alike(*values: Value) -> list[Value]:
    lanes = max(value.lanes for value in values)
    return [spread(value, lanes) for value in values]


def binary(op: str, a: Value, b: Value) -> Value:
    a, b = alike(a, b)
    if a.dtype == "bool":
        if op in _LOGIC:
            return Value(_LOGIC[op](a.tir, b.tir), "bool", a.lanes)
        if op == "xor":
            return invert(binary("equal", a, b))
        a, b = cast(a, "uint8"), cast(b, "uint8")
    if op in _COMPARISONS:
        return Value(_COMPARISONS[op](a.tir, b.tir), "bool", a.lanes)
    return Value(_ARITHMETIC[op](a.tir, b.tir), a.dtype, a.lanes)


def wrapping(op: str, a: Value, b: Value) -> Value:
    """Do "add", "sub" or "mul" so that whole numbers wrap around.

    TVM tells LLVM that nothing of 32 bits or more overflows, signed or not, so here nothing does.
    """
    if a.dtype in ("int32", "uint32"):
        wide = "uint64" if a.dtype == "uint32" and op == "mul" else "int64"
        return cast(binary(op, cast(a, wide), cast(b, wide)), a.dtype)
    if a.dtype in ("int64", "uint64"):
        x, y = cast(a, "uint64"), cast(b, "uint64")
        return cast(_low_product(x, y) if op == "mul" else _low_sum(op, x, y), a.dtype)
    return binary(op, a, b)


def _low_sum(op: str, x: Value, y: Value) -> Value:
    """The top bit is set aside, which leaves room for a carry or a borrow."""
    top, rest = number(2**63, "uint64"), number(2**63 - 1, "uint64")
    left = binary("and", x, rest) if op == "add" else binary("or", x, top)
    tops = binary("and", binary("xor", x, y if op == "add" else invert(y)), top)
    return binary("xor", binary(op, left, binary("and", y, rest)), tops)


def _low_product(x: Value, y: Value) -> Value:
    bits, mask = number(32, "uint64"), number(2**32 - 1, "uint64")

    def halves(value: Value) -> tuple[Value, Value]:
        return binary("shift_right", value, bits), binary("and", value, mask)

    (a, b), (c, d) = halves(x), halves(y)
    high, low = halves(binary("mul", b, d))
    for pair in ((a, d), (b, c)):
        high = binary("add", high, halves(binary("mul", *pair))[1])
    return binary("or", binary("shift_left", high, bits), low)


def invert(value: Value) -> Value:
    node = tirx.Not if value.dtype == "bool" else tirx.BitwiseNot
    return Value(node(value.tir), value.dtype, value.lanes)


def choose(condition: Value, yes: Value, no: Value) -> Value:
    condition, yes, no = alike(condition, yes, no)
    return Value(tirx.Select(condition.tir, yes.tir, no.tir), yes.dtype, yes.lanes)


def cast(value: Value, dtype: str) -> Value:
    if dtype == value.dtype:
        return value
    if dtype == "bool":
        return invert(binary("equal", value, number(0, value.dtype)))
    return Value(tirx.Cast(vector_type(dtype, value.lanes), value.tir), dtype, value.lanes)


def reinterpret(value: Value, dtype: str) -> Value:
    """Return the same bits, in as many lanes as they fill."""
    if dtype == value.dtype:
        return value
    lanes = value.lanes * np.dtype(value.dtype).itemsize // np.dtype(dtype).itemsize
    return Value(tirx.reinterpret(vector_type(dtype, lanes), value.tir), dtype, lanes)


def call(name: str, dtype: str, lanes: int, *args: Value) -> Value:
    """Call one of LLVM's intrinsics."""
    operands = (value.tir for value in args)
    made = tirx.call_llvm_pure_intrin(vector_type(dtype, lanes), f"llvm.{name}", *operands)
    return Value(made, dtype, lanes)


def intrinsic(name: str, *args: Value) -> Value:
    first, *_ = values = alike(*args)
    return call(name, first.dtype, first.lanes, *values)


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    """One instruction where the processor has it."""
    return intrinsic("fmuladd", a, b, c)


def lanes_of(value: Value, start: int, count: int = 1) -> Value:
    if count == value.lanes:
        return value
    return shuffled([value], range(start, start + count))


def shuffled(parts: Sequence[Value], order: Sequence[int]) -> Value:
    """Pick from the lanes of all `parts`, which are counted through."""
    picked = [tirx.IntImm("int32", lane) for lane in order]
    return Value(tirx.Shuffle([part.tir for part in parts], picked), parts[0].dtype, len(picked))


def joined(parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    return shuffled(parts, range(sum(part.lanes for part in parts)))


def widened(bits: Value) -> Value:
    """Turn finite float16 numbers, given as uint16, into float32 without a library call."""
    wide = cast(bits, "uint32")

    def moved(mask: int, places: int) -> Value:
        kept = binary("and", wide, number(mask, "uint32"))
        return binary("shift_left", kept, number(places, "uint32"))

    size = reinterpret(binary("add", moved(0x7FFF, 13), number(112 << 23, "uint32")), "float32")
    # A subnormal number has no leading 1. For all others this is the larger of the two.
    subnormal = binary("sub", binary("add", size, size), number(2.0**-14, "float32"))
    size = choose(binary("less", subnormal, size), subnormal, size)
    return reinterpret(binary("or", reinterpret(size, "uint32"), moved(0x8000, 16)), "float32")


def libm(name: str, *args: Value) -> Value:
    """Call the C library for each lane."""
    first, *_ = values = alike(*args)
    symbol = name + ("f" if first.dtype == "float32" else "")
    calls = [
        tirx.call_pure_extern(first.dtype, symbol, *(lanes_of(v, lane).tir for v in values))
        for lane in range(first.lanes)
    ]
    return joined([Value(made, first.dtype) for made in calls])


def combine(op: str, total: Value, value: Value) -> Value:
    """Take one step of a reduction. "max" and "min" keep a NaN; "max_number" may drop it."""
    if op in ("add", "mul"):
        return wrapping(op, total, value)
    better = binary("less", value, total) if op == "min" else binary("less", total, value)
    if value.is_float and op != "max_number":
        better = binary("or", better, invert(binary("equal", value, value)))
    return choose(better, value, total)
