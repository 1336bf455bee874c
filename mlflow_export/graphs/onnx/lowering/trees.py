"""Tree ensembles as gathers, in which every tree takes one step a level; or as `SumTrees`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx import thresholds
from mlflow_export.graphs.onnx.builder import Builder, Tensor, attribute, concat
from mlflow_export.graphs.onnx.lowering.forest_operator import sum_trees
from mlflow_export.graphs.onnx.lowering.scores import both_classes, class_labels, post_transform

OPERATORS = ("TreeEnsembleRegressor", "TreeEnsembleClassifier", "TreeEnsemble")
# In the order of TreeEnsemble's numbers for them.
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER", "LEAF")
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one numbering, and what each leaf adds to which target."""

    roots: np.ndarray
    modes: np.ndarray
    features: np.ndarray
    values: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray
    missing_is_true: np.ndarray
    leaves: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    members: tuple[np.ndarray, ...] = ()
    """The set of each node that tests membership."""


@dataclass(frozen=True)
class Splits:
    """The nodes that compare one feature, as tests of `root column <= boundary`."""

    feature: thresholds.Feature
    nodes: np.ndarray
    boundaries: np.ndarray
    missing_is_below: np.ndarray
    strict: bool
    all_are_above: np.ndarray
    """Even minus infinity is above, which no boundary can say."""


def read_forest(node: ir.Node) -> Forest:
    if node.op_type == "TreeEnsemble":
        return _read_tree_ensemble(node)
    prefix = "class" if node.op_type == "TreeEnsembleClassifier" else "target"
    trees = attribute(node, "nodes_treeids")
    keys = (trees << 32) + attribute(node, "nodes_nodeids")
    order = np.argsort(keys)

    def find(tree_ids: np.ndarray, name: str) -> np.ndarray:
        places = np.searchsorted(keys[order], (tree_ids << 32) + attribute(node, name))
        return order[np.minimum(places, len(order) - 1)]

    names, modes = np.unique(attribute(node, "nodes_modes"), return_inverse=True)
    missing = attribute(node, "nodes_missing_value_tracks_true", ())
    return Forest(
        roots=np.sort(np.unique(trees, return_index=True)[1]),
        modes=np.array([_MODES.index(name.removeprefix("BRANCH_")) for name in names])[modes],
        features=attribute(node, "nodes_featureids"),
        values=attribute(node, "nodes_values"),
        if_true=find(trees, "nodes_truenodeids"),
        if_false=find(trees, "nodes_falsenodeids"),
        missing_is_true=missing == 1 if len(missing) else np.zeros(len(trees), bool),
        leaves=find(attribute(node, f"{prefix}_treeids"), f"{prefix}_nodeids"),
        targets=attribute(node, f"{prefix}_ids"),
        weights=attribute(node, f"{prefix}_weights"),
    )


def _read_tree_ensemble(node: ir.Node) -> Forest:
    modes, weights = attribute(node, "nodes_modes"), attribute(node, "leaf_weights")

    def with_leaves(values: np.ndarray, filling: int = 0) -> np.ndarray:
        return np.concatenate([values, np.full(len(weights), filling, values.dtype)])

    def children(side: str) -> np.ndarray:
        is_leaf = attribute(node, f"nodes_{side}leafs")
        return with_leaves(attribute(node, f"nodes_{side}nodeids") + len(modes) * is_leaf)

    listed = attribute(node, "membership_values", np.empty(0))
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)))
    missing = attribute(node, "nodes_missing_value_tracks_true", np.zeros(len(modes)))
    return Forest(
        roots=attribute(node, "tree_roots"),
        modes=with_leaves(modes, _LEAF),
        features=with_leaves(attribute(node, "nodes_featureids")),
        values=with_leaves(attribute(node, "nodes_splits")),
        if_true=children("true"),
        if_false=children("false"),
        missing_is_true=with_leaves(missing) == 1,
        leaves=len(modes) + np.arange(len(weights)),
        targets=attribute(node, "leaf_targetids"),
        weights=weights,
        members=tuple(members[~np.isnan(members)] for members in sets),
    )


