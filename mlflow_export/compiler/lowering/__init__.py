"""From ONNX operators to operations on views."""

from __future__ import annotations

from mlflow_export.compiler.cpu import Cpu
from mlflow_export.compiler.expressions import load
from mlflow_export.compiler.graph import Graph, Tensor
from mlflow_export.compiler.lowering import (
    convolution,
    elementwise,
    indexing,
    movement,
    pooling,
    products,
    reductions,
    resampling,
    trees,
)
from mlflow_export.compiler.lowering.plan import Plan, Rule, computed_as
from mlflow_export.compiler.operations import Operation
from mlflow_export.compiler.views import Buffer, View

OPERATORS: dict[str, Rule] = {
    **convolution.RULES,
    **elementwise.RULES,
    **indexing.RULES,
    **movement.RULES,
    **pooling.RULES,
    **products.RULES,
    **reductions.RULES,
    **resampling.RULES,
    **trees.RULES,
}


def lower(graph: Graph, cpu: Cpu, *, winograd: bool, half: bool = False) -> list[Operation]:
    plan = Plan(cpu, winograd, half)
    views: dict[Tensor, View] = {}

    def view_of(tensor: Tensor) -> View:
        if tensor not in views:
            assert tensor.data is not None
            views[tensor] = View.of(tensor.data.astype(computed_as(tensor.dtype), copy=False))
        return views[tensor]

    for position, tensor in enumerate(graph.sources):
        view = View.dense(Buffer(tensor.dtype, tensor.size, "input", position), tensor.shape)
        views[tensor] = plan.cast(view, computed_as(tensor.dtype))
    for node in graph.nodes:
        if node.op not in OPERATORS:
            raise node.unsupported("there is no kernel for it")
        made = OPERATORS[node.op](plan, node, *(t and view_of(t) for t in node.inputs))
        for tensor, view in zip(
            node.outputs, [made] if isinstance(made, View) else made, strict=False
        ):
            assert (view.dtype, view.shape) == (computed_as(tensor.dtype), tensor.shape), node.op
            views[tensor] = view
    for position, tensor in enumerate(graph.results):
        out = View.dense(Buffer(tensor.dtype, tensor.size, "output", position), tensor.shape)
        plan.write(out, load(view_of(tensor)).cast(tensor.dtype))
    return plan.operations
