"""LightGBM's models, read from their JSON dump."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import STRING, Tensor, concat
from mlflow_export.sources.tabular.rules.boosted import as_codes, classified, note_codes
from mlflow_export.sources.tabular.rules.forest import LEAF, Tree, sum_trees
from mlflow_export.sources.tabular.rules.preprocessing import log1p
from mlflow_export.sources.tabular.rules.table import (
    Answer,
    Table,
    is_before,
    refuse,
)

_ZERO = float(np.float32(1e-35))
"""It takes any value up to this size for zero."""


def answer(model: Any, table: Table) -> Answer:
    booster = getattr(model, "booster_", model)
    params = table.translation.params
    rounds = {name: params[name] for name in ("num_iteration", "start_iteration") if name in params}
    if rounds.get("start_iteration"):  # `predict` then no longer stops at the best round
        rounds.setdefault("num_iteration", -1)
    dump = booster.dump_model(**rounds)
    table = as_codes(table, _categories(booster, dump, table), closed=False)
    count, width = dump["num_tree_per_iteration"], len(table)
    nodes = [_breadth_first(tree["tree_structure"]) for tree in dump["tree_info"]]
    parts = enumerate(zip(nodes, _thresholds(booster.model_to_string(**rounds)), strict=True))
    trees = [_tree(own, limits, number % count, width) for number, (own, limits) in parts]
    note_codes(table, trees)
    x = table.floats().cast(np.float32) if _narrows(table) else table.floats()
    if any(tree.features.max() >= width for tree in trees):
        x = concat([x, x.replace(~(abs(x) > _ZERO), np.nan)])
    is_linear = any(node.get("leaf_coeff") for own in nodes for node in own)
    raw = _linear_leaves(x, trees, nodes, count) if is_linear else sum_trees(x, trees, count)
    if params.get("raw_score"):
        return Answer(raw, raw)
    raw = raw / (len(trees) // count) if dump["average_output"] else raw
    value = _link(raw, *dump.get("objective", "custom").split())
    if not hasattr(model, "predict_proba"):
        return Answer(value)
    if dump.get("objective", "custom") == "custom":
        raise refuse(model, "a custom objective", "Log its `booster_`, which returns raw scores.")
    found = classified(model, table, value, count)
    return replace(found, scores=raw) if hasattr(model, "decision_function") else found


def _narrows(table: Table) -> bool:
    """It casts an array of whole numbers to float32; before version 4, a frame of them too."""
    kinds = {column.matrix.dtype.kind for column in table.columns}
    if table.names is None:
        return "f" not in kinds
    return is_before("lightgbm", "4") and ("b" in kinds or "f" not in kinds)


def _link(raw: Tensor, objective: str, *settings: str) -> Tensor:
    if objective in ("binary", "multiclassova", "cross_entropy"):
        slopes = [float(s.partition(":")[2]) for s in settings if s.startswith("sigmoid:")]
        return (raw * (slopes or [1])[0]).sigmoid()
    if objective == "multiclass":
        return raw.softmax()
    if objective in ("poisson", "gamma", "tweedie"):
        return raw.apply("Exp")
    if objective == "cross_entropy_lambda":
        return log1p((-abs(raw)).apply("Exp")) + raw.apply("Max", 0)
    return raw * abs(raw) if "sqrt" in settings else raw


def _categories(booster: Any, dump: Any, table: Table) -> dict[int, Sequence[Any]]:
    """LightGBM stores the categories of each `category` column, but not which columns they were."""
    stored = booster.pandas_categorical or []
    if not stored or table.names is None:
        return {}
    strings = {i for i, column in enumerate(table.columns) if column.matrix.dtype == STRING}
    declared = booster.params.get("categorical_feature") or booster.params.get("categorical_column")
    described = [dump["feature_infos"].get(name, {}) for name in dump["feature_names"]]
    split = {i for i, info in enumerate(described) if info.get("values")}
    numbered = {i for i in declared or () if isinstance(i, int)}
    dtypes = [getattr(column.traced, "dtype", None) for column in table.columns]
    cast = {i for i, dtype in enumerate(dtypes) if hasattr(dtype, "categories")}
    for features in (cast, strings, strings | split, strings | numbered):
        if len(features) == len(stored):
            return dict(zip(sorted(features), stored, strict=True))
    advice = "Encode them in a pipeline, or let them hold strings."
    raise refuse(booster, "ordered `category` columns of numbers", advice)


def _breadth_first(root: Any) -> list[Any]:
    nodes = [root]
    for node in nodes:
        nodes += [] if "leaf_value" in node else [node["left_child"], node["right_child"]]
    return nodes


def _linear_leaves(x: Tensor, trees: Sequence[Tree], nodes: Sequence[Any], count: int) -> Tensor:
    """Each leaf has a linear model, and a plain value for rows that lack one of its features."""
    numbered = [
        replace(tree, values=np.arange(len(tree.left))[:, None], first_target=number)
        for number, tree in enumerate(trees)
    ]
    starts = np.cumsum([0, *map(len, nodes)])[:-1]
    reached = sum_trees(x, numbered, len(trees)).cast(np.int64) + starts
    every = [node for own in nodes for node in own]
    plain = [node.get("leaf_value", 0) for node in every]
    constants = [node.get("leaf_const", value) for node, value in zip(every, plain, strict=True)]
    features = np.zeros((len(every), max(len(n.get("leaf_coeff", ())) for n in every)), np.int64)
    slopes = np.zeros(features.shape)
    for row, node in enumerate(every):
        used = len(node.get("leaf_coeff", ()))
        features[row, :used] = node.get("leaf_features", ())
        slopes[row, :used] = node.get("leaf_coeff", ())
    weights = reached.look_up(slopes, x.dtype)
    values = x.take_along(reached.look_up(features).reshape(0, -1))
    values = values.reshape(0, len(trees), -1).replace(weights.equals(0), 0)
    lacking = values.is_nan().cast(x.dtype).reduce("Max", 2) > 0
    linear = (values * weights).reduce("Sum", 2) + reached.look_up(constants, x.dtype)
    each = linear.replace(lacking, reached.look_up(plain, x.dtype))
    return each.reshape(0, len(trees) // count, count).reduce("Sum")


def _thresholds(text: str) -> list[np.ndarray]:
    """Each tree's, by split. The JSON dump has 1e300 for infinity, so they come from the text.

    A threshold among the values that count as zero moves to the edge of those.
    """
    found = []
    for line in re.findall(r"^threshold=(.*)$", text, re.MULTILINE):
        limits = np.array(line.split(), np.float64)
        edge = np.where(limits < 0, np.nextafter(-_ZERO, -np.inf), _ZERO)
        found.append(np.where(np.abs(limits) <= _ZERO, edge, limits))
    return found


def _tree(nodes: Sequence[Any], limits: np.ndarray, target: int, width: int) -> Tree:
    """A split at which zero counts as missing reads column `width + feature`, where it is NaN."""
    rows, categories, child = [], {}, 1
    for number, node in enumerate(nodes):
        if "leaf_value" in node:
            rows.append((0, 0.0, LEAF, False, node["leaf_value"]))
            continue
        feature, missing = node["split_feature"], node["missing_type"]
        threshold = limits[node["split_index"]]
        if node["decision_type"] == "==":
            categories[number] = frozenset(map(int, str(node["threshold"]).split("||")))
            rows.append((feature, 0.0, child, False, 0.0))
        else:  # a feature that was never missing in training takes NaN for zero
            goes_left = threshold >= 0 if missing == "None" else node["default_left"]
            rows.append((feature + width * (missing == "Zero"), threshold, child, goes_left, 0.0))
        child += 2
    features, thresholds, left, missing_left, values = map(np.array, zip(*rows, strict=True))
    tree = Tree(features, thresholds, left, left + 1, missing_left, values[:, None], target)
    return replace(tree, categories=categories, truncates=True)
