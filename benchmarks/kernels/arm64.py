"""What the arm64 hot loops are made of, from their disassembly. Needs llvm-objdump and llvm-mca.

    python -m benchmarks.kernels.arm64 [MODEL...] [--precision int8] [--loops]

A kernel's hot loop is its innermost loop with the most multiply-adds. Figures are weighted by each
kernel's arithmetic, and "covered" is the share of it in kernels that have such a loop. Rates are
multiplications a cycle in llvm-mca's simulation, with every load hitting L1: not a timing.
"""

from __future__ import annotations

import argparse
import functools
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.kernels.disassembly import Loop, innermost_loops
from benchmarks.kernels.library import read
from benchmarks.kernels.models import TUNED, inputs_for
from benchmarks.kernels.precisions import OPTIONS, in_precision, onnx_file
from benchmarks.kernels.tables import print_header, print_row
from mlflow_export.compiler import Cpu, Program, android_cpu, compile_graph

PLAIN = android_cpu("arm64-v8a")
VARIANTS = {
    "fp32": {"neon": PLAIN},
    "fp16": {
        "fullfp16": replace(PLAIN, extensions=("fullfp16",), computes_in_half=True, family=PLAIN)
    },
    "int8": {
        "neon": PLAIN,
        "dotprod": replace(PLAIN, extensions=("dotprod",), family=PLAIN),
        "i8mm": replace(PLAIN, extensions=("dotprod", "i8mm"), family=PLAIN),
    },
}
KINDS = {"products": re.compile(r"\w*Product|Winograd "), "depthwise": re.compile(r"\w*Window")}
"""By the start of a step's label."""


@dataclass(frozen=True)
class Core:
    name: str
    units: str
    """How its own model names its units. For a core without one, llvm-mca takes another's."""
    extensions: tuple[str, ...]


CORES = (
    Core("cortex-a53", "A53Unit", ()),
    Core("cortex-a55", "CortexA55Unit", ("fullfp16", "dotprod")),
    Core("cortex-a510", "CortexA510Unit", ("fullfp16", "dotprod", "i8mm")),
    Core("exynos-m5", "M5Unit", ("fullfp16", "dotprod")),
    Core("neoverse-n1", "N1Unit", ("fullfp16", "dotprod")),  # the Cortex-A76's design
    Core("neoverse-n2", "N2Unit", ("fullfp16", "dotprod", "i8mm")),  # the Cortex-A710's
    Core("ampere1", "Ampere1Unit", ("fullfp16", "dotprod", "i8mm")),
)


@functools.cache
def simulate(instructions: tuple[str, ...], core: Core) -> str:
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={core.name}", "-iterations=100"]
    command.append("-mattr=" + ",".join(f"+{name}" for name in core.extensions))
    source = "\n".join(instructions)
    return subprocess.run(command, input=source, check=True, capture_output=True, text=True).stdout


def cycles(loop: Loop, core: Core) -> float:
    return int(re.search(r"Total Cycles:\s+(\d+)", simulate(loop.instructions, core))[1]) / 100


def modelled_cores() -> list[Core]:
    return [core for core in CORES if core.units in simulate(("nop",), core)]


def hot_loops(program: Program, cpu: Cpu) -> dict[str, Loop]:
    loops = innermost_loops(program.objects[0], cpu.extensions)
    return {loop.kernel: loop for loop in sorted(loops, key=lambda loop: loop.products)}


def figures(work: dict[Loop, int], cpu: Cpu) -> list[str]:
    def total(value: Callable[[Loop], float]) -> float:
        """Over all the turns that the loops take."""
        return sum(flops / loop.products * value(loop) for loop, flops in work.items())

    def rate(core: Core) -> str:
        if not set(cpu.extensions) <= set(core.extensions):
            return ""
        return f"{sum(work.values()) / total(lambda loop: cycles(loop, core)):.1f}"

    used = Counter()
    for loop, flops in work.items():
        for line in loop.arithmetic:
            mnemonic, lanes = re.match(r"([a-z]+)2? v\d+(\.\w+)", line).groups()
            used[mnemonic + lanes] += flops / loop.products
    instructions = total(lambda loop: len(loop.instructions))
    return [
        str(len(work)),
        str(sum(loop.spills > 0 for loop in work)),
        ", ".join(f"`{name}` {count / instructions:.0%}" for name, count in used.most_common()),
        *map(rate, modelled_cores()),
    ]


def print_variant(title: list[str], program: Program, cpu: Cpu, each_loop: bool) -> None:
    hot = hot_loops(program, cpu)
    for kind, pattern in KINDS.items():
        steps = [step for step in program.steps if pattern.match(step.label)]
        work, labels = Counter(), {}
        for step in steps:
            if (loop := hot.get(step.symbol)) and step.flops:
                work[loop] += step.flops
                labels[loop] = f"{step.symbol} {step.label}"
        if work:
            covered = work.total() / sum(step.flops for step in steps)
            print_row([*title, kind, f"{covered:.0%}", *figures(work, cpu)])
        elif steps:
            print_row([*title, kind, "0%"])
        for loop, flops in work.most_common() if each_loop else ():
            share = f"{flops / work.total():.0%}"
            print_row([*title, labels[loop], share, *figures({loop: flops}, cpu)])
        missed = {step.label for step in steps if step.symbol not in hot}
        for label in sorted(missed) if each_loop else ():
            print_row([*title, label, "no loop found"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=TUNED)
    parser.add_argument("--precision", choices=VARIANTS, default="fp32")
    parser.add_argument("--loops", action="store_true", help="add a row for each hot loop")
    arguments = parser.parse_args()
    precision = arguments.precision
    columns = ["model", "variant", "kernels", "covered", "hot loops", "with spills", "instructions"]
    print_header([*columns, *(core.name for core in modelled_cores())])
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            path = in_precision(onnx_file(name, folder), precision, folder)
            graph = read(path, inputs_for(path), folder)
            for variant, cpu in VARIANTS[precision].items():
                program = compile_graph(graph, cpu, "net", folder / variant, **OPTIONS[precision])
                print_variant([name, variant], program, cpu, arguments.loops)


if __name__ == "__main__":
    main()
