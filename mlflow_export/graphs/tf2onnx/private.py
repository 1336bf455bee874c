"""Every name of tf2onnx's that is used here. Its public API is `tf2onnx.convert` alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from tf2onnx import optimizer
from tf2onnx.constants import OPSET_TO_IR_VERSION
from tf2onnx.tf_loader import (
    convert_variables_to_constants_large_model,
    fix_freezing_errors_part2,
    tf_optimize,
)
from tf2onnx.tfonnx import process_tf_graph
from tf2onnx.utils import make_name

from mlflow_export.graphs.onnx.builder import Builder, Tensor

__all__ = [
    "NEWEST_OPSET",
    "Operator",
    "Translation",
    "convert_variables_to_constants_large_model",
    "fix_freezing_errors_part2",
    "tf_optimize",
    "translate",
]

NEWEST_OPSET: int = max(OPSET_TO_IR_VERSION)


class Operator:
    """A TensorFlow operator in tf2onnx's graph, whose inputs ONNX can be built on."""

    def __init__(self, graph: Any, node: Any) -> None:
        self._graph, self._node = graph, node
        self.kind: str = node.type
        self.builder = Builder(ir.Graph([], [], nodes=[], opset_imports={"": graph.opset}))
        self.builder.scope = make_name(node.name)
        self.inputs = [self._tensor(name) for name in node.input]
        self.result_types = [self._tensor(name).dtype for name in node.output]

    def attribute(self, name: str, default: Any = None) -> Any:
        return self._node.get_attr_value(name, default)

    def constant(self, place: int) -> np.ndarray | None:
        source = self._node.inputs[place]
        return source.get_tensor_value(as_list=False) if source and source.is_const() else None

    def shape(self, place: int) -> Sequence[int] | None:
        """An open size is -1."""
        return self._graph.get_shape(self._node.input[place])

    def uses(self) -> list[tuple[Operator, int]]:
        """The operators that take its result, each with the place at which it does."""
        result = self._node.output[0]
        users = self._graph.find_output_consumers(result)
        return [(Operator(user.graph, user), list(user.input).index(result)) for user in users]

    def replace_input(self, place: int, tensor: Tensor) -> None:
        """Change one input, and leave the operator itself to tf2onnx."""
        self._add_built_nodes()
        self._graph.replace_input(self._node, self._node.input[place], tensor.value.name, place)

    def replace(self, results: Sequence[Tensor]) -> None:
        graph, node = self._graph, self._node
        self._add_built_nodes()
        ends = list(zip(results, node.output, node.output_shapes, node.output_dtypes, strict=True))
        graph.remove_node(node.name)
        for result, name, shape, dtype in ends:
            if shape is not None:
                graph.set_shape(result.value.name, shape)
            graph.make_node(
                "Identity", [result.value.name], outputs=[name], shapes=[shape], dtypes=[dtype]
            )

    def _tensor(self, name: str) -> Tensor:
        dtype = ir.DataType(self._graph.get_dtype(name) or ir.DataType.FLOAT)
        return self.builder.wrap(ir.Value(name=name, type=ir.TensorType(dtype)))

    def _add_built_nodes(self) -> None:
        for name, value in self.builder.graph.initializers.items():
            assert value.const_value is not None
            self._graph.make_const(name, value.const_value.numpy())
        for node in self.builder.graph:
            self._graph.make_node(
                node.op_type,
                [value.name if value else "" for value in node.inputs],
                {name: ir.to_proto(value) for name, value in node.attributes.items()},
                outputs=[value.name for value in node.outputs],
                name=node.name,
                dtypes=[int(value.dtype or 0) for value in node.outputs],
                domain=node.domain,
            )


Translation = Callable[..., Tensor | Sequence[Tensor] | None]
"""Takes an `Operator` and its inputs. None leaves the operator to tf2onnx."""


def translate(graph: Any, ours: Mapping[str, Translation], **arguments: Any) -> ir.Model:
    """Run tf2onnx and its optimizers, with `ours` in place of its own translations."""

    def rewrite(part: Any, nodes: Sequence[Any]) -> Any:
        for node in [node for node in nodes if node.type in ours and not node.need_skip()]:
            operator = Operator(part, node)
            if (results := ours[node.type](operator, *operator.inputs)) is not None:
                operator.replace([results] if isinstance(results, Tensor) else results)
        return part.get_nodes()

    converted = process_tf_graph(graph, custom_rewriter=[rewrite], **arguments)
    passes = optimizer._get_optimizers() | {"remove_back_to_back": _MergeExactPairs}
    return ir.from_proto(optimizer.optimize_graph(converted, optimizers=passes).make_model(""))


class _MergeExactPairs(optimizer.BackToBackOptimizer):
    """tf2onnx drops a cast to any float type before another cast, and with it the rounding."""

    def _optimize_at_current_graph_level(self, graph: Any) -> Any:
        casts = [node for node in graph.get_nodes() if node.type == "Cast"]
        for node in casts:
            node.type = "HiddenCast"
        try:
            return super()._optimize_at_current_graph_level(graph)
        finally:
            for node in casts:
                node.type = "Cast"
