"""Has a maximum pass NaN on, as torch's does, where the model goes on to make a number of it."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from mlflow_export.graphs.onnx.builder import Builder, Tensor
from mlflow_export.graphs.onnx.interface import replace_node

_EXTREMES = ("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin")
# These read no values, or have no specified result for NaN.
_ENDS = ("Shape", "Size", "TopK", "NonMaxSuppression")


def keep_nan(model: ir.Model) -> None:
    """A runtime's maximum skips NaN, so that an argmax after it would name another class.

    It costs a second pooling, which is why a model whose answer is then NaN does not get it.
    """
    telling = _values_that_tell(model.graph)
    nodes = [n for n in model.graph if n.op_type in _EXTREMES and n.outputs[0] in telling]
    if any(node.inputs[0] and node.inputs[0].dtype is None for node in nodes):
        ShapeInferencePass(check_type=False, strict_mode=False)(model)
    builder = Builder(model.graph)
    for node in nodes:
        x = node.inputs[0]
        if x is not None and x.dtype is not None and x.dtype.is_floating_point():
            builder.before, builder.scope = node, node.op_type
            replace_node(builder, node, _with_nan(node, builder, builder.wrap(x)))


def _with_nan(node: ir.Node, builder: Builder, x: Tensor) -> list[Tensor]:
    settings = {name: own.value for name, own in node.attributes.items()}
    axes = [None if own is None else builder.wrap(own, np.int64) for own in node.inputs[1:]]
    types = [x.dtype, np.int64][: len(node.outputs)]
    values, *places = builder.node(node.op_type, [x, *axes], types, **settings)
    largest, marks = node.op_type.replace("Min", "Max"), x.is_nan().cast(np.float32)
    (found,) = builder.node(largest, [marks, *axes], [np.float32], **settings)
    result = values.replace(found > 0, np.nan)
    for own in (values, result):
        own.value.shape = node.outputs[0].shape
    return [result, *places]


def _values_that_tell(graph: ir.Graph) -> set[ir.Value]:
    """Those in which a NaN decides a label, a flag or the outcome of a test for NaN."""
    telling = {own for own in graph.outputs if own.dtype and not own.dtype.is_floating_point()}
    for node in reversed(graph):
        if node.op_type not in _ENDS and (
            _tests_for_nan(node) or not telling.isdisjoint(node.outputs)
        ):
            telling.update(value for value in node.inputs if value is not None)
    return telling


def _tests_for_nan(node: ir.Node) -> bool:
    """argmax does. Attention's test of its own softmax is for masked rows alone."""
    if node.op_type == "Equal":
        return node.inputs[0] is node.inputs[1]
    if node.op_type != "IsNaN" or node.inputs[0] is None:
        return False
    return (source := node.inputs[0].producer()) is None or source.op_type != "Softmax"
