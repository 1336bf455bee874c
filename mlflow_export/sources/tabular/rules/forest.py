"""Decision trees of any library, written as one TreeEnsembleRegressor node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx import thresholds
from mlflow_export.graphs.onnx.builder import ML_DOMAIN, Tensor, concat
from mlflow_export.graphs.onnx.curves import noted_curves
from mlflow_export.graphs.onnx.lowering.simple import position_in
from mlflow_export.graphs.onnx.thresholds import Feature

LEAF = -1


@dataclass(frozen=True)
class Tree:
    """Arrays by node, with the root first. A leaf's left child is `LEAF`."""

    features: np.ndarray
    thresholds: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing_goes_left: np.ndarray
    values: np.ndarray
    """Nodes by targets."""
    first_target: int = 0
    categories: Mapping[int, frozenset[int]] = field(default_factory=dict)
    """For each node that splits on a category, the codes that go left."""
    truncates: bool = False
    """A fraction between -1 and 0 is the code 0, and not an unknown one."""

    def reachable(self) -> np.ndarray:
        levels = [np.zeros(1, np.int64)]
        while len(inner := levels[-1][self.left[levels[-1]] != LEAF]):
            levels.append(np.concatenate([self.left[inner], self.right[inner]]))
        return np.concatenate(levels)


def sum_trees(x: Tensor, trees: Sequence[Tree], targets: int, strict: bool = False) -> Tensor:
    """Add up the leaves that each row reaches, going left where `x <= threshold`.

    With `strict` the test is `<`. The result is float32, of shape (rows, targets).
    """
    x, trees = _before_curves(x, trees, strict)
    x, trees = _with_category_columns(x, trees)
    nodes: dict[str, list[np.ndarray]] = {}
    for number, tree in enumerate(trees):
        order = tree.reachable()
        ids = np.zeros(len(tree.left), np.int64)
        ids[order] = np.arange(len(order))
        inner = tree.left[order] != LEAF
        leaves = order[~inner]
        stored = tree.values[leaves] != 0
        stored[:, 0] |= ~stored.any(axis=1)
        rows, columns = stored.nonzero()
        for name, values in {
            "nodes_treeids": np.full(len(order), number),
            "nodes_nodeids": ids[order],
            "nodes_featureids": tree.features[order] * inner,
            "nodes_truenodeids": ids[tree.left[order] * inner],
            "nodes_falsenodeids": ids[tree.right[order] * inner],
            "nodes_missing_value_tracks_true": (tree.missing_goes_left[order] & inner) * 1,
            "nodes_modes": np.where(inner, "BRANCH_LT" if strict else "BRANCH_LEQ", "LEAF"),
            "nodes_values": np.where(inner, tree.thresholds[order], 0).astype(np.float64),
            "target_treeids": np.full(len(rows), number),
            "target_nodeids": ids[leaves[rows]],
            "target_ids": columns + tree.first_target,
            "target_weights": tree.values[leaves[rows], columns].astype(np.float64),
        }.items():
            nodes.setdefault(name, []).append(values)
    joined = {name: np.concatenate(parts) for name, parts in nodes.items()}
    attributes: dict[str, object] = {name: values.tolist() for name, values in joined.items()}
    if x.dtype == np.float64:
        for name in ("nodes_values", "target_weights"):
            del attributes[name]
            attributes[f"{name}_as_tensor"] = ir.tensor(joined[name])
    else:
        attributes["nodes_values"] = _narrowed(joined["nodes_values"], strict).tolist()
    (total,) = x.builder.node(
        "TreeEnsembleRegressor", [x], [np.float32], ML_DOMAIN, n_targets=targets, **attributes
    )
    return total


