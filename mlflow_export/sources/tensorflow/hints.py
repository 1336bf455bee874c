"""Reads from a graph what synthetic rows should hold: valid indices, and padding for its masks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlflow_export.graphs.tensorflow.frozen import FrozenGraph, node_name, value_of
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.generate import Hints

# Operators whose result holds the values of an input. Keras wraps negative indices with SelectV2.
_PASSING = {"Cast", "Identity", "Reshape", "ExpandDims", "Squeeze", "Transpose", "SelectV2"}
_MAX_CHOICES = 4096


def index_hints(frozen: FrozenGraph, inputs: Sequence[TensorSpec]) -> Hints:
    nodes = {node.name: node for node in frozen.graph.node}

    limits = defaultdict(list)
    for node in (node for node in nodes.values() if node.op in ("Gather", "GatherV2")):
        table = nodes[min(_origins(nodes, node.input[0]))]
        if table.op == "Const" and (sizes := table.attr["value"].tensor.tensor_shape.dim):
            for origin in _origins(nodes, node.input[1]):
                limits[origin].append(sizes[0].size)
    ranges, choices = {}, {}
    for spec in inputs:
        if (rows := limits.get(node_name(frozen.inputs[spec.name]))) and spec.dtype != "bool":
            if np.dtype(spec.dtype).kind == "f":
                choices[spec.name] = range(min(*rows, _MAX_CHOICES))
            else:
                ranges[spec.name] = (0, min(min(rows) - 1, np.iinfo(spec.dtype).max))
    return Hints(choices, ranges)


def padded(frozen: FrozenGraph, rows: Tensors, rng: np.random.Generator) -> Tensors | None:
    """`rows` with some steps set to the value that the graph masks, if it masks one.

    Random rows never hold it, so an export that had lost its mask would pass without these.
    """
    nodes = {node.name: node for node in frozen.graph.node}
    names = {node_name(tensor): name for name, tensor in frozen.inputs.items()}
    fills = {}
    for node in (node for node in nodes.values() if node.op in ("Equal", "NotEqual")):
        data, other = (nodes[min(_origins(nodes, tensor))] for tensor in node.input[:2])
        if data.name not in names or other.op != "Const" or value_of(other).size != 1:
            continue
        # `argmax` and other operators ask whether a float equals 0, and mask nothing.
        if node.op == "NotEqual" or rows[names[data.name]].dtype.kind in "iu":
            fills[names[data.name]] = value_of(other).item()
    result = dict(rows)
    share = rng.random((len(next(iter(rows.values()))), 1))
    for name, fill in fills.items():
        if (array := rows[name]).ndim < 2 or array.dtype.kind not in "iuf":
            continue
        hidden = np.arange(array.shape[1]) > share * (array.shape[1] - 1)  # the last steps
        hidden[1::3] = hidden[1::3, ::-1]  # the first
        hidden[2::3] = rng.permuted(hidden[2::3], axis=1)  # any
        result[name] = array.copy()
        result[name][hidden] = np.array(fill).astype(array.dtype)
    return result if any(result[name] is not rows[name] for name in rows) else None


def _origins(nodes: Mapping[str, Any], tensor: str) -> set[str]:
    node = nodes[node_name(tensor)]
    if node.op not in _PASSING:
        return {node.name}
    passed = node.input[1:3] if node.op == "SelectV2" else node.input[:1]
    return set().union(*(_origins(nodes, tensor) for tensor in passed))