def ordered_splits(forest: Forest, x: ir.Value) -> Iterator[Splits]:
    ordered = np.flatnonzero(forest.modes <= _GT)
    ordered = ordered[np.argsort(forest.features[ordered], kind="stable")]
    columns, starts = np.unique(forest.features[ordered], return_index=True)
    for column, nodes in zip(columns, np.split(ordered, starts[1:]), strict=False):
        feature = thresholds.trace(x, int(column))
        modes, limits = forest.modes[nodes], forest.values[nodes].astype(np.float64)
        strict = np.isin(modes, (_LT, _GTE))
        lowest = feature(np.array([-np.inf]))[0]
        all_are_above = np.where(strict, lowest >= limits, lowest > limits)
        limits = np.where(strict, np.nextafter(limits, -np.inf), limits)
        distinct, places = np.unique(limits, return_inverse=True)
        imputed = feature(np.array([np.nan]))[0]
        stays_missing = forest.missing_is_true[nodes] == (modes <= _LT)
        yield Splits(
            feature,
            nodes,
            feature.boundaries(distinct)[places],
            stays_missing if np.isnan(imputed) else imputed <= limits,
            bool(strict.any()),
            all_are_above,
        )


@dataclass(frozen=True)
class _Tests:
    """Every node as `matrix[:, column] > limit`, with no missing value left in the matrix."""

    matrix: Tensor
    columns: np.ndarray
    limits: np.ndarray
    if_below: np.ndarray
    if_above: np.ndarray


def _with_exact_integers(splits: Splits, builder: Builder) -> Splits:
    """Split on how many boundaries a whole number has passed, where float32 would round it.

    Without this, timestamps and identifiers next to a threshold take the wrong branch in OpenVINO.
    """
    cast = splits.feature.root.producer()
    source = cast.inputs[0] if cast is not None and cast.op_type == "Cast" else None
    finite = np.isfinite(splits.boundaries)
    if source is None or source.dtype not in (ir.DataType.INT32, ir.DataType.INT64):
        return splits
    largest = np.abs(splits.boundaries[finite]).max(initial=0)
    if splits.boundaries.dtype != np.float64 or largest < 2**23:
        return splits
    whole = np.clip(np.floor(splits.boundaries), -(2**31), 2**31 - 1).astype(np.int64)
    distinct, places = np.unique(whole, return_inverse=True)
    passed = builder.wrap(source).take([splits.feature.column]) > distinct
    count = passed.cast(np.float32).reduce("Sum", keep=True).value
    boundaries = np.where(finite, places + 0.5, splits.boundaries).astype(np.float32)
    return replace(splits, feature=thresholds.Feature(count, 0), boundaries=boundaries)


def _splits_and_gaps(
    forest: Forest, x: Tensor, float64: bool
) -> tuple[list[Splits], Tensor | None]:
    """Where the runtime would round a scaler's result, look past the cells that became missing."""
    whole, flags = thresholds.before_gaps(x.value)
    if flags and not float64:
        found = list(ordered_splits(forest, whole))
        if not any((own.all_are_above | (own.boundaries == np.inf)).any() for own in found):
            return found, functools.reduce(operator.or_, map(x.builder.wrap, flags))
    return list(ordered_splits(forest, x.value)), None


