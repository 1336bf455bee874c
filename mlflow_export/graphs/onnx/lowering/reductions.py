"""Writes reductions in the form that OpenVINO computes correctly."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder, attribute


def computes_on_reduction(graph: ir.Graph) -> bool:
    """Whether a graph has the pattern that `squeeze_after_reducing` is for."""
    return graph.opset_imports.get("", 0) >= 13 and any(
        user.op_type in ("Add", "Sub", "Mul", "Div")
        for node in graph
        if _drops_axes(node)
        for user in node.successors()
    )


def _drops_axes(node: ir.Node) -> bool:
    is_reduction = not node.domain and node.op_type.startswith("Reduce")
    return is_reduction and not attribute(node, "keepdims", 1)


def squeeze_after_reducing(graph: ir.Graph) -> None:
    """OpenVINO adds a vector to the result of a reduction with keepdims=0 along the wrong axis."""
    builder = Builder(graph)
    for node in list(graph):
        if not _drops_axes(node):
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
