"""Folds batch normalization into the weights of the convolution or matrix product before it.

Grappler leaves it: Keras 3 writes it as a multiplication and an addition, after a bias.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from mlflow_export.graphs.tensorflow.frozen import FrozenGraph, make_constant, node_name, value_of

# The rank of each one's result.
_LINEAR = {"Conv2D": 4, "Conv3D": 5, "DepthwiseConv2dNative": 4, "MatMul": 2}
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")

_Affine = tuple[Any, Any]
"""A scale and a shift, each a number or one for each channel."""


def fold_batch_norms(frozen: FrozenGraph) -> FrozenGraph:
    graph = tf.compat.v1.GraphDef()
    graph.CopyFrom(frozen.graph)
    nodes = {node.name: node for node in graph.node}
    # A node whose later results are used, such as a batch norm's statistics, stays as it is.
    used = (*frozen.outputs.values(), *(tensor for node in graph.node for tensor in node.input))
    kept = {node_name(tensor) for tensor in used if tensor.partition(":")[2] not in ("", "0")}
    users: dict[str, list[Any]] = defaultdict(list)
    for node in graph.node:
        for tensor in node.input:
            if not tensor.startswith("^"):
                users[node_name(tensor)] += [node, node] if node.name in kept else [node]
    for tensor in frozen.outputs.values():
        users[node_name(tensor)] += [None, None]  # it must keep its value
    for node in [node for node in graph.node if node.op in _LINEAR and _channels_last(node)]:
        weights = _constant(nodes, node.input[1])
        if weights is not None and weights.dtype.kind == "f":
            _fold(graph, node, weights, nodes, users)
    return replace(frozen, graph=graph)


def _fold(
    graph: Any, linear: Any, weights: np.ndarray, nodes: Mapping[str, Any], users: Mapping[str, Any]
) -> None:
    if linear.op == "DepthwiseConv2dNative":
        layout = weights.shape[2:]
    elif "transpose_b" in linear.attr and linear.attr["transpose_b"].b:
        layout = (weights.shape[0], 1)
    else:
        layout = weights.shape[-1:]
    channels, rank, start = int(np.prod(layout)), _LINEAR[linear.op], linear
    if len(after := users[start.name]) == 1 and _squeezes_before_channels(after[0], rank):
        start, rank = after[0], rank - 1  # Conv1D is a Conv2D and a Squeeze
    scale, shift, last, steps = np.ones(channels), np.zeros(channels), start, 0
    while len(after := users[last.name]) == 1:
        step = _affine(after[0], last.name, nodes, channels, rank)
        if step is None:
            break
        scale, shift = scale * step[0], shift * step[0] + step[1]
        last, steps = after[0], steps + 1
    if steps == 0:
        return
    new_weights = graph.node.add(name=f"{linear.name}/folded_weights")
    make_constant(new_weights, (weights * scale.reshape(layout)).astype(weights.dtype))
    linear.input[1] = new_weights.name
    make_constant(
        bias := graph.node.add(name=f"{linear.name}/folded_bias"), shift.astype(weights.dtype)
    )
    last.op, last.input[:] = "BiasAdd", [start.name, bias.name]
    last.ClearField("attr")
    last.attr["T"].type = linear.attr["T"].type


def _affine(
    node: Any, source: str, nodes: Mapping[str, Any], channels: int, rank: int
) -> _Affine | None:
    """What `node` does to the result of `source`, if that is the same all along each channel."""
    others = [t for t in node.input if node_name(t) != source and not t.startswith("^")]
    values = []
    for tensor in others:
        value = _constant(nodes, tensor)
        if value is None or value.ndim > rank or not np.isfinite(value).all():
            return None
        if value.size != 1 and not value.size == value.shape[-1] == channels:
            return None
        values.append(value.ravel().astype(np.float64))
    first = node_name(node.input[0]) == source
    if not values or not _channels_last(node):
        return None
    if node.op in _BATCH_NORMS and first and not node.attr["is_training"].b:
        gamma, beta, mean, variance = values
        scale = gamma / np.sqrt(variance + node.attr["epsilon"].f)
        return scale, beta - mean * scale
    if node.op in ("Add", "AddV2", "BiasAdd"):
        return 1, values[0]
    if node.op == "Sub":
        return (1, -values[0]) if first else (-1, values[0])
    return (values[0], 0) if node.op == "Mul" else None


def _constant(nodes: Mapping[str, Any], tensor: str) -> np.ndarray | None:
    node = nodes.get(node_name(tensor))
    return value_of(node) if node is not None and node.op == "Const" else None


def _channels_last(node: Any) -> bool:
    return "data_format" not in node.attr or node.attr["data_format"].s.endswith(b"C")


def _squeezes_before_channels(node: Any, rank: int) -> bool:
    axes = node.attr["squeeze_dims"].list.i if node.op == "Squeeze" else []
    return len(axes) == 1 and axes[0] % rank != rank - 1
