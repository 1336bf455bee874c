"""Finds the inputs that index an embedding, so that made-up rows stay within it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mlflow_export.manifest import TensorSpec
from mlflow_export.samples.generate import Hints
from mlflow_export.tfgraph.frozen import FrozenGraph, node_name

# Operators whose result holds the values of an input. Keras wraps negative indices with SelectV2.
_PASSING = {"Cast", "Identity", "Reshape", "ExpandDims", "Squeeze", "Transpose", "SelectV2"}
_MAX_CHOICES = 4096


def index_hints(frozen: FrozenGraph, inputs: Sequence[TensorSpec]) -> Hints:
    nodes = {node.name: node for node in frozen.graph.node}

    def origins(tensor: str) -> set[str]:
        node = nodes[node_name(tensor)]
        if node.op not in _PASSING:
            return {node.name}
        passed = node.input[1:3] if node.op == "SelectV2" else node.input[:1]
        return set().union(*map(origins, passed))

    limits = defaultdict(list)
    for node in (node for node in nodes.values() if node.op in ("Gather", "GatherV2")):
        table = nodes[min(origins(node.input[0]))]
        if table.op == "Const" and (sizes := table.attr["value"].tensor.tensor_shape.dim):
            for origin in origins(node.input[1]):
                limits[origin].append(sizes[0].size)
    ranges, choices = {}, {}
    for spec in inputs:
        if (rows := limits.get(node_name(frozen.inputs[spec.name]))) and spec.dtype != "bool":
            if np.dtype(spec.dtype).kind == "f":
                choices[spec.name] = range(min(*rows, _MAX_CHOICES))
            else:
                ranges[spec.name] = (0, min(min(rows) - 1, np.iinfo(spec.dtype).max))
    return Hints(choices, ranges)
