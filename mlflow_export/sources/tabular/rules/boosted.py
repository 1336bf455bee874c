"""XGBoost and LightGBM, read from their own JSON dumps."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import STRING, Tensor, concat
from mlflow_export.sources.tabular.rules.encoders import category_position
from mlflow_export.sources.tabular.rules.forest import LEAF, Tree, sum_trees
from mlflow_export.sources.tabular.rules.preprocessing import log1p
from mlflow_export.sources.tabular.rules.table import (
    Answer,
    Categories,
    Rule,
    Table,
    columns_of,
    is_before,
    most_probable,
    refuse,
    two_columns,
)

_XGBOOST_EXPONENTIAL = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
# `training` turns DART's dropout on, and the check refuses answers that do not repeat.
_XGBOOST_PARAMS = (
    "approx_contribs",
    "iteration_range",
    "output_margin",
    "strict_shape",
    "training",
)
_LIGHTGBM_ZERO = 1e-35


def _as_codes(table: Table, categories: Mapping[int, Sequence[Any]], closed: bool) -> Table:
    """Replace the columns of pandas' `category` type by their codes, and missing values by NaN.

    An unknown value is NaN too, unless the categories are `closed`: then the graph fails on it.
    """
    columns = list(table.columns)
    for feature, known in categories.items():
        column = columns[feature]
        if column.origin is not None:
            table.translation.categorical[column.origin] = Categories(list(known), closed)
        missing = [np.nan, None][: 2 if column.matrix.dtype == STRING else 1] if closed else []
        position = category_position(table, column, [*known, *missing])
        codes = [*range(len(known)), *[np.nan] * (len(missing) or 1)]
        (columns[feature],) = columns_of(position.look_up(codes, np.float32), 1)
    return replace(table, columns=tuple(columns))


def _note_codes(table: Table, trees: Sequence[Tree]) -> None:
    codes: dict[int, set[int]] = {}
    for tree in trees:
        for node, members in tree.categories.items():
            codes.setdefault(int(tree.features[node]), set()).update(members)
    for feature, known in codes.items():
        table.translation.note_choices(table.columns[feature], sorted({0, *known, max(known) + 1}))


def _classified(model: Any, table: Table, shares: Tensor, count: int) -> Answer:
    if count == 1:
        positive = (shares > 0.5).cast(np.int64).reshape(-1)
        return Answer(table.labels(model.classes_, positive), two_columns(shares))
    return most_probable(table, model.classes_, shares)


def _xgboost_rounds(model: Any, params: Mapping[str, Any]) -> Any:
    """The booster, with only the rounds that `predict` uses under `params`."""
    for name, value in params.items():
        if name not in _XGBOOST_PARAMS and np.any(value):
            advice = f"Log the model with a signature in which {name} is off by default."
            raise refuse(model, f"the signature's param {name}={value!r}", advice)
    is_native = not hasattr(model, "get_booster")
    booster = model if is_native else model.get_booster()
    if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear":
        return booster
    rounds = params.get("iteration_range")
    first, stop = (0, 0) if rounds is None else map(int, rounds)
    if not stop and not is_native:
        best = booster.attr("best_iteration")
        first, stop = 0, int(best) + 1 if best else 0
    return booster[first : stop or None] if first or stop else booster


def _xgboost(model: Any, table: Table) -> Answer:
    params = table.translation.params
    booster = _xgboost_rounds(model, params)
    learner = json.loads(booster.save_raw("json"))["learner"]
    sizes = learner["learner_model_param"]
    count = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    table = _as_codes(table, _xgboost_categories(model, table), closed=True)
    x = table.floats().cast(np.float32)
    if table.sparse:  # what a sparse matrix leaves out is missing to XGBoost, not zero
        x = x.replace(x.equals(0), np.nan)
    else:
        table.translation.sparse_may_differ = True
    if (marker := getattr(model, "missing", None)) is not None and marker == marker:
        x = x.replace(x.equals(marker), np.nan)
        for column in table.columns:
            if column.origin is not None:
                table.translation.missing.setdefault(column.origin, marker)
    margin = _xgboost_margin(booster, learner["gradient_booster"], table, x, count)
    if params.get("output_margin"):
        return Answer(margin)
    objective = learner["objective"]["name"]
    if objective in ("binary:logistic", "reg:logistic"):
        value = margin.sigmoid()
    elif objective.startswith("multi:"):
        value = margin.softmax()
    elif objective == "binary:hinge":
        value = (margin > 0).cast(np.float32)
    else:
        value = margin.apply("Exp") if objective in _XGBOOST_EXPONENTIAL else margin
    if not hasattr(model, "predict_proba"):
        return Answer(margin.argmax().cast(np.float32) if objective == "multi:softmax" else value)
    if count > 1 and not objective.startswith("multi:"):
        return Answer((value > 0.5).cast(np.int64), value)
    return _classified(model, table, value, count)


def _xgboost_categories(model: Any, table: Table) -> dict[int, Sequence[Any]]:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    found: dict[int, Sequence[Any]] = {}
    if table.names and "c" in (booster.feature_types or ()) and not is_before("xgboost", "3.1"):
        stored = booster.get_categories(export_to_arrow=True)
        pairs = [] if stored.empty() else stored.to_arrow()
        found = {
            i: _intact(model, known) for i, (_, known) in enumerate(pairs) if known is not None
        }
    if any(c.matrix.dtype == STRING and i not in found for i, c in enumerate(table.columns)):
        advice = "XGBoost stores them from version 3.1 on: train it again, or encode the column."
        raise refuse(model, "a string column whose categories it has not stored", advice)
    return found


def _intact(model: Any, stored: Any) -> list[Any]:
    """XGBoost cuts the bytes of category names at offsets that it counted in characters."""
    if "string" in str(stored.type) and not stored.buffers()[2].to_pybytes().isascii():
        advice = "XGBoost stores such names garbled. Rename them in ASCII, or encode the column."
        raise refuse(model, "category names outside ASCII", advice)
    return list(stored.to_pylist())


def _xgboost_margin(booster: Any, dump: Any, table: Table, x: Tensor, count: int) -> Tensor:
    import xgboost

    # The margin of a row that is all missing shows the base score, whatever the objective's link.
    nothing = xgboost.DMatrix(np.full((1, len(table)), np.nan))
    base = booster.predict(nothing, output_margin=True, validate_features=False).ravel()
    if dump["name"] == "gblinear":
        matrix = np.reshape(dump["model"]["weights"], (-1, count))[:-1]
        return x.replace(x.is_nan(), 0) @ matrix + base
    forest = dump.get("gbtree", dump)["model"]
    weights = dump.get("weight_drop") or forest.get("weight_drop") or [1] * len(forest["trees"])
    parts = zip(forest["trees"], forest["tree_info"], weights, strict=True)
    trees = [_xgboost_tree(*part) for part in parts]
    base = base.astype(np.float64)
    for tree in trees:
        node = 0
        while tree.left[node] != LEAF:
            node = tree.left[node] if tree.missing_goes_left[node] else tree.right[node]
        base[tree.first_target :][: tree.values.shape[1]] -= tree.values[node]
    _note_codes(table, trees)
    return sum_trees(x, trees, count, strict=True) + base


def _xgboost_tree(dump: Any, target: int, weight: float) -> Tree:
    left, right = np.array(dump["left_children"]), np.array(dump["right_children"])
    conditions = np.array(dump["split_conditions"], np.float32).astype(np.float64)
    values = conditions[:, None]
    if (size := int(dump["tree_param"]["size_leaf_vector"])) > 1:
        values = np.reshape(dump.get("leaf_weights", dump["base_weights"]), (-1, size))
        values = values[np.where(left == LEAF, right, 0)] if "leaf_weights" in dump else values
    missing_goes_left = np.array(dump["default_left"]) == 1
    categories = {}
    segments = (dump[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
    for node, start, size in zip(*segments, strict=True):
        if left[node] != LEAF:  # XGBoost sends the listed categories right
            categories[node] = frozenset(dump["categories"][start : start + size])
            left[node], right[node] = right[node], left[node]
            missing_goes_left[node] ^= True
    features = np.array(dump["split_indices"])
    return Tree(
        features, conditions, left, right, missing_goes_left, values * weight, target, categories
    )


def _lightgbm(model: Any, table: Table) -> Answer:
    booster = getattr(model, "booster_", model)
    dump = booster.dump_model()
    table = _as_codes(table, _lightgbm_categories(booster, dump, table), closed=False)
    count, width = dump["num_tree_per_iteration"], len(table)
    nodes = [_breadth_first(tree["tree_structure"]) for tree in dump["tree_info"]]
    trees = [_lightgbm_tree(own, number % count, width) for number, own in enumerate(nodes)]
    _note_codes(table, trees)
    x = table.floats().cast(np.float32) if _lightgbm_narrows(table) else table.floats()
    if any(tree.features.max() >= width for tree in trees):
        x = concat([x, x.replace(~(abs(x) > _LIGHTGBM_ZERO), np.nan)])
    is_linear = any(node.get("leaf_coeff") for own in nodes for node in own)
    raw = _linear_leaves(x, trees, nodes, count) if is_linear else sum_trees(x, trees, count)
    raw = raw / (len(trees) // count) if dump["average_output"] else raw
    value = _lightgbm_link(raw, *dump.get("objective", "custom").split())
    if not hasattr(model, "predict_proba"):
        return Answer(value)
    if dump.get("objective", "custom") == "custom":
        raise refuse(model, "a custom objective", "Log its `booster_`, which returns raw scores.")
    answer = _classified(model, table, value, count)
    return replace(answer, scores=raw) if hasattr(model, "decision_function") else answer


def _lightgbm_narrows(table: Table) -> bool:
    """It casts an array of whole numbers to float32; before version 4, a frame of them too."""
    kinds = {column.matrix.dtype.kind for column in table.columns}
    if table.names is None:
        return "f" not in kinds
    return is_before("lightgbm", "4") and ("b" in kinds or "f" not in kinds)


def _lightgbm_link(raw: Tensor, objective: str, *settings: str) -> Tensor:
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


def _lightgbm_categories(booster: Any, dump: Any, table: Table) -> dict[int, Sequence[Any]]:
    """LightGBM stores the categories of each `category` column, but not which columns they were."""
    stored = booster.pandas_categorical or []
    if not stored or table.names is None:
        return {}
    strings = {i for i, column in enumerate(table.columns) if column.matrix.dtype == STRING}
    declared = booster.params.get("categorical_feature") or booster.params.get("categorical_column")
    described = [dump["feature_infos"].get(name, {}) for name in dump["feature_names"]]
    split = {i for i, info in enumerate(described) if info.get("values")}
    numbered = {i for i in declared or () if isinstance(i, int)}
    for features in (strings, strings | split, strings | numbered):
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
    return each @ np.eye(count)[[tree.first_target for tree in trees]]


def _lightgbm_tree(nodes: Sequence[Any], target: int, width: int) -> Tree:
    """A split at which zero counts as missing reads column `width + feature`, where it is NaN."""
    rows, categories, child = [], {}, 1
    for number, node in enumerate(nodes):
        if "leaf_value" in node:
            rows.append((0, 0.0, LEAF, False, node["leaf_value"]))
            continue
        feature, threshold, missing = node["split_feature"], node["threshold"], node["missing_type"]
        if node["decision_type"] == "==":
            categories[number] = frozenset(map(int, str(threshold).split("||")))
            rows.append((feature, 0.0, child, False, 0.0))
        else:  # a feature that was never missing in training takes NaN for zero
            goes_left = threshold >= 0 if missing == "None" else node["default_left"]
            rows.append((feature + width * (missing == "Zero"), threshold, child, goes_left, 0.0))
        child += 2
    features, thresholds, left, missing_left, values = map(np.array, zip(*rows, strict=True))
    return Tree(
        features, thresholds, left, left + 1, missing_left, values[:, None], target, categories
    )


PREDICTORS: dict[str, Rule] = {
    "Booster": lambda model, table: (_xgboost if hasattr(model, "save_raw") else _lightgbm)(
        model, table
    ),
    "LGBMModel": _lightgbm,
    "XGBModel": _xgboost,
}
