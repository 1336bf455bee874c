"""Latency of the `tvm` target beside ONNX Runtime, OpenVINO and stock TVM: batch 1, float32.

python -m benchmarks.kernels.latency [MODEL...] [--cpu avx2] [--stock]
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.kernels.library import CPUS, Caller, build
from benchmarks.kernels.models import TUNED, inputs_for, model_path

ROUNDS = 7
SECONDS_A_TURN = 0.12


def onnx_runtime(path: Path, feeds: dict, threads: int) -> Callable:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, feeds)


def openvino_runtime(path: Path, feeds: dict, threads: int) -> Callable | None:
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    # Pinning would leave this thread, and the threads that it starts later, on one core.
    settings |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    try:
        model = core.read_model(path)
    except RuntimeError:  # It has no tree ensembles.
        return None
    model.reshape({name: list(x.shape) for name, x in feeds.items()})
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)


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


def once(call: Callable) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def medians(calls: dict[str, Callable]) -> dict[str, float]:
    """The runtimes take turns, so that they share whatever else the machine is doing."""
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(0.06)  # Until the last runtime's threads stop spinning.
            call()
            end = time.perf_counter() + SECONDS_A_TURN
            while time.perf_counter() < end:
                times[name].append(once(call))
    return {name: statistics.median(values) for name, values in times.items()}


def tolerance_used(got: np.ndarray, want: np.ndarray) -> float:
    """By the default float32 tolerance; up to 1 passes."""
    return float((abs(got - want) / (1e-3 * abs(want) + 1e-4 * abs(want).max())).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=TUNED)
    parser.add_argument("--cpu", choices=CPUS, default="host")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--stock", action="store_true", help="also time stock TVM, which is slow")
    arguments = parser.parse_args()
    print("| model | threads | ours, ms | ONNX Runtime | OpenVINO | stock TVM | ratio | error |")
    print("|---|---|---|---|---|---|---|---|")
    for name in arguments.models:
        path = model_path(name)
        feeds = inputs_for(path)
        with tempfile.TemporaryDirectory() as folder:
            built = build(path, feeds, CPUS[arguments.cpu], Path(folder))
            stock = f"{stock_tvm_ms(built.graph, feeds):.0f}" if arguments.stock else ""
            for threads in arguments.threads:
                calls = {
                    "ours": Caller(built.library, built.graph, feeds, threads),
                    "onnx": onnx_runtime(path, feeds, threads),
                    "openvino": openvino_runtime(path, feeds, threads),
                }
                error = max(map(tolerance_used, calls["ours"](), calls["onnx"]()))
                ms = medians({key: call for key, call in calls.items() if call})
                cells = [f"{ms[key]:.3g}" if key in ms else "" for key in calls]
                cells += [stock, f"{ms['ours'] / ms['onnx']:.2f}", f"{error:.3f}"]
                print(f"| {name} | {threads} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
