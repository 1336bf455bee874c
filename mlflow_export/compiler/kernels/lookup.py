"""Looks up each 8-bit code of a vector in a table of 256, by shuffles in registers.

`lowering/quantized/functions.py` describes the table.
"""

from __future__ import annotations

from mlflow_export.compiler.kernels.builder import Kernel, Memory
from mlflow_export.compiler.kernels.coding import part_of
from mlflow_export.compiler.kernels.values import (
    Value,
    binary,
    call,
    cast,
    choose,
    intrinsic,
    joined,
    number,
    reinterpret,
    spread,
)

_PSHUFB = {16: "x86.ssse3.pshuf.b.128", 32: "x86.avx2.pshuf.b"}


def look_up(kernel: Kernel, table: Memory, codes: Value) -> Value:
    cpu, lanes = kernel.cpu, kernel.cpu.lanes("uint8")
    places = kernel.let(reinterpret(codes, "uint8"))
    if cpu.triple.startswith("aarch64"):
        method = _by_tables
    else:
        method = _by_words if lanes == 64 else _by_differences
    if codes.lanes == 1 or not (method is _by_tables or "ssse3" in cpu.features):
        found = kernel.gather(table, kernel.let(cast(places, "int32")))
    else:
        found = kernel.let(method(kernel, table, kernel.let(spread(places, lanes))))
        found = part_of(found, 0, codes.lanes)
    return reinterpret(found, codes.dtype)


def _by_tables(kernel: Kernel, table: Memory, places: Value) -> Value:
    """tbx takes 64 entries, and leaves the lanes whose places are beyond them."""
    found = places
    for start in range(0, 256, 64):
        entries = [kernel.load(table, start + at, 16) for at in range(0, 64, 16)]
        own = binary("xor", places, number(start, "uint8"))
        found = kernel.let(call("aarch64.neon.tbx4", "uint8", 16, found, *entries, own))
    return found


def _by_words(kernel: Kernel, table: Memory, places: Value) -> Value:
    """AVX-512 picks among 64 pairs of entries at a time."""
    parts = [reinterpret(kernel.load(table, at, 64), "uint16") for at in range(0, 256, 64)]

    def bits(op: str, words: Value, constant: int) -> Value:
        return binary(op, words, number(constant, "uint16"))

    def find(words: Value) -> Value:
        """Return the entry for each low byte, in the low byte."""
        pair = kernel.let(bits("shift_right", words, 1))
        lower, upper = (
            call("x86.avx512.vpermi2var.hi.512", "uint16", 32, parts[n], pair, parts[n + 1])
            for n in (0, 2)
        )
        both = kernel.let(choose(bits("equal", bits("and", words, 0x80), 0), lower, upper))
        return choose(bits("equal", bits("and", words, 1), 0), both, bits("shift_right", both, 8))

    words = kernel.let(reinterpret(places, "uint16"))
    even, odd = find(words), find(kernel.let(bits("shift_right", words, 8)))
    return reinterpret(binary("or", bits("and", even, 0xFF), bits("shift_left", odd, 8)), "uint8")


def _by_differences(kernel: Kernel, table: Memory, places: Value) -> Value:
    """pshufb picks among 16 entries, and gives 0 for a negative place."""
    lanes, places = places.lanes, reinterpret(places, "int8")
    found, sixteen = number(0, "uint8", lanes), number(16, "int8")
    for row in range(16):
        entries = joined([kernel.load(table, 256 + 16 * row, 16)] * (lanes // 16))
        found = kernel.let(
            binary("xor", found, call(_PSHUFB[lanes], "uint8", lanes, entries, places))
        )
        lowered = (
            binary("sub", places, sixteen) if row < 8 else intrinsic("ssub.sat", places, sixteen)
        )
        places = kernel.let(lowered)
    return found
