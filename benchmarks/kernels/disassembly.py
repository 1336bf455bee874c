"""Finds the loops that multiply and add in an object file, and counts what else they do."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_SYMBOL = re.compile(r"[0-9a-f]+ <(\w+)>:")
_INSTRUCTION = re.compile(r"\s*([0-9a-f]+):\s+(.*?)\s*(?:(?://|# |@ ).*)?$")
_BRANCH = re.compile(
    r"(?:j\w+|b|b\.?(?:eq|ne|lt|le|gt|ge|lo|ls|hi|hs|mi|pl)|[ct]bn?z) (?:.*, )?0x(\w+)"
)
_ARM64_PRODUCTS = {
    r"fmla v\d+\.4s": 4,
    r"fmla v\d+\.8h": 8,
    r"(?:[su]m(?:ull|lal)2?|mla) v\d+\.4s": 4,
    r"(?:[su]m(?:ull|lal)2?|mla) v\d+\.8h": 8,
    r"(?:s|u|us|su)dot v\d+\.4s": 16,
    r"(?:s|u|us)mmla v\d+\.4s": 32,
}
"""How many products each instruction makes."""
_MULTIPLY_ADD = re.compile("|".join([*_ARM64_PRODUCTS, r"v(?:mla|mul)\.f32 q|vfmadd\d+ps|mulps"]))
_PAIRWISE_ADD = re.compile(r"[su]adalp ")
_VECTOR_REGISTER = re.compile(r"\b[qvd]\d+\b|%[xyz]mm")
_STACK = re.compile(r"\[sp\b|\(%rsp\)")


@dataclass(frozen=True)
class Loop:
    kernel: str
    instructions: tuple[str, ...]

    @property
    def multiply_adds(self) -> int:
        return sum(bool(_MULTIPLY_ADD.match(line)) for line in self.instructions)

    @property
    def arithmetic(self) -> list[str]:
        """The multiply-adds, and the additions that finish them on arm64 without dot products."""
        return [x for x in self.instructions if _MULTIPLY_ADD.match(x) or _PAIRWISE_ADD.match(x)]

    @property
    def products(self) -> int:
        """On arm64, the pairs of numbers that one turn multiplies."""
        return sum(
            count
            for line in self.instructions
            for pattern, count in _ARM64_PRODUCTS.items()
            if re.match(pattern, line)
        )

    @property
    def spills(self) -> int:
        """Vector registers that are stored to the stack, or loaded from it."""
        vectors = filter(_VECTOR_REGISTER.search, self.instructions)
        return sum(bool(_STACK.search(line)) for line in vectors)


def innermost_loops(path: Path, extensions: Sequence[str] = ()) -> list[Loop]:
    """Return each loop that has vector multiply-adds and no branch but its own."""
    command = ["llvm-objdump", "--disassemble", "--no-show-raw-insn", str(path)]
    if extensions:
        command.append("--mattr=" + ",".join(f"+{name}" for name in extensions))
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    loops, kernel, block = [], "", {}
    for line in listing.splitlines():
        if symbol := _SYMBOL.match(line):
            kernel = symbol[1]
        elif instruction := _INSTRUCTION.match(line):
            text = " ".join(instruction[2].split())
            if branch := _BRANCH.match(text):
                if (start := int(branch[1], 16)) in block:
                    body = [item for address, item in block.items() if address >= start]
                    loops.append(Loop(kernel, tuple(body)))
                block = {}
            else:
                block[int(instruction[1], 16)] = text
    return [loop for loop in loops if loop.multiply_adds]
