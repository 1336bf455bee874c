"""Readies a float64 graph, such as scikit-learn's, for quantizers that know float32 alone."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mlflow_export.graphs.onnx.builder import Builder, constant_of

_WIDE = ir.DataType.DOUBLE


def narrow_products(model: ir.Model) -> bool:
    """Compute each matrix product with float64 weights in float32. Return whether there was one."""
    products = [node for node in model.graph if _has_wide_weights(node)]
    if not products:
        return False
    builder = Builder(model.graph)
    builder.scope = "float32"
    for node in products:
        builder.before = node
        operands = [
            builder.wrap(value, np.float64).cast(np.float32)
            if (constant := constant_of(value)) is None
            else builder.constant(constant, np.float32)
            for value in node.inputs
            if value is not None
        ]
        product = builder.op(node.op_type, *operands, **node.attributes).cast(np.float64)
        ir.convenience.replace_nodes_and_values(
            model.graph, node, [node], [], node.outputs, [product.value]
        )
    RemoveUnusedNodesPass()(model)
    return True


def narrow_everything(model: ir.Model) -> bool:
    """Turn float64 into float32, inputs and outputs included. Return whether there was any.

    OpenVINO computes in float32 anyway, and cannot compile float64 beside quantized layers.
    """
    graph = model.graph
    ends = [value for value in (*graph.inputs, *graph.outputs) if value.dtype == _WIDE]
    if not ends and not any(map(_has_wide_weights, graph)):
        return False
    for node in graph.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == _WIDE:
                node.attributes[name] = ir.AttrTensor(name, _narrowed(attribute.value))
            elif name in ("to", "dtype") and attribute.value == _WIDE:
                node.attributes[name] = ir.AttrInt64(name, int(ir.DataType.FLOAT))
        for value in node.outputs:
            if value.dtype == _WIDE:
                value.type = ir.TensorType(ir.DataType.FLOAT)
    for value in (value for part in model.graphs() for value in part.initializers.values()):
        if value.const_value is not None and value.const_value.dtype == _WIDE:
            value.type = ir.TensorType(ir.DataType.FLOAT)
            value.const_value = _narrowed(value.const_value)
    for value in ends:
        value.type = ir.TensorType(ir.DataType.FLOAT)
    return True


def _narrowed(tensor: ir.TensorProtocol) -> ir.Tensor:
    return ir.Tensor(tensor.numpy().astype(np.float32), name=tensor.name)


def _has_wide_weights(node: ir.Node) -> bool:
    if node.op_type not in ("MatMul", "Gemm") or node.inputs[1] is None:
        return False
    weights = ir.convenience.get_const_tensor(node.inputs[1])
    return weights is not None and weights.dtype == _WIDE
