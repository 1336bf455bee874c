"""Builds a network into a library, as the `tvm` target does, and calls it."""

from __future__ import annotations

import ctypes
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mlflow_export.compiler import Cpu, Graph, Program, compile_graph, host_cpu, load_graph
from mlflow_export.compiler.cpu import X86_LEVELS
from mlflow_export.graphs.onnx import to_tensor_graph
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.toolchain import build_library

sys.modules.setdefault("torch", None)  # TVM would import it, for nothing.

_LEVELS = {level.model: replace(level, extensions=()) for level in X86_LEVELS}
CPUS = {
    "host": host_cpu(),
    "avx512": _LEVELS["x86-64-v4"],
    "avx2": _LEVELS["x86-64-v3"],
    "sse4": _LEVELS["x86-64-v2"],
}
"""Only `host` has VNNI, if this machine does."""


@dataclass(frozen=True)
class Built:
    graph: Graph
    program: Program
    library: Path
    seconds: float


def read(path: Path, feeds: dict[str, np.ndarray], folder: Path) -> Graph:
    specs = [TensorSpec(name=name, dtype=x.dtype.name, shape=x.shape) for name, x in feeds.items()]
    return load_graph(to_tensor_graph(path, folder, whole_trees=True).path, specs)


def build(path: Path, feeds: dict[str, np.ndarray], cpu: Cpu, folder: Path, **options) -> Built:
    folder.mkdir(exist_ok=True)
    start = time.perf_counter()
    graph = read(path, feeds, folder)
    program = compile_graph(graph, cpu, "net", folder, **options)
    library = build_library(program, "net", host_platform(), folder)
    return Built(graph, program, library, time.perf_counter() - start)


class Caller:
    """A handle with its buffers; calling it runs the network."""

    def __init__(self, library: Path, graph: Graph, feeds: dict[str, np.ndarray], threads: int):
        self.code = ctypes.CDLL(str(library))
        self.code.net_create.restype = ctypes.c_void_p
        self.handle = ctypes.c_void_p(self.code.net_create(threads))
        self.inputs = [feeds[spec.name] for spec in graph.inputs]
        self.outputs = [np.empty(spec.shape, spec.dtype) for spec in graph.outputs]
        self.pointers = [
            (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
            for arrays in (self.inputs, self.outputs)
        ]

    def __call__(self) -> list[np.ndarray]:
        if status := self.code.net_run(self.handle, *self.pointers):
            raise RuntimeError(f"The library returned {status}.")
        return self.outputs

    def __del__(self) -> None:
        self.code.net_destroy(self.handle)
