"""Calls tf2onnx, for TensorFlow graphs and TFLite files alike, and finishes what it returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass, RemoveUnusedOpsetsPass

from mlflow_export.errors import UnsupportedError, summarize
from mlflow_export.graphs.onnx.interface import DEFAULT_OPSET, rename_interface
from mlflow_export.graphs.tf2onnx.corrections import CORRECTIONS, FOR_TFLITE
from mlflow_export.graphs.tf2onnx.loops import tidy_loops
from mlflow_export.graphs.tf2onnx.missing_operators import lower_leftovers
from mlflow_export.graphs.tf2onnx.private import NEWEST_OPSET, translate
from mlflow_export.records.causes import Cause, Obstructed
from mlflow_export.records.manifest import DYNAMIC, TensorSpec


def run_tf2onnx(graph: Any, opset: int | None, **arguments: Any) -> ir.Model:
    """Convert at `opset`, or at tf2onnx's newest, from which the pipeline moves the graph up."""
    opset = min(opset or DEFAULT_OPSET, NEWEST_OPSET)
    ours = FOR_TFLITE if "tflite_path" in arguments else CORRECTIONS
    try:
        model = translate(graph, ours, opset=opset, **arguments)
    except Exception as error:
        raise UnsupportedError(
            f"tf2onnx cannot convert the graph at opset {opset}: {summarize(error)}\n"
            f"{_advice(opset)}"
        ) from error
    lower_leftovers(model)
    tidy_loops(model)
    # tf2onnx only logs an operator that it does not know, and copies it into the graph.
    unknown = {
        node.op_type: node.name
        for node in model.graph.all_nodes()
        if not onnx.defs.has(node.op_type, opset if not node.domain else 99, node.domain)
    }
    if unknown:
        listed = ", ".join(f"{kind} (node '{name}')" for kind, name in sorted(unknown.items()))
        lacks, advice = f"ONNX opset {opset} has no operator for", _advice(opset)
        raise Obstructed(
            f"{lacks} {listed}.\n{advice}",
            (Cause("operator", f"{lacks} {k}", advice, f"node '{n}'") for k, n in unknown.items()),
        )
    RemoveUnusedNodesPass()(model)
    RemoveUnusedOpsetsPass()(model)
    return model


def _advice(opset: int) -> str:
    if opset < DEFAULT_OPSET:
        return f"Try --set onnx.opset={DEFAULT_OPSET}."
    return "Move that step out of the model; from a TensorFlow model, --to tf_frozen keeps it."


def with_interface(
    model: ir.Model,
    tensors: Sequence[str],
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
) -> ir.Model:
    """Give the graph the source's names and shapes. `tensors` are its present input names."""
    graph = model.graph
    found = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    for tensor, spec in zip(tensors, inputs, strict=True):
        dtype = np.dtype(object if spec.dtype == "string" else spec.dtype)
        unused = ir.Value(name=tensor, type=ir.TensorType(ir.DataType.from_numpy(dtype)))
        graph.inputs.append(found.get(tensor, unused))
    rename_interface(model, [spec.name for spec in inputs], [spec.name for spec in outputs])
    for value, spec in zip(graph.inputs, inputs, strict=True):
        value.shape = ir.Shape([_size(spec, axis) for axis in range(len(spec.shape))])
    for value, spec in zip(graph.outputs, outputs, strict=True):
        # A size that tf2onnx could not infer stays open: it may depend on the inputs' values.
        inferred = value.shape if value.shape is not None else [None] * len(spec.shape)
        value.shape = ir.Shape(
            [
                size if isinstance(size, int) and size == spec.shape[axis] else _open(spec, axis)
                for axis, size in enumerate(inferred)
            ]
        )
    return model


def _size(spec: TensorSpec, axis: int) -> int | str:
    return _open(spec, axis) if spec.shape[axis] == DYNAMIC else spec.shape[axis]


def _open(spec: TensorSpec, axis: int) -> str:
    return "batch" if axis == 0 else f"{spec.name}_{axis}"
