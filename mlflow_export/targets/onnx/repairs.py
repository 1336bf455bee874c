"""Writes another way what ONNX Runtime computes with too few digits."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import LOWEST_OPSET, Builder, Tensor, attribute, constant_of
from mlflow_export.graphs.onnx.interface import replace_node

_MOVES = {
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"),
    *("Slice", "Split", "Concat", "Gather", "Where", "Clip", "Max", "Min"),
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"),
}


def repair(model: ir.Model) -> None:
    if model.opset_imports.get("", 0) < LOWEST_OPSET:
        return
    builder = Builder(model.graph)
    for node in [node for node in model.graph if not node.domain and node.op_type in _RULES]:
        builder.before, builder.scope = node, node.op_type
        if (result := _RULES[node.op_type](node, builder)) is not None:
            replace_node(builder, node, [result])


def _sigmoid(node: ir.Node, builder: Builder) -> Tensor | None:
    """ONNX Runtime's is off by up to 1e-7, so that it is 0 below -18. A gate can bear that."""
    (x,) = node.inputs
    if x is None or x.dtype != ir.DataType.FLOAT:
        return None
    waiting, seen = list(node.outputs), set()
    while waiting:
        if (value := waiting.pop()) in seen:
            continue
        seen.add(value)
        if any(_magnifies(*use) for use in value.uses()):
            return 1 / ((-builder.wrap(x)).apply("Exp") + 1)
        for reader in filter(_keeps_small, value.consumers()):
            waiting += reader.outputs
    return None


def _magnifies(node: ir.Node, place: int) -> bool:
    """A share's numerator counts too, since what divides it may be as small."""
    if node.op_type == "Div":
        return constant_of(node.inputs[1]) is None
    if node.op_type == "Pow":
        exponent = constant_of(node.inputs[1])
        return place == 0 and (exponent is None or bool((exponent < 1).any()))
    return node.op_type in ("Log", "Reciprocal", "Sqrt")


def _keeps_small(node: ir.Node) -> bool:
    """Moving a value, scaling it, adding an epsilon, or multiplying it by another probability."""
    if node.op_type not in ("Add", "Mul", "Div"):
        return node.op_type in _MOVES
    producers = (value.producer() for value in node.inputs if value is not None)
    return any(constant_of(value) is not None for value in node.inputs) or all(
        producer is not None and producer.op_type in ("Sigmoid", "Softmax", "Div")
        for producer in producers
    )


def _group_normalization(node: ir.Node, builder: Builder) -> Tensor | None:
    """ONNX Runtime takes the variance as E[x²] - E[x]², which is lost far from zero."""
    source = node.inputs[0]
    if builder.opset < 21 or source is None or source.shape is None:
        return None
    x, scale, bias = (builder.wrap(value, np.float32) for value in node.inputs if value is not None)
    if x.dtype != np.float32:
        return None
    ones = np.ones(attribute(node, "num_groups"))
    epsilon = attribute(node, "epsilon", 1e-5)
    groups = x.reshape(0, len(ones), -1).apply(
        "InstanceNormalization", ones, 0 * ones, epsilon=epsilon
    )
    standard = builder.op("Reshape", groups, x.apply("Shape", dtype=np.int64))
    by_channel = (-1, *[1] * (len(source.shape) - 2))
    return standard * scale.reshape(*by_channel) + bias.reshape(*by_channel)


_RULES: dict[str, Callable[[ir.Node, Builder], Tensor | None]] = {
    "GroupNormalization": _group_normalization,
    "Sigmoid": _sigmoid,
}
