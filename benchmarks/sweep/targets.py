"""Opens an ONNX graph in a target, by the product's converter and runner or by the default call."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks.sweep.probes import ATOL, NON_FINITE, PAST_INT32, RTOL, Arrays, Feed
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.records.manifest import Calling, TensorSpec, Tolerance
from mlflow_export.routes import TARGETS
from mlflow_export.runtime.onnx_runner import OnnxRunner
from mlflow_export.runtime.openvino_runner import OpenVinoRunner, import_openvino
from mlflow_export.runtime.runner import Runner
from mlflow_export.runtime.tvm_runner import TvmRunner
from mlflow_export.samples.cases import write_cases
from mlflow_export.system import dotted

Run = Callable[[Arrays], Arrays]
Opener = Callable[[onnx.ModelProto, Feed, Path], Run]
"""Takes a graph, one feed for its shapes and types, and an empty folder."""


@dataclass(frozen=True)
class Target:
    open: Opener
    code: tuple[str, ...] = ()
    """The product's folders on which its verdicts depend."""
    limits: tuple[str, ...] = ()
    batch: int = 1
    """How many probes share a graph, where opening one is slow."""
    screen: Callable[[onnx.ModelProto, Feed, Path], None] | None = None
    """Raises quickly for a graph that `open` would refuse, so that it spoils no batch."""


def _specs(values: list[onnx.ValueInfoProto], arrays: Arrays) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(name=value.name, dtype=array.dtype.name, shape=array.shape)
        for value, array in zip(values, arrays, strict=True)
    )


def _ours(
    target: str, runner: type[Runner], model: onnx.ModelProto, feed: Feed, scratch: Path
) -> Run:
    onnx.save(model, path := scratch / "source.onnx")
    (folder := scratch / "export").mkdir()
    write_cases(scratch / "cases", [])
    job = ConvertJob(
        folder=folder,
        scratch=scratch,
        name="sweep",
        options={},
        onnx=path,
        saved_model=None,
        inputs=_specs(model.graph.input, feed.inputs),
        outputs=_specs(model.graph.output, feed.wanted),
        calling=Calling(batched=False),
        metadata={},
        cases=scratch / "cases",
        tolerance=Tolerance(rtol=RTOL, atol=ATOL),
    )
    converted = dotted.load(TARGETS[target].convert)(job)
    opened = runner(folder, converted.model_dump(mode="json") | {"calling": {"batched": False}}, 1)

    def run(arrays: Arrays) -> Arrays:
        answer = opened.run({spec.name: a for spec, a in zip(job.inputs, arrays, strict=True)})
        return [np.asarray(answer[spec.name]) for spec in job.outputs]

    return run


def _lowers(model: onnx.ModelProto, feed: Feed, scratch: Path) -> None:
    from mlflow_export.compiler import host_cpu, load_graph
    from mlflow_export.compiler.lowering import lower
    from mlflow_export.graphs.onnx import to_tensor_graph

    onnx.save(model, path := scratch / "source.onnx")
    graph = load_graph(to_tensor_graph(path, scratch).path, _specs(model.graph.input, feed.inputs))
    lower(graph, host_cpu(), winograd=True)


def _plain_onnx(model: onnx.ModelProto, feed: Feed, scratch: Path) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in model.graph.input]
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def _plain_openvino(model: onnx.ModelProto, feed: Feed, scratch: Path) -> Run:
    """Held to float32, since on some CPUs the default, bfloat16, would fail nearly everything."""
    openvino = import_openvino()
    onnx.save(model, path := scratch / "source.onnx")
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    level = logging.root.level
    try:
        compiled = openvino.compile_model(openvino.convert_model(path), "CPU", config)
    finally:  # when `convert_model` raises, it leaves the root logger at ERROR
        logging.root.setLevel(level)
    names = [value.name for value in model.graph.input]

    def run(arrays: Arrays) -> Arrays:
        given = dict(zip(names, arrays, strict=True))
        feeds = [given[min(port.get_names() & given.keys())] for port in compiled.inputs]
        return compiled(feeds).to_tuple()

    return run


OURS = {
    "onnx": Target(partial(_ours, "onnx", OnnxRunner), ("targets/onnx", "graphs/onnx")),
    "openvino": Target(
        partial(_ours, "openvino", OpenVinoRunner),
        ("targets/openvino", "graphs/onnx"),
        limits=(NON_FINITE, PAST_INT32),
    ),
    "tvm": Target(
        partial(_ours, "tvm", TvmRunner),
        ("compiler", "graphs/onnx"),
        limits=(NON_FINITE,),
        batch=120,
        screen=_lowers,
    ),
}
DEFAULTS = {
    "default onnx": Target(_plain_onnx),
    "default openvino": Target(_plain_openvino, limits=(NON_FINITE, PAST_INT32)),
}
ALL = OURS | DEFAULTS
