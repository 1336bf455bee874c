"""Compiles and runs the ONNX standard's own test cases, and lists what differs or is refused.

    python -m benchmarks.kernels.conformance [PATTERN]

Where a case gives shapes or axes as inputs, all its inputs but the first become constants.
"""

from __future__ import annotations

import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from benchmarks.kernels.library import CPUS, Caller
from mlflow_export.compiler import Graph, compile_graph, load_graph
from mlflow_export.compiler.lowering import lower
from mlflow_export.errors import UnsupportedError
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.toolchain import build_library

CASES_A_LIBRARY = 64


@dataclass(frozen=True)
class Case:
    name: str
    graph: Graph
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def read(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> Graph:
    specs = [TensorSpec(name=name, dtype=x.dtype.name, shape=x.shape) for name, x in feeds.items()]
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        graph = load_graph(path, specs)
    lower(graph, CPUS["host"], winograd=True)
    return graph


def prepared(name: str, model: onnx.ModelProto, inputs: list, outputs: list) -> Case:
    feeds = {value.name: x for value, x in zip(model.graph.input, inputs, strict=True)}
    try:
        graph = read(model, feeds)
    except UnsupportedError:
        for key in list(feeds)[1:]:
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(key), key))
        graph = read(model, feeds)
    return Case(name, graph, [feeds[spec.name].copy() for spec in graph.inputs], outputs)


def differing(cases: list[Case]) -> list[str]:
    """Run the cases side by side, as one graph."""
    inputs = [x for case in cases for x in case.inputs]
    specs = [
        TensorSpec(name=str(n), dtype=x.dtype.name, shape=x.shape) for n, x in enumerate(inputs)
    ]
    parts = ("outputs", "nodes", "sources", "results")
    joined = {part: sum((getattr(case.graph, part) for case in cases), ()) for part in parts}
    graph = Graph(inputs=tuple(specs), opset=0, **joined)
    with tempfile.TemporaryDirectory() as name:
        program = compile_graph(graph, CPUS["host"], "net", Path(name))
        library = build_library(program, "net", host_platform(), Path(name))
        results = iter(Caller(library, graph, {str(n): x for n, x in enumerate(inputs)}, 2)())
    answers = [(case, trimmed(case.graph, results)) for case in cases]
    return [case.name for case, got in answers if not all(map(agrees, got, case.outputs))]


def trimmed(graph: Graph, results: Iterator[np.ndarray]) -> list[np.ndarray]:
    """Take a graph's outputs, and cut each that has a count to its size."""
    found = {spec.name: next(results) for spec in graph.outputs}
    for name, (count, axes) in graph.counts.items():
        for axis, size in zip(axes, found.pop(count), strict=True):
            found[name] = found[name].take(np.arange(size), axis)
    return list(found.values())


def agrees(got: np.ndarray, want: np.ndarray) -> bool:
    rtol = 2e-3 if want.dtype == np.float16 else 1e-3
    alike = (got.shape, got.dtype) == (want.shape, want.dtype)
    return alike and np.allclose(got, want, rtol, atol=1e-5, equal_nan=True)


def main() -> None:
    warnings.simplefilter("ignore")
    pattern, cases, refusals = "".join(sys.argv[1:]), [], Counter()
    for test in collect_testcases(None):
        inputs, outputs = ([*map(as_array, values)] for values in test.data_sets[0])
        tensors = all(isinstance(value, np.ndarray) for value in inputs + outputs)
        if tensors and "expanded" not in test.name and re.search(pattern, test.name):
            try:
                cases.append(prepared(test.name, test.model, inputs, outputs))
            except UnsupportedError as error:
                refusals[re.sub(r" '.*?'|\. Use --to.*", "", str(error))[:110]] += 1
    batches = [cases[n : n + CASES_A_LIBRARY] for n in range(0, len(cases), CASES_A_LIBRARY)]
    wrong = [name for batch in batches for name in differing(batch)]
    for reason, count in sorted(refusals.items()):
        print(f"{count:4} {reason}")
    print(
        f"{len(cases) - len(wrong)} agree, {refusals.total()} refused, {len(wrong)} differ: {wrong}"
    )


if __name__ == "__main__":
    main()
