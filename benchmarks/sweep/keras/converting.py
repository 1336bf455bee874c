"""Traces a call, records Keras's answers, and converts it by our path and by the default one."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import tensorflow as tf
import tf2onnx
from ai_edge_litert.interpreter import Interpreter

from benchmarks.sweep.keras import functions, layers
from benchmarks.sweep.keras.values import ROWS, Call, trials
from benchmarks.sweep.probes import (
    ATOL,
    RTOL,
    Arrays,
    Feed,
    Probe,
    Verdict,
    judge,
    renamed,
    worst,
)
from mlflow_export.errors import summarize
from mlflow_export.graphs.onnx.interface import DEFAULT_OPSET
from mlflow_export.graphs.tensorflow.frozen import FrozenGraph
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.records.manifest import DYNAMIC, Calling, TensorSpec, Tolerance
from mlflow_export.sources.tensorflow.freezing import freeze_function
from mlflow_export.sources.tensorflow.to_onnx import graph_to_onnx
from mlflow_export.targets.tflite.convert import convert

CALLS = functions.CALLS | layers.CALLS
_NUDGES = 8


@dataclass(frozen=True)
class Traced:
    name: str
    function: Any
    """A concrete function, which gives a list."""
    feeds: Sequence[Sequence[Feed]]
    """For each size."""

    @property
    def operator(self) -> str:
        return self.name.split()[0]

    @property
    def specs(self) -> list[Any]:
        return list(self.function.structured_input_signature[0])

    def digest(self) -> str:
        graph = self.function.graph.as_graph_def()
        digest = hashlib.sha256(repr([self.name, *(node.op for node in graph.node)]).encode())
        for feed in (feed for feeds in self.feeds for feed in feeds):
            for array in (*feed.inputs, *feed.wanted):
                digest.update(array.tobytes())
        return digest.hexdigest()


def trace(name: str) -> Traced:
    """With a dynamic batch, unless Keras needs to know it."""
    call = CALLS[name]

    def flat(*tensors: Any) -> list[Any]:
        return [tf.convert_to_tensor(t) for t in tf.nest.flatten(call.function(*tensors))]

    def with_batch(rows: int | None) -> Traced:
        specs = [tf.TensorSpec((rows, *s.shape), s.dtype) for s in call.inputs]
        function = tf.function(flat, autograph=False).get_concrete_function(*specs)
        return Traced(name, function, [_feeds(function, call, size) for size in call.sizes])

    try:
        return with_batch(None)
    except Exception:
        return with_batch(ROWS)


def _feeds(function: Any, call: Call, size: int) -> list[Feed]:
    """Values that Keras raises for are left out. The noise is what a last bit's change does."""
    rng, feeds = np.random.default_rng(0), []

    def answer(arrays: Arrays) -> list[np.ndarray]:
        return [np.asarray(result) for result in function(*map(tf.constant, arrays))]

    def nudged(array: np.ndarray) -> np.ndarray:
        if array.dtype.kind != "f":
            return array
        return array * (1 + np.finfo(array.dtype).eps * rng.integers(-1, 2, array.shape, np.int8))

    for kind, arrays in trials(call, size):
        try:
            wanted = answer(arrays)
            others = [answer([*map(nudged, arrays)]) for _ in range(0 if call.exact else _NUDGES)]
        except tf.errors.OpError:
            if kind == "ordinary":
                raise
            continue
        with np.errstate(all="ignore"):
            noise = [
                np.max([np.abs(one.astype(float) - same[0]) for one in same], 0)
                for same in zip(wanted, *others, strict=True)
            ]
        if call.sums:
            step = np.spacing(np.abs(arrays[0]).reshape(ROWS, -1).max(1).astype(np.float32))
            noise = [(own.T + step).T for own in noise]
        feeds.append(Feed(kind, arrays, wanted, noise))
    return feeds


def _frozen(traced: Traced) -> tuple[FrozenGraph, list[TensorSpec], list[TensorSpec]]:
    inputs = [
        TensorSpec(name=f"x{n}", dtype=s.dtype.name, shape=[size or DYNAMIC for size in s.shape])
        for n, s in enumerate(traced.specs)
    ]
    outputs = [
        TensorSpec(name=f"y{n}", dtype=array.dtype.name, shape=[DYNAMIC] * array.ndim)
        for n, array in enumerate(traced.feeds[0][0].wanted)
    ]
    frozen = freeze_function(traced.function, [spec.name for spec in inputs])
    named = {f"y{n}": tensor for n, tensor in frozen.outputs.items()}
    return replace(frozen, outputs=named), inputs, outputs


def our_onnx(traced: Traced) -> bytes:
    return _serialized(ir.to_proto(graph_to_onnx(*_frozen(traced), None)))


def default_onnx(traced: Traced) -> bytes:
    """What Keras's `model.export(format="onnx")` calls, at our default opset."""
    function = tf.function(lambda *tensors: traced.function(*tensors), autograph=False)
    model, _ = tf2onnx.convert.from_function(function, traced.specs, opset=DEFAULT_OPSET)
    return _serialized(model)


def _serialized(model: onnx.ModelProto) -> bytes:
    model.graph.CopyFrom(renamed(model.graph, "v"))  # tf2onnx numbers names through the process
    return model.SerializeToString()


def our_tflite(traced: Traced) -> bytes:
    frozen, inputs, outputs = _frozen(traced)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        frozen.save(folder / "saved_model", inputs, outputs)
        job = ConvertJob(
            folder=folder,
            scratch=folder,
            name="sweep",
            options={},
            onnx=None,
            saved_model=folder / "saved_model",
            inputs=inputs,
            outputs=outputs,
            calling=Calling(batched=False),
            metadata={},
            cases=folder,
            tolerance=Tolerance(rtol=RTOL, atol=ATOL),
        )
        convert(job)
        return (folder / "model.tflite").read_bytes()


def default_tflite(traced: Traced) -> bytes:
    """TFLiteConverter with its default settings, on the same frozen graph."""
    frozen, inputs, outputs = _frozen(traced)
    with tempfile.TemporaryDirectory() as folder:
        frozen.save(path := Path(folder, "saved_model"), inputs, outputs)
        return bytes(tf.lite.TFLiteConverter.from_saved_model(str(path)).convert())


def probes_of(traced: Traced, graph: bytes) -> list[Probe]:
    """One for each size."""
    model = onnx.load_from_string(graph)
    return [Probe(traced.operator, model, feeds, traced.name) for feeds in traced.feeds]


def judge_tflite(traced: Traced, content: bytes, limits: Sequence[str] = ()) -> Verdict:
    def answer(feed: Feed) -> Arrays | Exception:
        try:
            run = Interpreter(model_content=content, num_threads=1).get_signature_runner()
            results = run(**{f"x{n}": array for n, array in enumerate(feed.inputs)})
        except (RuntimeError, ValueError) as error:
            return error
        return [results[f"y{n}"] for n in range(len(feed.wanted))]

    answers = [[*map(answer, feeds)] for feeds in traced.feeds]
    if isinstance(error := answers[0][0], Exception):
        return Verdict("refused", detail=summarize(error, 200))
    return worst([judge(*pair, limits) for pair in zip(traced.feeds, answers, strict=True)])
