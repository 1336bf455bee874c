"""The instructions behind each `Dot`. Codes and weights arrive as vectors of 32-bit words."""

from __future__ import annotations

from collections.abc import Sequence

from mlflow_export.compiler import dots
from mlflow_export.compiler.dots import Dot
from mlflow_export.compiler.kernels.builder import Kernel
from mlflow_export.compiler.kernels.values import (
    Value,
    binary,
    call,
    cast,
    lanes_of,
    number,
    reinterpret,
    shuffled,
)

Operand = tuple[Value, ...]
"""A vector of words in the form that an instruction takes."""

_PMADDWD = {4: "x86.sse2.pmadd.wd", 8: "x86.avx2.pmadd.wd", 16: "x86.avx512.pmaddw.d.512"}
_PMADDUBSW = {
    4: "x86.ssse3.pmadd.ub.sw.128",
    8: "x86.avx2.pmadd.ub.sw",
    16: "x86.avx512.pmaddubs.w.512",
}


def operand(kernel: Kernel, dot: Dot, words: Value, dtype: str = "int8") -> Operand:
    """`dtype` is that of the words' bytes."""
    if dot != dots.WORD_PAIRS:
        return (kernel.let(reinterpret(words, dtype)),)
    wide = dtype.replace("8", "16")
    pairs, eight = reinterpret(words, wide), number(8, wide)
    even = binary("shift_left", reinterpret(words, "uint16"), number(8, "uint16"))
    halves = (binary("shift_right", half, eight) for half in (reinterpret(even, wide), pairs))
    return tuple(kernel.let(half) for half in halves)


class Sum:
    """A vector of 32-bit sums, in registers."""

    def __init__(self, kernel: Kernel, dot: Dot, initial: Value) -> None:
        self.kernel, self.dot, self.lanes = kernel, dot, initial.lanes
        parts = [initial]
        if dot.sums == 2:  # Each column has two lanes, which are added at the end.
            zero = number(0, "int32", 4)
            parts = [shuffled([initial, zero], [n, 4, n + 1, 4]) for n in (0, 2)]
        self.parts = [kernel.variable(part) for part in parts]

    @property
    def value(self) -> Value:
        parts = [part.value for part in self.parts]
        if len(parts) == 2:
            parts = [binary("add", *(shuffled(parts, range(n, 8, 2)) for n in (0, 1)))]
        return self.kernel.let(parts[0])

    def add(self, terms: Sequence[tuple[Operand, Operand]]) -> None:
        """Add the products of (codes, weights)."""
        step = 2 if self.dot == dots.NEON_PAIRS else 1
        for start in range(0, len(terms), step):
            if self.dot.sums == 2:
                self._add_widening(terms[start : start + step])
            else:
                self._add(*terms[start])

    def _add(self, codes: Operand, weights: Operand) -> None:
        (total,), lanes = self.parts, self.lanes
        if self.dot in (dots.VNNI, dots.SDOT):
            name, factors = f"x86.avx512.vpdpbusd.{32 * lanes}", (*codes, *weights)
            if self.dot == dots.SDOT:  # Only its last operand can be a lane.
                name, factors = "aarch64.neon.sdot", factors[::-1]
            self.kernel.assign(total, call(name, "int32", lanes, total.value, *factors))
            return
        if self.dot == dots.BYTE_PAIRS:
            codes = (call(_PMADDUBSW[lanes], "int16", 2 * lanes, *codes, *weights),)
            weights = (number(1, "int16", 2 * lanes),)
        for pair in zip(codes, weights, strict=True):
            product = call(_PMADDWD[lanes], "int32", lanes, *pair)
            self.kernel.assign(total, binary("add", total.value, product))

    def _add_widening(self, terms: Sequence[tuple[Operand, Operand]]) -> None:
        for half, total in enumerate(self.parts):
            first, *others = (
                binary("mul", *(cast(lanes_of(side[0], 8 * half, 8), "int16") for side in term))
                for term in terms
            )
            products = binary("add", first, others[0]) if others else first
            if self.kernel.cpu.pointer_bits == 32:
                updated = call("arm.neon.vpadals", "int32", 4, total.value, products)
            else:
                pairs = call("aarch64.neon.saddlp", "int32", 4, products)
                updated = binary("add", total.value, pairs)
            self.kernel.assign(total, updated)