def _before_curves(x: Tensor, trees: Sequence[Tree], strict: bool) -> tuple[Tensor, Sequence[Tree]]:
    """Split on the value in front of a logarithm or a quantile transform.

    No runtime computes those to the same last bit as NumPy, and a last bit can flip a branch.
    """
    curved, width = noted_curves(x.builder.graph), thresholds.width(x.value)
    if not curved or width is None or any(tree.categories for tree in trees):
        return x, trees
    features = np.concatenate([np.where(t.left == LEAF, -1, t.features) for t in trees])
    limits = np.concatenate([tree.thresholds for tree in trees]).astype(np.float64)
    missing_left = np.concatenate([tree.missing_goes_left for tree in trees])
    columns = []
    for index in range(width):
        traced, nodes = thresholds.trace(x.value, index, curved), features == index
        if traced.root not in curved:
            columns.append(x.take([index]))
            continue
        source, curves = curved[traced.root]
        feature = Feature(source.value, traced.column, (curves[traced.column], *traced.steps))
        columns.append(source.take([traced.column]))
        below = np.nextafter(limits[nodes], -np.inf) if strict else limits[nodes]
        if not np.isnan(imputed := feature(np.array([np.nan]))[0]):
            missing_left[nodes] = imputed <= below
        distinct, places = np.unique(below, return_inverse=True)
        moved = feature.boundaries(distinct)[places]
        limits[nodes] = np.nextafter(moved, np.inf) if strict else moved
    for column in columns:
        column.value.shape = ir.Shape([None, 1])
    ends = np.cumsum([len(tree.left) for tree in trees])[:-1]
    parts = zip(trees, np.split(limits, ends), np.split(missing_left, ends), strict=True)
    return concat(columns), [replace(t, thresholds=v, missing_goes_left=m) for t, v, m in parts]


def _narrowed(limits: np.ndarray, strict: bool) -> np.ndarray:
    """float32 thresholds that split float32 values alike. The nearest ones would not."""
    with np.errstate(over="ignore"):
        nearest = limits.astype(np.float32)
        crossed = nearest < limits if strict else nearest > limits
        return np.where(
            crossed, np.nextafter(nearest, np.float32(np.inf if strict else -np.inf)), nearest
        )


def _with_category_columns(x: Tensor, trees: Sequence[Tree]) -> tuple[Tensor, Sequence[Tree]]:
    """Turn each distinct set of categories into a column: 0 inside it, 1 outside, or missing."""
    sets: dict[int, dict[frozenset[int], int]] = {}
    for tree in trees:
        for node, members in tree.categories.items():
            known = sets.setdefault(int(tree.features[node]), {})
            known.setdefault(members, len(known))
    if not sets:
        return x, trees
    numeric = max(int(tree.features[tree.left != LEAF].max(initial=0)) for tree in trees) + 1
    parts, starts = [x.take(np.arange(numeric))], {}
    parts[0].value.shape = ir.Shape([None, numeric])
    for feature, known in sets.items():
        starts[feature], numeric = numeric, numeric + len(known)
        codes = np.array(sorted(frozenset().union(*known)))
        outside = np.ones((len(codes) + 1, len(known)), np.uint8)
        for members, place in known.items():
            outside[np.searchsorted(codes, sorted(members)), place] = 0
        column = x.take([feature])
        code = column.apply("Floor")
        if trees[0].truncates:
            code = code.replace((column > -1) & (column < 0), 0)
        flags = position_in(code, codes).reshape(-1).look_up(outside).cast(x.dtype)
        parts.append(flags.replace(column.is_nan(), np.nan))
        parts[-1].value.shape = ir.Shape([None, len(known)])
    rewritten = []
    for tree in trees:
        features, limits = tree.features.copy(), tree.thresholds.copy()
        for node, members in tree.categories.items():
            feature = int(features[node])
            features[node], limits[node] = starts[feature] + sets[feature][members], 0.5
        rewritten.append(replace(tree, features=features, thresholds=limits))
    return concat(parts), rewritten


def count_edges(x: Tensor, edges: Sequence[np.ndarray], inclusive: bool) -> Tensor:
    """How many of its column's `edges` each value has passed.

    Written as trees, whose thresholds stay exact on targets that compute in float32.
    """
    trees = []
    for feature, limits in enumerate(edges):
        # A complete binary search tree: node n has the children 2n + 1 and 2n + 2.
        depth = len(limits).bit_length()
        size, nodes = 1 << depth, np.arange((2 << depth) - 1)
        level = np.floor(np.log2(nodes + 1)).astype(int)
        middle = ((2 * (nodes + 1 - (1 << level)) + 1) * size >> (level + 1)) - 1
        padded = np.append(limits, np.full(size - len(limits), np.inf))
        trees.append(
            Tree(
                features=np.full(len(nodes), feature),
                thresholds=padded[middle],
                left=np.where(level < depth, 2 * nodes + 1, LEAF),
                right=2 * nodes + 2,
                missing_goes_left=np.ones(len(nodes), bool),
                values=np.minimum(nodes - size + 1, len(limits))[:, None],
                first_target=feature,
            )
        )
    return sum_trees(x, trees, len(edges), strict=inclusive)
