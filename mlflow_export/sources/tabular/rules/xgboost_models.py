"""XGBoost's models, read from their JSON form."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import STRING, Tensor
from mlflow_export.sources.tabular.rules.boosted import as_codes, classified, note_codes
from mlflow_export.sources.tabular.rules.forest import LEAF, Tree, sum_trees
from mlflow_export.sources.tabular.rules.table import (
    Answer,
    Table,
    is_before,
    refuse,
)

_EXPONENTIAL = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
# `training` turns DART's dropout on, and the check refuses answers that do not repeat.
_PARAMS = (
    "approx_contribs",
    "iteration_range",
    "output_margin",
    "strict_shape",
    "training",
)


def _rounds(model: Any, params: Mapping[str, Any]) -> Any:
    """The booster, with only the rounds that `predict` uses under `params`."""
    for name, value in params.items():
        if name not in _PARAMS and np.any(value):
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


def answer(model: Any, table: Table) -> Answer:
    params = table.translation.params
    booster = _rounds(model, params)
    learner = json.loads(booster.save_raw("json"))["learner"]
    sizes = learner["learner_model_param"]
    count = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    table = as_codes(table, _categories(model, table), closed=True)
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
    margin = _margin(booster, learner["gradient_booster"], table, x, count)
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
        value = margin.apply("Exp") if objective in _EXPONENTIAL else margin
    if not hasattr(model, "predict_proba"):
        return Answer(margin.argmax().cast(np.float32) if objective == "multi:softmax" else value)
    if count > 1 and not objective.startswith("multi:"):
        return Answer((value > 0.5).cast(np.int64), value)
    return classified(model, table, value, count)


def _categories(model: Any, table: Table) -> dict[int, Sequence[Any]]:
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


def _margin(booster: Any, dump: Any, table: Table, x: Tensor, count: int) -> Tensor:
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
    trees = [_tree(*part) for part in parts]
    base = base.astype(np.float64)
    for tree in trees:
        node = 0
        while tree.left[node] != LEAF:
            node = tree.left[node] if tree.missing_goes_left[node] else tree.right[node]
        base[tree.first_target :][: tree.values.shape[1]] -= tree.values[node]
    note_codes(table, trees)
    return sum_trees(x, trees, count, strict=True) + base


def _tree(dump: Any, target: int, weight: float) -> Tree:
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
