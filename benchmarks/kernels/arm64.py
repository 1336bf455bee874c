"""What the arm64 hot loops are made of, from their disassembly. Needs llvm-objdump and llvm-mca.

    python -m benchmarks.kernels.arm64 [MODEL...]

A kernel's hot loop is its innermost loop with the most multiply-adds. Shares are weighted by each
kernel's arithmetic. Cycles are llvm-mca's simulation with every load hitting L1: not a timing.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.kernels.disassembly import Loop, innermost_loops
from benchmarks.kernels.library import read
from benchmarks.kernels.models import TUNED, inputs_for, model_path
from mlflow_export.compiler import android_cpu, compile_graph

CORES = ("cortex-a55", "exynos-m5")
"""An in-order and an out-of-order phone core for which LLVM 14 has a model of their own."""


def cycles(loop: Loop, core: str) -> float:
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100"]
    source = "\n".join(loop.instructions)
    report = subprocess.run(command, input=source, check=True, capture_output=True, text=True)
    return int(re.search(r"Total Cycles:\s+(\d+)", report.stdout)[1]) / 100


def row(name: str, folder: Path) -> list[str]:
    path = model_path(name)
    graph = read(path, inputs_for(path), folder)
    program = compile_graph(graph, android_cpu("arm64-v8a"), "net", folder)
    work = Counter()
    for step in program.steps:
        if step.label.startswith(("Product", "Winograd ", "Window")):
            work[step.symbol] += step.flops
    loops = sorted(innermost_loops(program.objects[0]), key=lambda loop: loop.multiply_adds)
    hot = {loop.kernel: loop for loop in loops if loop.kernel in work}.values()

    def mean(value) -> float:
        return sum(work[x.kernel] * value(x) for x in hot) / sum(work[x.kernel] for x in hot)

    return [
        name,
        str(len(hot)),
        str(sum(loop.spills > 0 for loop in hot)),
        f"{mean(lambda loop: loop.multiply_adds / len(loop.instructions)):.0%}",
        *(f"{mean(lambda x, core=core: x.multiply_adds / cycles(x, core)):.2f}" for core in CORES),
    ]


def main() -> None:
    rates = " | ".join(f"`fmla` a cycle, {core}" for core in CORES)
    print(f"| model | hot loops | with spills | `fmla` share | {rates} |\n{'|---' * 6}|")
    for name in sys.argv[1:] or TUNED:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {' | '.join(row(name, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
