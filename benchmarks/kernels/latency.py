"""Latency of the `tvm` target beside other runtimes and stock TVM: batch 1, float32.

python -m benchmarks.kernels.latency [MODEL...] [--cpu avx2] [--fp16] [--stock]

The ratios are of our float32 library. LiteRT runs the Keras networks only.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.kernels.library import CPUS, Caller, build
from benchmarks.kernels.models import TUNED, inputs_for, model_path
from benchmarks.kernels.peers import litert, onnx_runtime, openvino_runtime
from benchmarks.kernels.precisions import OPTIONS, with_half_weights
from benchmarks.kernels.tables import print_header, print_row
from benchmarks.kernels.timing import medians, once

TIMES = ("ours", "ours, fp16", "ONNX Runtime", "OpenVINO", "LiteRT", "stock TVM")
BASELINES = ("ONNX Runtime", "LiteRT")


def stock_tvm_ms(graph, feeds: dict) -> float:
    """`tvm.compile` with its default pipeline, which uses one thread whatever it is given."""
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    module = relax.transform.DecomposeOpsForInference()(from_onnx(graph.to_onnx()))
    machine = relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())
    arguments = [tvm.runtime.tensor(feeds[spec.name]) for spec in graph.inputs]
    return min(once(lambda: machine["main"](*arguments)) for _ in range(2))


def tolerance_used(got: np.ndarray, want: np.ndarray) -> float:
    """By the default float32 tolerance; up to 1 passes."""
    return float((abs(got - want) / (1e-3 * abs(want) + 1e-4 * abs(want).max())).max())


def measure(name: str, arguments: argparse.Namespace, folder: Path) -> None:
    path, cpu = model_path(name), CPUS[arguments.cpu]
    feeds = inputs_for(path)
    ours = {"ours": build(path, feeds, cpu, folder / "fp32")}
    if arguments.fp16:
        rounded = with_half_weights(path, folder)
        ours["ours, fp16"] = build(rounded, feeds, cpu, folder / "fp16", **OPTIONS["fp16"])
    stock = {"stock TVM": stock_tvm_ms(ours["ours"].graph, feeds)} if arguments.stock else {}
    for threads in arguments.threads:
        calls = {key: Caller(x.library, x.graph, feeds, threads) for key, x in ours.items()}
        calls["ONNX Runtime"] = onnx_runtime(path, feeds, threads)
        calls["OpenVINO"] = openvino_runtime(path, feeds, threads)
        calls["LiteRT"] = litert(path.with_suffix(".tflite"), feeds, threads)
        errors = [max(map(tolerance_used, calls["ours"](), calls["ONNX Runtime"]()))]
        if arguments.fp16:
            want = onnx_runtime(rounded, feeds, threads)()
            errors.append(max(map(tolerance_used, calls["ours, fp16"](), want)))
        ms = medians({key: call for key, call in calls.items() if call}) | stock
        cells = [f"{ms[key]:.4g}" if key in ms else "" for key in TIMES]
        cells += [f"{ms['ours'] / ms[key]:.2f}" if key in ms else "" for key in BASELINES]
        print_row([name, str(threads), *cells, f"{max(errors):.3f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=TUNED)
    parser.add_argument("--cpu", choices=CPUS, default="host")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--fp16", action="store_true", help="also time weights stored in float16")
    parser.add_argument("--stock", action="store_true", help="also time stock TVM, which is slow")
    arguments = parser.parse_args()
    print_header(["model", "threads", *TIMES, *(f"over {key}" for key in BASELINES), "error"])
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, arguments, Path(folder))


if __name__ == "__main__":
    main()
