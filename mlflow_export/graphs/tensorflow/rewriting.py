"""Replaces operators of a frozen graph, and of its loops and branches, by TensorFlow code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from mlflow_export.graphs.tensorflow.frozen import FrozenGraph
from mlflow_export.graphs.tensorflow.private import function_def_to_graph

Rule = Callable[..., Any]
"""Takes a `tf.Operation` of one result, and its inputs. Gives a tensor, or None to keep it."""


def rewritten(frozen: FrozenGraph, rules: Mapping[str, Rule]) -> FrozenGraph:
    """`rules` are by the operator's type. What a rule writes is not rewritten in turn."""
    if not any(node.op in rules for node in frozen.nodes()):
        return frozen
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen.graph, name="")
        replacements = _apply(rules, graph)
        edited = graph.as_graph_def()
        for function in edited.library.function:
            if any(node.op in rules for node in function.node_def):
                _rewrite_function(function, rules)
    for node in edited.node:
        if (tensor := replacements.get(node.name)) is not None:
            _make_identity(node, tensor.name, tensor.dtype)
    return replace(frozen, graph=edited).pruned()


def origin(tensor: Any) -> Any:
    """The operation that computes a tensor, before any Identity."""
    return origin(tensor.op.inputs[0]) if tensor.op.type == "Identity" else tensor.op


def users(op: Any) -> list[Any]:
    """The operations that take its result, after any Identity that is not the graph's end."""
    return [
        end
        for user in op.outputs[0].consumers()
        for end in ((user.type == "Identity" and users(user)) or [user])
    ]


def size_of(tensor: Any, axis: int) -> Any:
    """A number where the graph fixes it, and else a tensor."""
    fixed = tensor.shape[axis] if tensor.shape.rank else None
    return tf.shape(tensor)[axis] if fixed is None else fixed


def _apply(rules: Mapping[str, Rule], graph: Any) -> dict[str, Any]:
    replacements = {}
    for op in [op for op in graph.get_operations() if op.type in rules]:
        with tf.name_scope(f"{op.name}/"):  # so that errors still name the layer
            if (tensor := rules[op.type](op, *op.inputs)) is not None:
                replacements[op.name] = tensor
    return replacements


def _rewrite_function(function: Any, rules: Mapping[str, Rule]) -> None:
    body = function_def_to_graph(function)
    old = set(body.get_operations())
    with body.as_default():
        replacements = _apply(rules, body)
    for op in body.get_operations():
        if op not in old:
            function.node_def.append(op.node_def)
            function.node_def[-1].input[:] = map(_inner_name, op.inputs)
    renamed = {}
    for node in function.node_def:
        if (tensor := replacements.get(node.name)) is not None:
            result = body.get_operation_by_name(node.name).outputs[0]
            renamed[_inner_name(result)] = f"{node.name}:output:0"
            _make_identity(node, _inner_name(tensor), tensor.dtype)
    for node in function.node_def:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for key, name in list(function.ret.items()):
        function.ret[key] = renamed.get(name, name)


def _inner_name(tensor: Any) -> str:
    """Inside a function, a tensor goes by the name that its operator gives that result."""
    op, index = tensor.op, tensor.value_index
    if op.type == "Placeholder":
        return str(op.name)
    results = op.op_def.output_arg
    if len(results) == 1:
        return f"{op.name}:{results[0].name}:{index}"
    return f"{op.name}:{results[index].name}:0"


def _make_identity(node: Any, source: str, dtype: Any) -> None:
    node.op, node.input[:] = "Identity", [source]
    node.ClearField("attr")
    node.attr["T"].type = dtype.as_datatype_enum
