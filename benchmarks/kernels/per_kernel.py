"""The time and the rate of each kernel in a network.

python -m benchmarks.kernels.per_kernel MODEL... [--precision int8] [--cpu avx2] [--threads 2]

A model is a name, or an ONNX or TFLite file. A quantized file keeps its own integers.
"""

from __future__ import annotations

import argparse
import ctypes
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.kernels.library import CPUS, Caller, read
from benchmarks.kernels.models import inputs_for
from benchmarks.kernels.precisions import OPTIONS, in_precision, onnx_file
from mlflow_export.compiler import compile_graph
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.toolchain import Toolchain, interface_symbols

RUNS = 25


def profile(name: str, arguments: argparse.Namespace, folder: Path) -> None:
    precision, cpu, threads = arguments.precision, CPUS[arguments.cpu], arguments.threads
    path = in_precision(onnx_file(name, folder), precision, folder, arguments.bits)
    feeds = inputs_for(path)
    graph = read(path, feeds, folder)
    program = compile_graph(graph, cpu, "net", folder, **OPTIONS[precision])
    toolchain, library = Toolchain(host_platform(), folder / "objects"), folder / "libnet.so"
    stopwatch = toolchain.compile(Path(__file__).with_name("stopwatch.c"), program.include_dirs)
    exports = [*interface_symbols("net"), "stopwatch_next"]
    objects = [*toolchain.compile_program(program), stopwatch]
    toolchain.link_library(objects, library, exports, wrap=["mlx_pool_share"])
    call = Caller(library, graph, feeds, threads)
    times = np.zeros((RUNS, len(program.steps)), np.int64)
    ctypes.c_void_p.in_dll(call.code, "stopwatch_next").value = times.ctypes.data
    for _ in range(RUNS):
        call()
    kernels = defaultdict(list)
    for step, nanoseconds in zip(program.steps, np.median(times, axis=0), strict=True):
        kernels[step.symbol].append((step, nanoseconds))
    total = np.median(times, axis=0).sum()
    print(f"{name}: {total / 1e6:.3f} ms in {len(program.steps)} calls of {len(kernels)} kernels")
    for symbol, calls in kernels.items():
        step, spent = calls[0][0], sum(nanoseconds for _, nanoseconds in calls)
        if spent > total / 250:
            rate = step.flops * len(calls) / spent
            print(
                f"{spent / 1e3:8.0f} us {len(calls):3}x {rate:5.0f} GFLOP/s {symbol} {step.label}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--precision", choices=OPTIONS, default="fp32")
    parser.add_argument("--bits", type=int, choices=(7, 8), default=8, help="of our int8 weights")
    parser.add_argument("--cpu", choices=CPUS, default="host")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            profile(name, arguments, Path(folder))


if __name__ == "__main__":
    main()
