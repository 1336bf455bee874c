"""Reads an ONNX file into a `Graph`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter

from mlflow_export.compiler.graph import REQUIRE, Graph, Node, Tensor
from mlflow_export.compiler.reading import composite, control, recurrent
from mlflow_export.compiler.reading.bounded import BoundedTracer, Padded
from mlflow_export.compiler.reading.evaluate import dtype_name
from mlflow_export.errors import UnsupportedError, UsageError, summarize
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.runner import GUARD_OUTPUT

TYPES = frozenset(
    ["bool", "float16", "float32", "float64"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
)
_OLDEST_OPSET = 11


def read_model(
    path: Path, inputs: Sequence[TensorSpec], keep: Collection[str], bound: int | None = None
) -> Graph:
    model = _load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    specs = [_input_spec(value, inputs) for value in model.graph.input if value.name not in weights]
    sources = {spec.name: Tensor(spec.dtype, spec.shape) for spec in specs}
    expanders = composite.EXPANDERS | control.EXPANDERS | recurrent.EXPANDERS
    tracer = BoundedTracer(_opsets(model), keep, expanders, bound)
    empty = {
        name: Tensor.of(np.zeros(t.shape, t.dtype)) for name, t in sources.items() if not t.size
    }
    traced = tracer.graph(model.graph, sources | empty, {})
    named = [(own.name, result) for own, result in zip(model.graph.output, traced, strict=True)]
    taken, counts = {*sources, *dict(named)}, {}
    for position, (name, result) in enumerate(named):
        _check_type("Output", name, getattr(result, "dtype", "sequence"))
        if isinstance(result, Padded):
            count = f"{name}_count"
            while count in taken:
                count += "_"
            taken.add(count)
            padded, sizes = tracer.delivered(result)
            named[position], counts[name] = (name, padded), (count, tuple(result.open_axes))
            named.append((count, sizes))
    named.sort(key=lambda pair: pair[0] == GUARD_OUTPUT)  # The front takes it as the last.
    outputs = [TensorSpec(name=name, dtype=own.dtype, shape=own.shape) for name, own in named]
    results = [own for _, own in named]
    nodes = _needed(tracer.nodes, results)
    for node in nodes:
        for tensor in (*node.inputs, *node.outputs):
            if tensor is not None and tensor.dtype not in TYPES:
                raise node.unsupported(f"there is no kernel for the type {tensor.dtype}")
    return Graph(
        inputs=tuple(specs),
        outputs=tuple(outputs),
        nodes=nodes,
        sources=tuple(sources.values()),
        results=tuple(results),
        opset=tracer.opsets[""],
        counts=counts,
    )


def _load(path: Path) -> onnx.ModelProto:
    model = onnx.load(path, load_external_data=False)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    if (opset := _opsets(model)[""]) < _OLDEST_OPSET:
        if opset < 9 and any(node.op_type == "Scan" for node in model.graph.node):
            # ONNX's upgrade drops the batch axis of such a Scan, and so changes the result.
            raise UnsupportedError("Cannot compile Scan at opset 8. Export with a later opset.")
        model.ir_version = max(model.ir_version, 6)
        try:
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
        except Exception as error:
            raise UnsupportedError(
                f"Cannot upgrade the graph from opset {opset} ({summarize(error)}). "
                f"Export it with opset {_OLDEST_OPSET} or later."
            ) from None
    onnx.load_external_data_for_model(model, str(Path(path).parent))
    return model


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    given = {"" if o.domain == "ai.onnx" else o.domain: o.version for o in model.opset_import}
    return {"": _OLDEST_OPSET} | given


def _input_spec(value: onnx.ValueInfoProto, inputs: Sequence[TensorSpec]) -> TensorSpec:
    kind = value.type.WhichOneof("value")
    dtype = dtype_name(value.type.tensor_type.elem_type) if kind == "tensor_type" else str(kind)
    _check_type("Input", value.name, dtype)
    spec = next((spec for spec in inputs if spec.name == value.name), None)
    if spec is None or any(size < 0 for size in spec.shape):
        raise UsageError(
            f"Input '{value.name}' has no fixed shape, and the library is compiled for one. "
            "Give it with the option `shapes`."
        )
    return spec.model_copy(update={"dtype": dtype})


def _check_type(role: str, name: str, dtype: str) -> None:
    if dtype not in TYPES:
        raise UnsupportedError(
            f"{role} '{name}' has the type {dtype}, and a compiled library takes and returns "
            "only tensors of numbers and booleans. Use --to onnx, or encode it outside the model."
        )


def _needed(nodes: Sequence[Node], results: Sequence[Tensor]) -> tuple[Node, ...]:
    live: set[Tensor | None] = set(results)
    kept = []
    for node in reversed(nodes):
        if live.intersection(node.outputs) or node.op == REQUIRE:
            kept.append(node)
            live.update(node.inputs)
    return tuple(reversed(kept))
