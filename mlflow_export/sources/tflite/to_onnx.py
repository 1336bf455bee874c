"""A TFLite file to ONNX."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel
from mlflow_export.graphs.tf2onnx.call import run_tf2onnx, with_interface
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.sources.tflite.dequantize import to_float
from mlflow_export.sources.tflite.storage import freeze_variables, make_dense, start_from_zero


def file_to_onnx(
    model: LiteModel,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    opset: int | None,
    scratch: Path,
) -> ir.Model:
    """Convert `model.graph`, whose inputs and outputs are in the order of the specs."""
    freeze_variables(model)
    graphs, chosen = model.model.subgraphs, model.graph
    place = graphs.index(chosen)
    graphs[0], graphs[place] = graphs[place], graphs[0]  # tf2onnx converts the first
    model.model.signatureDefs = None
    for model.graph in graphs:
        make_dense(model)
        start_from_zero(model)
        to_float(model)
    model.graph = chosen
    _name_apart(model)
    (path := scratch / "float.tflite").write_bytes(model.to_bytes())
    converted = run_tf2onnx(None, opset, tflite_path=str(path))
    return with_interface(converted, [model.name(i) for i in chosen.inputs], inputs, outputs)


def _name_apart(model: LiteModel) -> None:
    """tf2onnx tells tensors apart by their names, which TFLite lets repeat or be missing."""
    for number, graph in enumerate(model.model.subgraphs):
        graph.name = f"graph_{number}".encode()
        for index, tensor in enumerate(graph.tensors):
            stem = re.sub(rb"[^\w/]", b"_", (tensor.name or b"").split(b";")[0][-80:])
            tensor.name = stem + f"_{number}_{index}".encode()
