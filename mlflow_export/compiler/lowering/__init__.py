"""From ONNX operators to operations on views."""

from __future__ import annotations

from collections.abc import Sequence

from mlflow_export.compiler.cpu import Cpu
from mlflow_export.compiler.expressions import load
from mlflow_export.compiler.graph import Graph, Node, Tensor
from mlflow_export.compiler.lowering import (
    convolution,
    elementwise,
    indexing,
    movement,
    pooling,
    products,
    quantized,
    reductions,
    resampling,
    selection,
    trees,
)
from mlflow_export.compiler.lowering.halves import half_factors, stored_in_half
from mlflow_export.compiler.lowering.plan import Plan, Rule, computed_as
from mlflow_export.compiler.lowering.tensors import Codes, Tensors
from mlflow_export.compiler.operations import Operation
from mlflow_export.compiler.views import Buffer, View
from mlflow_export.errors import UnsupportedError
from mlflow_export.records.causes import causes_of, together

OPERATORS: dict[str, Rule] = {
    **convolution.RULES,
    **elementwise.RULES,
    **indexing.RULES,
    **movement.RULES,
    **pooling.RULES,
    **products.RULES,
    **reductions.RULES,
    **resampling.RULES,
    **selection.RULES,
    **trees.RULES,
}


def lower(graph: Graph, cpu: Cpu, *, winograd: bool, half: bool = False) -> list[Operation]:
    plan = Plan(cpu, winograd)
    tensors = Tensors(plan, graph, OPERATORS)
    for position, tensor in enumerate(graph.sources):
        view = View.dense(Buffer(tensor.dtype, tensor.size, "input", position), tensor.shape)
        tensors.made[tensor] = plan.cast(view, computed_as(tensor.dtype))
    refused: dict[str, UnsupportedError] = {}
    for node in graph.nodes:
        try:
            made = _lower_node(tensors, node)
        except UnsupportedError as error:  # the nodes after it are lowered to find their refusals
            refused.setdefault(causes_of(error)[0].what, error)
            made = [_stand_in(tensor) for tensor in node.outputs]
        except Exception:
            if not refused:
                raise
            break  # a stand-in is to blame
        tensors.made.update(zip(node.outputs, made, strict=False))
    if refused:
        raise together(list(refused.values()))
    for position, tensor in enumerate(graph.results):
        out = View.dense(Buffer(tensor.dtype, tensor.size, "output", position), tensor.shape)
        plan.write(out, load(tensors.view(tensor)).cast(tensor.dtype))
    return stored_in_half(plan.operations) if half else plan.operations


def _stand_in(tensor: Tensor) -> View:
    return View.dense(Buffer(computed_as(tensor.dtype), tensor.size, "input", 0), tensor.shape)


def _lower_node(tensors: Tensors, node: Node) -> Sequence[View | Codes]:
    if node.op in quantized.RULES and (made := quantized.RULES[node.op](tensors, node)):
        return made if isinstance(made, list) else [made]
    in_half = tensors.plan.cpu.computes_in_half
    views = tensors.apply(node, half_factors(tensors, node) if in_half else None)
    for tensor, view in zip(node.outputs, views, strict=False):
        assert (view.dtype, view.shape) == (computed_as(tensor.dtype), tensor.shape), node.op
    return views
