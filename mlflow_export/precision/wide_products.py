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


def _has_wide_weights(node: ir.Node) -> bool:
    if node.op_type not in ("MatMul", "Gemm") or node.inputs[1] is None:
        return False
    weights = ir.convenience.get_const_tensor(node.inputs[1])
    return weights is not None and weights.dtype == _WIDE
