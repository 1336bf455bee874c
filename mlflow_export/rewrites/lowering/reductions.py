"""Writes reductions in the form that OpenVINO computes correctly."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mlflow_export.rewrites.builder import Builder, attribute


def squeeze_after_reducing(graph: ir.Graph) -> None:
    """OpenVINO adds a vector to the result of a reduction with keepdims=0 along the wrong axis."""
    builder = Builder(graph)
    for node in list(graph):
        if node.domain or not node.op_type.startswith("Reduce") or attribute(node, "keepdims", 1):
            continue
        axes = node.inputs[1] if len(node.inputs) > 1 else None
        if axes is None and "axes" in node.attributes:
            axes = builder.constant(attribute(node, "axes"), np.int64).value
        if axes is not None:
            kept = ir.node(node.op_type, node.inputs, {**node.attributes, "keepdims": 1})
            kept.outputs[0].name = builder.name("kept")
            squeeze = ir.node("Squeeze", [kept.outputs[0], axes])
            ir.convenience.replace_nodes_and_values(
                graph, node, [node], [kept, squeeze], node.outputs, squeeze.outputs
            )
