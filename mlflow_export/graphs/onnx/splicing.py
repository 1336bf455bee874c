"""Moves another converter's graph into one that is being written."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder, Tensor

NETWORK = "network"
"""Starts the names in a network inside users' code. A target must pass NaN on there."""


def splice(builder: Builder, part: ir.Model, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Returns the outputs of `part`, which is left empty. It has the builder's opset."""
    graph = part.graph
    for domain, version in part.opset_imports.items():
        builder.graph.opset_imports.setdefault(domain, version)
    weights = [value for inner in part.graphs() for value in inner.initializers.values()]
    formal = [value for inner in graph.subgraphs() for value in inner.inputs]
    for value in (*weights, *formal, *(v for node in graph.all_nodes() for v in node.outputs)):
        value.name = builder.name("value")
        value.metadata_props.clear()
        if value.shape is not None:  # the names of open sizes mean nothing outside `part`
            value.shape = ir.Shape([n if isinstance(n, int) else None for n in value.shape])
    for node in graph.all_nodes():
        node.name, node.doc_string = builder.name(node.op_type), None
        node.metadata_props.clear()  # torch puts the lines of the model's code there
    given = {own: tensor.value for own, tensor in zip(graph.inputs, inputs, strict=True)}
    outputs, nodes = [given.get(value, value) for value in graph.outputs], list(graph)
    graph.outputs.clear()
    for own, value in given.items():
        ir.convenience.replace_all_uses_with(own, value)
    graph.remove(nodes)
    for name in list(graph.initializers):
        builder.graph.register_initializer(graph.initializers.pop(name))
    builder.graph.extend(nodes)
    for value in outputs:
        if value.producer() in nodes:
            value.shape = None
    return [builder.wrap(value) for value in outputs]
