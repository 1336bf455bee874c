"""Finds the loops that multiply and add in an object file, and counts what else they do."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

_SYMBOL = re.compile(r"[0-9a-f]+ <(\w+)>:")
_INSTRUCTION = re.compile(r"\s*([0-9a-f]+):\s+(.*?)\s*(?:(?://|# |@ ).*)?$")
_BRANCH = re.compile(r"(?:j\w+|b|b\.?(?:eq|ne|lt|le|gt|ge|lo|ls|hi|hs|mi|pl)|[ct]bn?z)\s.*?0x(\w+)")
_MULTIPLY_ADD = re.compile(r"fmla\s+v\d+\.4s|v(?:mla|mul)\.f32\s+q|vfmadd\d+ps|mulps")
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
    def spills(self) -> int:
        """Vector registers that are stored to the stack, or loaded from it."""
        vectors = filter(_VECTOR_REGISTER.search, self.instructions)
        return sum(bool(_STACK.search(line)) for line in vectors)


def innermost_loops(path: Path) -> list[Loop]:
    """Return each loop that has vector multiply-adds and no branch but its own."""
    command = ["llvm-objdump", "--disassemble", "--no-show-raw-insn", str(path)]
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
