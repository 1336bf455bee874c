"""Finds where a graph's answer jumps: at its trees' thresholds, and the branches of users' code."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx import thresholds
from mlflow_export.graphs.onnx.lowering import trees

_BRANCH = "mlflow-export branch"  # a node's doc_string
_WAVE = "mlflow-export wave"
_STABLE = "mlflow-export stable"
_PRODUCT = "mlflow-export product"


def mark_branch(node: ir.Node) -> None:
    """Note that the node compares, rounds or chooses for a user's own code."""
    node.doc_string = _BRANCH


def branches(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph if node.doc_string == _BRANCH]


def mark_product(node: ir.Node) -> None:
    """Note that the node multiplies int64 for a user's own code."""
    node.doc_string = _PRODUCT


def products(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph if node.doc_string == _PRODUCT]


def mark_stable(node: ir.Node | None) -> None:
    """Note that the `TopK` must keep equal values in their order, so that its ties are checked."""
    if node is not None:
        node.doc_string = _STABLE


def is_stable(node: ir.Node) -> bool:
    return node.doc_string == _STABLE


def mark_wave(node: ir.Node | None) -> None:
    """Note that the `Where` gives trees a sine from a table, or else one that is computed.

    Its condition is that the number is small, or that it is small `And` whole.
    """
    if node is not None:
        node.doc_string = _WAVE


def waves(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph if node.doc_string == _WAVE]


def choosing_nodes(graph: ir.Graph) -> dict[ir.Node, str]:
    """The nodes that pick a branch or a neighbour, each with the name of its estimator."""
    named = {node: (node.name or "").partition("/")[0] for node in graph}
    return {
        node: estimator
        for node, estimator in named.items()
        if node.op_type in trees.OPERATORS
        or (node.op_type == "TopK" and not estimator.endswith(("Vectorizer", "AdaBoostRegressor")))
    }


def split_values(graph: ir.Graph) -> dict[tuple[int, int], np.ndarray]:
    """By the number of an input and of its column: values on the thresholds and just beside.

    They are a float32 step apart, since a float32 runtime cannot tell closer ones from each other.
    """
    found: dict[tuple[int, int], list[np.ndarray]] = {}
    for node in graph:
        if node.op_type not in trees.OPERATORS or node.inputs[0] is None:
            continue
        whole, _ = thresholds.before_gaps(node.inputs[0])
        for splits in trees.ordered_splits(trees.read_forest(node), whole):
            root, column = splits.feature.root, splits.feature.column
            if (cast := root.producer()) and cast.op_type == "Cast" and cast.inputs[0]:
                earlier = thresholds.trace(cast.inputs[0], column)  # whole numbers
                root, column = earlier.root, earlier.column
            if root.is_graph_input():
                boundaries = np.unique(splits.boundaries)
                boundaries = boundaries[np.abs(boundaries) < 1e30]
                cell = (graph.inputs.index(root), column)
                found.setdefault(cell, []).append(_around(boundaries, splits.strict))
    return {cell: joined for cell, parts in found.items() if len(joined := np.concatenate(parts))}


def _around(boundaries: np.ndarray, strict: bool) -> np.ndarray:
    taken = boundaries.astype(np.float32)
    beside = np.concatenate([np.nextafter(taken, np.float32(side)) for side in (-np.inf, np.inf)])
    values = np.concatenate(
        [thresholds.likely_values(boundaries, strict), np.setdiff1d(beside, taken)]
    )
    # LightGBM takes values this small for zero, and some processors do.
    return np.where(np.abs(values) < 1e-30, 0, values)
