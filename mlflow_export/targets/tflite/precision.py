"""Lowers chosen layers of a TFLite file to fp16 or int8. Inputs and outputs keep their types."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel
from mlflow_export.graphs.tensorflow.private import calibrate_only, mlir_quantize
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.precision.layers import Layer, Operator, find_layers
from mlflow_export.precision.search import calibration_feeds

# Which of an operator's inputs holds its weights.
_WEIGHTS = {
    "CONV_2D": 1,
    "CONV_3D": 1,
    "DEPTHWISE_CONV_2D": 1,
    "TRANSPOSE_CONV": 1,
    "FULLY_CONNECTED": 1,
    "BATCH_MATMUL": 1,
    "EMBEDDING_LOOKUP": 1,
    "GATHER": 0,
}
_SMALL_ROW, _ROOM = 16, 1.4
_DEQUANTIZE_FROM_FP16 = 3  # the operator's version


def layers_of(content: bytes) -> list[Layer]:
    """Operators are named by their first result. The steps of an unrolled loop are one layer."""
    model = LiteModel(content)
    operators, buffers = [], {}
    for op in model.graph.operators:
        name, weights = model.name(op.outputs[0]), _weights_of(model, op)
        sources = tuple(model.name(index) for index in op.inputs if index >= 0)
        count = 0 if weights is None else math.prod(model.shape(weights))
        operators.append(Operator(name, sources, count))
        buffers[name] = None if weights is None else model.graph.tensors[weights].buffer
    merged: dict[Any, Layer] = {}
    for layer in find_layers(operators):
        first = merged.get(key := buffers[layer.name], Layer(layer.name, layer.weights))
        merged[key] = Layer(first.name, first.weights, first.operators + layer.operators)
    return list(merged.values())


def to_fp16(content: bytes, layers: Sequence[Layer]) -> bytes:
    """Store the layers' weights as fp16, in the form that delegates know.

    The converter's own switch halves every constant, which ruins a Normalization layer's means.
    """
    model = LiteModel(content)
    lowered = {name for layer in layers for name in layer.operators}
    chosen = (op for op in model.graph.operators if model.name(op.outputs[0]) in lowered)
    tensors = {index for op in chosen if (index := _weights_of(model, op)) is not None}
    halves, widenings = {}, []
    for index in sorted(tensors):
        if np.abs(value := model.value(index)).max() <= np.finfo(np.float16).max:
            tensor = model.graph.tensors[index]
            key = (tensor.buffer, value.shape)
            if key not in halves:
                halves[key] = model.add_constant(value.astype(np.float16))
            tensor.buffer = 0
            widenings.append(
                model.new_operator("DEQUANTIZE", [halves[key]], index, _DEQUANTIZE_FROM_FP16)
            )
    model.graph.operators[:0] = widenings
    in_use = {tensor.buffer for graph in model.model.subgraphs for tensor in graph.tensors}
    for buffer in {buffer for buffer, _ in halves} - in_use:
        model.model.buffers[buffer].data = None
    return model.to_bytes()


def calibrating(converter: Any, job: ConvertJob) -> Any:
    """Make `converter` write a float model with each tensor's range, for `to_int8`."""
    feeds = calibration_feeds(job)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: iter(feeds)
    calibrate_only(converter)
    return converter


def to_int8(calibrated: bytes, layers: Sequence[Layer]) -> bytes:
    model = LiteModel(calibrated)
    lowered = {name for layer in layers for name in layer.operators}
    in_float = [
        model.name(index)
        for op in model.graph.operators
        if model.name(op.outputs[0]) not in lowered
        for index in op.outputs
    ]
    _widen_small_ranges(model)
    return bytes(mlir_quantize(model.to_bytes(), denylisted_nodes=in_float))


def _widen_small_ranges(model: LiteModel) -> None:
    """A few hundred rows do not show how far a small tensor, such as a regression's output, goes.

    One other row that is cut off at their range costs more than all the rounding does.
    """
    for index, tensor in enumerate(model.graph.tensors):
        seen = tensor.quantization
        is_small = math.prod(model.shape(index)[1:]) <= _SMALL_ROW
        if is_small and seen and seen.min is not None and not model.is_constant(index):
            seen.min, seen.max = np.minimum(seen.min, 0) * _ROOM, np.maximum(seen.max, 0) * _ROOM


def _weights_of(model: LiteModel, operator: Any) -> int | None:
    if (kind := model.kind(operator)) not in _WEIGHTS:
        return None
    index = int(operator.inputs[_WEIGHTS[kind]])
    return index if model.is_constant(index) and model.dtype(index) == "float32" else None
