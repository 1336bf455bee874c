"""Latency, size and error of our int8 library beside other runtimes' int8, for batch 1.

    python -m benchmarks.kernels.int8 [MODEL...] [--cpu avx2] [--threads 1 2] [--without OpenVINO]

"ours" is quantized from the float graph, and "ours from TFLite" is compiled from LiteRT's int8
file. Each peer runs the fastest of its int8 forms, and uses every instruction that the machine has,
whatever --cpu says. The baseline is LiteRT, or ONNX Runtime for a network without a TFLite file.
An error is the length of the difference from the float32 answer, over that answer's length.
"another row" is the error of a build that ignores its input. ncnn runs if it is installed.
"""

from __future__ import annotations

import argparse
import importlib.util
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.kernels.library import CPUS, Built, Caller, build
from benchmarks.kernels.models import (
    calibration_rows,
    inputs_for,
    is_encoder,
    model_path,
    peer_path,
)
from benchmarks.kernels.ncnn_model import write_ncnn
from benchmarks.kernels.peers import litert, ncnn_runtime, onnx_runtime, openvino_runtime
from benchmarks.kernels.precisions import in_precision, onnx_file
from benchmarks.kernels.tables import print_header, print_row
from benchmarks.kernels.timing import medians
from mlflow_export.compiler import Graph, android_cpu, compile_graph
from mlflow_export.compiler.cpu import variants_of
from mlflow_export.targets.tvm.platforms import ANDROID
from mlflow_export.targets.tvm.toolchain import build_library

TUNED = ("keras_mobilenet_v2", "keras_resnet50", "keras_efficientnet_b0", "minilm")
"""The int8 schedules were profiled on these."""
UNSEEN = (
    "keras_mobilenet_v1",
    "keras_mobilenet_v3",
    "keras_densenet121",
    "keras_inception_v3",
    "keras_resnet50_v2",
    "distilbert",
)
OURS = ("ours", "ours from TFLite")
PEERS = {"LiteRT": litert, "ONNX Runtime": onnx_runtime, "OpenVINO": openvino_runtime}
if importlib.util.find_spec("ncnn"):
    PEERS["ncnn"] = ncnn_runtime
RUNTIMES = (*OURS, *PEERS)


@dataclass(frozen=True)
class Peer:
    file: Path
    call: Callable


def int8_files(peer: str, source: Path) -> list[Path]:
    if peer == "LiteRT":
        return [path for path in [source.with_suffix(".int8.tflite")] if path.exists()]
    if peer == "ncnn":
        path = source.with_suffix(".ncnn.param")
        return [path for file in int8_files("LiteRT", source) if write_ncnn(file, path)]
    if peer == "OpenVINO":
        forms = ["nncf.xml", "qdq.onnx"]
    elif is_encoder(source):
        forms = ["dynamic.onnx", "fused_dynamic.onnx", "qdq.onnx"]
    else:
        forms = ["qdq.onnx"]
    return [peer_path(source, form) for form in forms]


def fastest(peer: str, files: list[Path], feeds: dict, threads: int) -> Peer:
    calls = {file: call for file in files if (call := PEERS[peer](file, feeds, threads))}
    ms = medians(calls, rounds=3 if len(calls) > 1 else 1)
    best = min(ms, key=ms.get)
    return Peer(best, calls[best])


def error(got: list[np.ndarray], want: list[np.ndarray]) -> float:
    got, want = (np.concatenate([x.ravel() for x in arrays]) for arrays in (got, want))
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def our_builds(source: Path, feeds: dict, arguments, folder: Path) -> dict[str, tuple[Built, dict]]:
    """Return each library with its feeds, since a TFLite file has its own names."""
    graphs = {}
    if "ours" not in arguments.without:
        graphs["ours"] = in_precision(source, "int8", folder, arguments.bits)
    if "ours from TFLite" not in arguments.without and (files := int8_files("LiteRT", source)):
        graphs["ours from TFLite"] = onnx_file(str(files[0]), folder)
    builds = {}
    for key, path in graphs.items():
        named = dict(zip(inputs_for(path), feeds.values(), strict=True))
        builds[key] = build(path, named, CPUS[arguments.cpu], folder / str(len(builds))), named
    return builds


def android_bytes(graph: Graph, folder: Path) -> int:
    """The arm64 library with its kernels for every core, without the few KB of JNI."""
    cpus = variants_of(android_cpu("arm64-v8a"), integers=True, halves=False)
    program = compile_graph(graph, cpus, "net", folder)
    return build_library(program, "net", ANDROID["arm64-v8a"], folder).stat().st_size


def measure(name: str, arguments: argparse.Namespace, folder: Path) -> list[str]:
    """Print a network's rows of times, and return its row of sizes and errors."""
    source = model_path(name)
    feeds = inputs_for(source)
    want = onnx_runtime(source, feeds, 1)()
    builds = our_builds(source, feeds, arguments, folder)
    files = {peer: int8_files(peer, source) for peer in PEERS if peer not in arguments.without}
    for threads in arguments.threads:
        peers = {key: fastest(key, own, feeds, threads) for key, own in files.items() if own}
        calls = {key: Caller(x.library, x.graph, own, threads) for key, (x, own) in builds.items()}
        calls |= {key: peer.call for key, peer in peers.items()}
        ms = medians(calls)
        baseline = next(iter(peers))
        cells = [f"{ms[key]:.3g}" if key in ms else "" for key in RUNTIMES]
        for other in (ms[baseline], min(ms[key] for key in peers)):
            cells.append(" / ".join(f"{ms[key] / other:.2f}" for key in builds))
        forms = [x.file.name.split(".")[-2] for key, x in peers.items() if len(files[key]) > 1]
        print_row([name, str(threads), *cells, ", ".join(forms)])
    size = peers[baseline].file.stat().st_size
    host = [built.library.stat().st_size for built, _ in builds.values()]
    android = [
        android_bytes(built.graph, built.library.parent / "arm64")
        for built, _ in builds.values()
        if "arm64" not in arguments.without
    ]
    return [
        name,
        f"{size / 1e6:.2f}",
        *(" / ".join(f"{own / size:.2f}" for own in sizes) for sizes in (host, android)),
        *(f"{error(calls[key](), want):.3f}" if key in calls else "" for key in RUNTIMES),
        f"{error(onnx_runtime(source, calibration_rows(source)[0], 1)(), want):.3f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=TUNED)
    parser.add_argument("--unseen", action="store_true", help="add the networks not tuned on")
    parser.add_argument("--bits", type=int, choices=(7, 8), default=8, help="of our int8 weights")
    parser.add_argument("--cpu", choices=CPUS, default="host")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--without", choices=[*RUNTIMES, "arm64"], nargs="+", default=[])
    arguments = parser.parse_args()
    ratios = ["over the baseline", "over the fastest peer"]
    print_header(["model", "threads", *RUNTIMES, *ratios, "the peers' forms"])
    rows = []
    for name in [*arguments.models, *(UNSEEN if arguments.unseen else ())]:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(name, arguments, Path(folder)))
    sizes = ["baseline's file, MB", "host library over it", "arm64 library over it"]
    print_header(["model", *sizes, *(f"error, {key}" for key in RUNTIMES), "another row"])
    for row in rows:
        print_row(row)


if __name__ == "__main__":
    main()
