"""The ways to multiply four 8-bit codes by four weights and add them to a 32-bit sum.

All are exact, and all read the same weights: those of one column for four steps of depth, in one
32-bit word. kernels/dots.py has their instructions.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlflow_export.compiler.cpu import Cpu

GROUP = 4
"""The weights in a word."""


@dataclass(frozen=True)
class Dot:
    name: str
    sums: int = 1
    """The registers that one vector of sums takes."""
    right: int = 1
    """Those that a vector of weights takes."""
    spare: int = 1
    """Those for a row's codes, constants and partial results."""
    cost: float = 1
    """The instructions for one vector and one word."""
    by_lane: bool = False


VNNI = Dot("vpdpbusd", spare=3)
BYTE_PAIRS = Dot("pmaddubsw", spare=4, cost=3)
WORD_PAIRS = Dot("pmaddwd", right=2, spare=4, cost=4)
SDOT = Dot("sdot", by_lane=True)
SMMLA = Dot("smmla", right=2, spare=8, cost=0.7)
NEON_PAIRS = Dot("smlal", sums=2, right=2, spare=8, cost=3)
NEON = Dot("smull", sums=2, spare=4, cost=4)


def code_type(cpu: Cpu) -> str:
    """x86 multiplies unsigned codes by signed weights; ARM wants both signed."""
    return "uint8" if cpu.triple.startswith("x86_64") else "int8"


def choose_dot(cpu: Cpu, weights: np.ndarray, shared_rows: int) -> Dot:
    """`weights` has the four of a word on its last axis. `shared_rows` meet the same ones."""
    if code_type(cpu) == "int8":
        if "i8mm" in cpu.extensions and shared_rows > 1:
            return SMMLA
        if "dotprod" in cpu.extensions:
            return SDOT
        # Two products share 16 bits, which only -128 * -128 twice would overflow.
        return NEON_PAIRS if weights.min() > -128 else NEON
    if {"avx512vnni", "avxvnni"} & set(cpu.extensions):
        return VNNI
    # pmaddubsw saturates the sum of two products at 16 bits.
    pairs = weights.reshape(-1, 2).astype(np.int16)
    most = max(np.abs(pairs[:, 0] + pairs[:, 1]).max(), np.abs(pairs).max())
    return BYTE_PAIRS if "ssse3" in cpu.features and most <= 128 else WORD_PAIRS