def _uniform_tests(forest: Forest, x: Tensor, float64: bool) -> _Tests:
    count = len(forest.modes)
    columns, limits = np.zeros(count, np.int64), np.full(count, 0.5)
    missing_is_below = np.ones(count, bool)
    all_above, all_below = np.zeros(count, bool), np.zeros(count, bool)
    by_root: dict[ir.Value, list[Splits]] = {}
    found, gaps = _splits_and_gaps(forest, x, float64)
    for splits in found:
        splits = splits if float64 else _with_exact_integers(splits, x.builder)
        by_root.setdefault(splits.feature.root, []).append(splits)
    parts, used = [], 0
    for root, group in by_root.items():
        wanted = [splits.feature.column for splits in group]
        part = x.builder.wrap(root, x.dtype)
        parts.append(
            part if wanted == list(range(thresholds.width(root) or 0)) else part.take(wanted)
        )
        for splits in group:
            boundaries = splits.boundaries
            if boundaries.dtype == np.float64 and not float64:
                boundaries = thresholds.in_float32(boundaries, splits.strict)
            elif boundaries.dtype == np.float32:
                boundaries = thresholds.without_denormals(boundaries)
            columns[splits.nodes], limits[splits.nodes] = used, boundaries
            missing_is_below[splits.nodes] = splits.missing_is_below
            all_above[splits.nodes] = splits.all_are_above
            all_below[splits.nodes] = splits.boundaries == np.inf
            used += 1
    features = [forest.features[own.nodes[0]] for group in by_root.values() for own in group]
    for nodes, test in _set_tests(forest, x):
        features.append(forest.features[nodes[0]])
        parts.append(test)
        columns[nodes], used = used, used + 1
        missing_is_below[nodes] = ~forest.missing_is_true[nodes] | (forest.modes[nodes] == _NEQ)
    wide = float64 and any(part.dtype == np.float64 for part in parts)
    dtype = np.float64 if wide else np.float32
    matrix = concat([part.cast(dtype) for part in parts or [x.take([0])]])
    is_leaf, itself = forest.modes == _LEAF, np.arange(count)
    true_is_below = np.isin(forest.modes, (_LEQ, _LT, _NEQ))
    below = np.where(is_leaf, itself, np.where(true_is_below, forest.if_true, forest.if_false))
    above = np.where(is_leaf, itself, np.where(true_is_below, forest.if_false, forest.if_true))
    # Copies of the matrix: in one a missing value is below every limit, in the next above. The last
    # is for the nodes that send all numbers one way, and so only ask whether a value is missing.
    missing, asks_if_missing = matrix.is_nan(), all_above | all_below
    kinds = np.where(asks_if_missing, 2, ~missing_is_below)
    # An imputed NaN and a gap can go different ways, which takes up to twice the copies.
    gap_is_above = (forest.missing_is_true != true_is_below) & (gaps is not None)
    needed, copy = np.unique(kinds + 3 * gap_is_above, return_inverse=True)
    ends = (-np.inf, np.inf)
    copies = [
        missing.cast(dtype) if kind == 2 else matrix.replace(missing, ends[kind])
        for kind in needed % 3
    ]
    if gaps is not None:
        gaps = gaps.take(features or [0])
        copies = [own.replace(gaps, ends[k]) for own, k in zip(copies, needed // 3, strict=True)]
    return _Tests(
        concat(copies),
        columns + used * copy,
        np.where(asks_if_missing, 0.5, limits).astype(dtype),
        np.where(all_above, above, below),
        np.where(asks_if_missing & missing_is_below, below, above),
    )


def _set_tests(forest: Forest, x: Tensor) -> Iterator[tuple[list[int], Tensor]]:
    """For each distinct test of equality, its nodes and a column that is 1, 0 or missing."""
    tests: dict[tuple[int, tuple[float, ...]], list[int]] = {}
    members = iter(forest.members)
    for node in np.flatnonzero((forest.modes >= _EQ) & (forest.modes != _LEAF)):
        values = next(members) if forest.modes[node] == _MEMBER else [forest.values[node]]
        tests.setdefault((int(forest.features[node]), tuple(values)), []).append(int(node))
    for (feature, wanted), nodes in tests.items():
        column = x.take([feature])
        found = column.equals(wanted).cast(x.dtype)
        found = found.reduce("Sum", keep=True) if len(wanted) > 1 else found
        yield nodes, found.replace(column.is_nan(), column)


def _levels(roots: np.ndarray, tests: _Tests) -> list[np.ndarray]:
    """The nodes at each depth. Converters let the tests of one set share a child."""
    levels = [roots]
    while len(levels) <= len(tests.limits) + 1:
        inner = levels[-1][tests.if_below[levels[-1]] != levels[-1]]
        if not len(inner):
            return levels
        levels.append(np.unique(np.concatenate([tests.if_below[inner], tests.if_above[inner]])))
    raise UnsupportedError("A tree of the graph has a cycle.\nConvert the model to ONNX again.")


def _walk(forest: Forest, tests: _Tests) -> Tensor:
    """The leaf that each row reaches in each tree."""
    constant, roots = tests.matrix.builder.constant, forest.roots
    children = np.stack([tests.if_below, tests.if_above], axis=1).astype(np.int32)
    above = tests.matrix.take(tests.columns[roots]) > tests.limits[roots]
    nodes = above.cast(np.int32) * (children[roots, 1] - children[roots, 0]) + children[roots, 0]
    columns, limits = constant(tests.columns, np.int32), constant(tests.limits)
    table = constant(children.ravel())
    for _ in _levels(roots, tests)[2:]:
        above = tests.matrix.take_along(columns.take(nodes, 0)) > limits.take(nodes, 0)
        nodes = table.take(nodes + nodes + above.cast(np.int32), 0)
    return nodes


def _aggregate(forest: Forest, nodes: Tensor, count: int, how: str, dtype: np.dtype) -> Tensor:
    """Combine the leaves' weights into `count` scores."""
    trees, size = len(forest.roots), len(forest.modes)
    targets = _target_of_each_tree(forest) if count > 1 and how in ("SUM", "AVERAGE") else None
    if targets is not None:  # boosted classifiers: a table of every leaf and class is too large
        weights = np.bincount(forest.leaves, forest.weights, size)
        scores = nodes.look_up(weights, dtype) @ (targets[:, None] == np.arange(count))
    else:
        table = np.zeros((size, count))
        np.add.at(table, (forest.leaves, forest.targets), forest.weights)
        kind = {"MIN": "Min", "MAX": "Max"}.get(how, "Sum")
        if count == 1:
            scores = nodes.look_up(table[:, 0], dtype).reduce(kind, keep=True)
        else:
            scores = nodes.look_up(table, dtype).reduce(kind)
    return scores / trees if how == "AVERAGE" else scores


def _summed_whole(forest: Forest, tests: _Tests, count: int) -> Tensor:
    targets = _target_of_each_tree(forest) if count > 1 else None
    is_leaf = forest.modes == _LEAF
    numbers = np.cumsum(is_leaf) - 1
    values = np.zeros((is_leaf.sum(), count if targets is None else 1))
    kept = is_leaf[forest.leaves]
    places = numbers[forest.leaves[kept]], forest.targets[kept] if targets is None else 0
    np.add.at(values, places, forest.weights[kept])
    targets = np.zeros(len(forest.roots), np.int64) if targets is None else targets
    order = np.argsort(targets, kind="stable")
    return sum_trees(
        tests.matrix,
        count,
        columns=tests.columns,
        limits=tests.limits,
        children=np.stack([tests.if_below, np.where(is_leaf, numbers, tests.if_above)], axis=1),
        roots=forest.roots[order],
        targets=targets[order],
        values=values,
        steps=sum(min(len(own), len(order)) for own in _levels(forest.roots, tests)),
    )


def _target_of_each_tree(forest: Forest) -> np.ndarray | None:
    tree_of = np.zeros(len(forest.modes), np.int64)
    tree_of[level := forest.roots] = np.arange(len(forest.roots))
    while len(level := level[forest.modes[level] != _LEAF]):
        tree_of[forest.if_true[level]] = tree_of[forest.if_false[level]] = tree_of[level]
        level = np.unique(np.concatenate([forest.if_true[level], forest.if_false[level]]))
    targets = np.zeros(len(forest.roots), np.int64)
    targets[tree_of[forest.leaves]] = forest.targets
    return targets if (targets[tree_of[forest.leaves]] == forest.targets).all() else None


def lower(node: ir.Node, x: Tensor, float64: bool, whole: bool = False) -> list[Tensor]:
    """`float64` says whether the runtime really computes in that type, and `whole` whether it has
    the operator `SumTrees`."""
    x = x if x.dtype.kind == "f" else x.cast(np.float32)
    forest = read_forest(node)
    tests = _uniform_tests(forest, x, float64)

    def aggregate(count: int, how: str, dtype: np.dtype) -> Tensor:
        if not whole or how not in ("SUM", "AVERAGE"):
            return _aggregate(forest, _walk(forest, tests), count, how, dtype)
        sums = _summed_whole(forest, tests, count)
        return (sums / len(forest.roots) if how == "AVERAGE" else sums).cast(dtype)

    transform = attribute(node, "post_transform", "NONE")
    if node.op_type == "TreeEnsemble":
        how = ("AVERAGE", "SUM", "MIN", "MAX")[attribute(node, "aggregate_function", 1)]
        names = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
        scores = aggregate(attribute(node, "n_targets"), how, x.dtype)
        return [post_transform(scores, names[attribute(node, "post_transform", 0)])]
    if node.op_type == "TreeEnsembleClassifier":
        scores = aggregate(len(class_labels(node)), "SUM", np.dtype(np.float32))
        return _classify(node, forest, scores, transform)
    how, count = attribute(node, "aggregate_function", "SUM"), attribute(node, "n_targets")
    scores = aggregate(count, how, np.dtype(np.float32))
    if len(base := attribute(node, "base_values", ())):
        scores = scores + base
    return [post_transform(scores, transform) if count > 1 or transform == "PROBIT" else scores]


def _classify(node: ir.Node, forest: Forest, scores: Tensor, transform: str) -> list[Tensor]:
    labels, base = class_labels(node), attribute(node, "base_values", ())
    if len(labels) == 2 and len(scored := np.unique(forest.targets)) == 1:
        score = scores.take(scored) + (base[0] if len(base) else 0)
        is_probability = bool((forest.weights >= 0).all()) and transform != "LOGISTIC"
        positive = (score > (0.5 if is_probability else 0)).cast(np.int64).reshape(-1)
        return [positive.look_up(labels), both_classes(score, transform, is_probability)]
    scores = scores + base if len(base) else scores
    return [scores.argmax().look_up(labels), post_transform(scores, transform)]
