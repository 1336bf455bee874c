"""Rounds floats to 8-bit codes. Every processor gives the same ones."""

from __future__ import annotations

from collections.abc import Sequence

from mlflow_export.compiler.expressions import Coding
from mlflow_export.compiler.kernels.builder import Kernel
from mlflow_export.compiler.kernels.values import (
    Value,
    binary,
    call,
    cast,
    choose,
    intrinsic,
    lanes_of,
    number,
    reinterpret,
    shuffled,
)

TOGETHER = 4
"""So many vectors of floats make one of codes."""

_ROUNDER = 1.5 * 2**23
"""Adding it leaves a number's nearest integer in the low bits."""
_X86 = {
    4: ("sse2.cvtps2dq", "sse2.packssdw.128", "sse2.packuswb.128"),
    8: ("avx.cvt.ps2dq.256", "avx2.packssdw", "avx2.packuswb"),
    16: ("avx512.mask.cvtps2dq.512", "avx512.packssdw.512", "avx512.packuswb.512"),
}


def encode(kernel: Kernel, floats: Sequence[Value], coding: Coding, dtype: str) -> Value:
    """Return the codes of up to four equally long vectors, at the start of one."""
    lanes = floats[0].lanes
    if kernel.cpu.triple.startswith("x86_64") and lanes in _X86 and len(floats) > 1:
        return _packed(kernel, floats, coding)
    return _truncated(kernel, floats, coding, dtype)


def part_of(codes: Value, start: int, count: int) -> Value:
    """Like `lanes_of`. LLVM would take four bytes out of an ARM register one at a time."""
    if start % 4 or count % 4 or codes.lanes % 4:
        return lanes_of(codes, start, count)
    return reinterpret(lanes_of(reinterpret(codes, "int32"), start // 4, count // 4), codes.dtype)


def _truncated(kernel: Kernel, floats: Sequence[Value], coding: Coding, dtype: str) -> Value:
    low, high = (number(bound - coding.zero, "float32") for bound in (coding.low, coding.high))
    parts = []
    for x in floats:
        if kernel.cpu.triple.startswith("aarch64"):
            x = intrinsic("minnum", intrinsic("maxnum", x, low), high)
        else:
            x = kernel.let(choose(binary("less", low, x), x, low))
            x = choose(binary("less", x, high), x, high)
        parts.append(reinterpret(binary("add", x, number(_ROUNDER, "float32")), "int32"))
    if len(parts) == 1:
        parts = [cast(parts[0], "uint8")]
    else:
        for narrower in ("uint16", "uint8"):
            parts = [kernel.let(reinterpret(part, narrower)) for part in parts]
            parts += parts[-1:] * (len(parts) % 2)
            evens = range(0, 2 * parts[0].lanes, 2)
            parts = [shuffled(parts[n : n + 2], evens) for n in range(0, len(parts), 2)]
    codes = binary("add", parts[0], number(coding.zero % 256, "uint8"))
    return kernel.let(reinterpret(codes, dtype))


def _packed(kernel: Kernel, floats: Sequence[Value], coding: Coding) -> Value:
    """The conversion gives the least integer for NaN and for what does not fit; packs saturate."""
    lanes, high = floats[0].lanes, number(coding.high - coding.zero, "float32")
    convert, to_words, to_bytes = (f"x86.{name}" for name in _X86[lanes])
    # AVX-512's form also takes a mask, and a rounding mode: to nearest.
    more = [number(0, "int32", 16), number(-1, "int16"), number(4, "int32")] if lanes == 16 else []
    whole = [
        kernel.let(call(convert, "int32", lanes, choose(binary("less", high, x), high, x), *more))
        for x in floats
    ]
    whole += whole[-1:] * (len(whole) % 2)
    words = [call(to_words, "int16", 2 * lanes, *whole[n : n + 2]) for n in range(0, len(whole), 2)]
    if coding.zero:
        words = [intrinsic("sadd.sat", word, number(coding.zero, "int16")) for word in words]
    words = [kernel.let(word) for word in words]
    codes = call(to_bytes, "uint8", 4 * lanes, words[0], words[-1])
    if coding.low:
        codes = intrinsic("umax", codes, number(coding.low, "uint8"))
    # Packs work within each 128 bits.
    order = [TOGETHER * part + n for n in range(TOGETHER) for part in range(lanes // 4)]
    return kernel.let(reinterpret(shuffled([reinterpret(codes, "int32")], order), "uint8"))
