"""CatBoost's models, read from their JSON dump.

Each feature first becomes its bin: the number of the model's borders that it has passed. Every
split then asks whether a bin is above a whole number.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from mlflow_export.errors import UsageError
from mlflow_export.graphs.onnx.builder import Tensor, concat
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules import catboost_categories as categories
from mlflow_export.sources.tabular.rules import catboost_counters as counting
from mlflow_export.sources.tabular.rules.forest import LEAF, Tree, count_edges, sum_trees
from mlflow_export.sources.tabular.rules.table import (
    Answer,
    Table,
    both_sigmoids,
    columns_of,
    refuse,
)

Json = Mapping[str, Any]
Locate = Callable[[Json], tuple[int, int]]
"""From a split to the column of the bins that it reads, and the last bin that goes left."""


def answer(model: Any, table: Table) -> Answer:
    dump = _dump(model)
    bins, locate = _bins(model, dump, table)
    scale, bias = model.get_scale_and_bias()
    if "oblivious_trees" in dump:
        total, count = _symmetric(table, bins, dump["oblivious_trees"], locate)
    else:
        trees = [_tree(root, locate) for root in dump["trees"]]
        total = sum_trees(bins, trees, count := trees[0].values.shape[1]).cast(np.float64)
    raw = total * scale + (bias if np.size(bias) else 0)
    if table.translation.params.get("prediction_type") == "RawFormulaVal":
        return Answer(_every_class(model, dump["model_info"], raw, count, -np.inf))
    if hasattr(model, "predict_proba"):
        return _classified(model, dump["model_info"], table, raw, count)
    kind = private.default_prediction_type(model)
    if kind == "Exponent":
        return Answer(raw.apply("Exp"))
    if kind == "RMSEWithUncertainty":
        return Answer(concat([raw.take([0]), (raw.take([1]) * 2).apply("Exp")]))
    return Answer(_every_class(model, dump["model_info"], raw, count, -np.inf))


def _dump(model: Any) -> Json:
    for kind in ("text", "embedding"):
        indices: list[int] = getattr(model, f"get_{kind}_feature_indices", list)()
        if indices:
            names = [model.feature_names_[index] for index in indices]
            raise refuse(model, f"the {kind} features {names}", "Train the model without them.")
    if not model.tree_count_:
        raise refuse(model, "no trees", "Fit the model before you log it.")
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json")
        dump: Json = json.loads(path.read_text(encoding="utf-8", errors="replace"))
    return dump


def _classified(model: Any, info: Json, table: Table, raw: Tensor, count: int) -> Answer:
    alone = json.loads(info.get("loss_function", "{}"))  # all that a sum of models has
    loss = (alone or info.get("params", {}).get("loss_function", {})).get("type")
    threshold = logit(float(info.get("binclass_probability_threshold", 0.5)))
    positive = (raw > threshold).cast(np.int64)
    if loss in ("MultiLogloss", "MultiCrossEntropy"):
        return Answer(positive, raw.sigmoid(), log_probabilities=_log_sigmoid(raw))
    classes = model.classes_ if len(model.classes_) else np.arange(max(count, 2))
    if count == 1:
        label, logarithms = table.labels(classes, positive.reshape(-1)), _log_sigmoid(raw * [-1, 1])
        return Answer(label, both_sigmoids(raw), log_probabilities=logarithms)
    if loss == "MultiClassOneVsAll":
        shares, logarithms = raw.sigmoid(), _log_sigmoid(raw)
    else:
        shares, logarithms = raw.softmax(), raw.log_softmax()
    return Answer(
        table.labels(classes[_trained_classes(info, count)], raw.argmax()),
        _every_class(model, info, shares, count, 0),
        log_probabilities=_every_class(model, info, logarithms, count, -np.inf),
    )


def _log_sigmoid(x: Tensor) -> Tensor:
    return x.apply("Min", 0) - ((-abs(x)).apply("Exp") + 1).apply("Log")


def _trained_classes(info: Json, count: int) -> np.ndarray:
    """`class_names` and `classes_count` may declare classes that no training row had."""
    settings = info.get("class_params") or info.get("multiclass_params") or {}
    return np.array(settings.get("class_to_label") or range(count), np.int64)


def _every_class(model: Any, info: Json, values: Tensor, count: int, absent: float) -> Tensor:
    if count == 1 or len(model.classes_) <= count:
        return values
    places = np.full(len(model.classes_), -1)
    places[_trained_classes(info, count)] = np.arange(count)
    return values.take(places.clip(0)).replace(values.builder.constant(places < 0), absent)


def _positions(model: Any, features: Sequence[Json], table: Table) -> list[int]:
    """CatBoost finds a frame's columns by name if it has them all, and else by position."""
    names, own = [feature.get("feature_id") for feature in features], table.names or ()
    if len(set(own)) == len(own) and all(name in own for name in names):
        return [own.index(name) for name in names]
    positions = [feature["flat_feature_index"] for feature in features]
    if max(positions, default=0) >= len(table):
        raise UsageError(
            f"{type(model).__name__} reads the features {model.feature_names_}, and its input has "
            f"{len(table)} columns.\nLog the model with a signature or an example that has them."
        )
    return positions


def _bins(model: Any, dump: Json, table: Table) -> tuple[Tensor, Locate]:
    """A float32 matrix of the numbers' bins, the one-hot values' 0 or 1, and the counters' bins."""
    info, counters = dump["features_info"], counting.read_counters(dump)
    combined = {feature for own in counters for feature in own.combination.categories}
    floats = [own for own in info.get("float_features") or () if own["borders"]]
    every_category = info.get("categorical_features") or ()
    words = [f for f in every_category if f.get("values") or f["feature_index"] in combined]
    positions = _positions(model, [*floats, *words], table)
    parts: list[Tensor] = []
    tests: dict[Any, tuple[int, int]] = {}
    if floats:
        parts.append(_number_bins(table.select(positions[: len(floats)]), floats))
    for column, feature in enumerate(floats):
        for last, border in enumerate(feature["borders"]):
            tests["above", feature["feature_index"], border] = column, last
    width = len(floats)
    others = [f for f in every_category if f not in words and f["flat_feature_index"] < len(table)]
    categories.require_present(
        table.select([feature["flat_feature_index"] for feature in others]), _names(others)
    )
    if words:
        own = table.select(positions[width:])
        halves = categories.hash_halves(model, own, _names(words))
        values = [(n, value) for n, f in enumerate(words) for value in f.get("values") or ()]
        for place, (number, value) in enumerate(values):
            tests["equal", words[number]["feature_index"], value] = width + place, 0
        if values:
            parts.append(_with_width(table, _one_hot(halves, values), len(values)))
            width += len(values)
        for read, feature in zip(own.columns, words, strict=True):
            seen = counting.hashes_seen(counters, feature["feature_index"])
            categories.note_guesses(table, read, seen.union(feature.get("values") or ()))
    if counters:
        digits, places = _digits(counters, words, counting.bytes_of(halves), parts, tests)
        counted = counting.counter_bins(table.translation, counters, digits, places)
        parts.append(_with_width(table, counted, len(counters)))
    # A split on a counter has only its number among the borders of all kinds.
    first = sum(len(f["borders"]) for f in floats) + width - len(floats)
    borders = [
        (width + number, last)
        for number, ctr in enumerate(info.get("ctrs") or ())
        for last in range(len(ctr["borders"]))
    ]

    def locate(split: Json) -> tuple[int, int]:
        if split["split_type"] == "OnlineCtr":
            return borders[split["split_index"] - first]
        return tests[counting.test_of(split)]

    if not parts:
        raise refuse(model, "no split in any tree", "Its answer is a constant.")
    return _with_width(table, concat(parts), width + len(counters)), locate


def _names(features: Sequence[Json]) -> list[str]:
    return [own.get("feature_id") or str(own["flat_feature_index"]) for own in features]


def _with_width(table: Table, matrix: Tensor, width: int) -> Tensor:
    table.translation.note_width(width)
    return columns_of(matrix, width)[0].matrix


def _number_bins(table: Table, features: Sequence[Json]) -> Tensor:
    x = table.floats().cast(np.float32)
    is_highest = [own["has_nans"] and own["nan_value_treatment"] == "AsTrue" for own in features]
    if any(is_highest):
        x = x.replace(x.is_nan(), np.where(is_highest, np.inf, -np.inf))
    edges = [np.array(own["borders"], np.float32) for own in features]
    return _with_width(table, count_edges(x, edges, inclusive=False), len(features))


def _one_hot(halves: tuple[Tensor, Tensor], values: Sequence[tuple[int, int]]) -> Tensor:
    columns, hashes = np.array(values).T
    low, high = (half.take(columns) for half in halves)
    return (low.equals(hashes & 0xFFFF) & high.equals(hashes >> 16 & 0xFFFF)).cast(np.float32)


def _digits(
    counters: Sequence[counting.Counter],
    words: Sequence[Json],
    digits: Tensor,
    bins: Sequence[Tensor],
    tests: Mapping[Any, tuple[int, int]],
) -> tuple[Tensor, dict[Any, Sequence[int]]]:
    """To the bytes of the categories' hashes, add the outcomes of the splits in combinations."""
    count = len(words)
    places: dict[Any, Sequence[int]] = {
        own["feature_index"]: range(number, 4 * count, count) for number, own in enumerate(words)
    }
    if used := list(dict.fromkeys(test for own in counters for test in own.combination.tests)):
        columns, lasts = np.array([tests[test] for test in used]).T
        digits = concat([digits, (concat(bins).take(columns) > lasts).cast(np.float32)])
        places |= {test: [4 * count + number] for number, test in enumerate(used)}
    return digits.cast(np.int32), places


def _symmetric(
    table: Table, bins: Tensor, trees: Sequence[Json], locate: Locate
) -> tuple[Tensor, int]:
    """All nodes of a level ask the same, so a tree's answers are the bits of its leaf's number."""
    splits = [[locate(split) for split in tree["splits"] or ()] for tree in trees]
    distinct = {split: n for n, split in enumerate(dict.fromkeys(s for t in splits for s in t))}
    depth = max(map(len, splits))
    asked, bits = np.zeros((2, depth, len(trees)), np.int64)
    for number, own in enumerate(splits):
        asked[: len(own), number] = [distinct[split] for split in own]
        bits[: len(own), number] = 1 << np.arange(len(own))
    columns, lasts = np.array(list(distinct)).T
    passed = (bins.take(columns) > lasts).cast(np.float32)
    pairs = zip(trees, splits, strict=True)
    leaves = [np.reshape(tree["leaf_values"], (1 << len(own), -1)) for tree, own in pairs]
    starts, count = np.cumsum([0, *map(len, leaves)])[:-1], leaves[0].shape[1]
    table.translation.note_width(len(trees) * max(depth, count))
    reached = (passed.take(asked) * bits).reduce("Sum").cast(np.int32) + starts
    return reached.look_up(np.concatenate(leaves), np.float64).reduce("Sum"), count


def _tree(root: Json, locate: Locate) -> Tree:
    nodes, rows = [root], []
    for node in nodes:
        if "split" in node:
            rows.append((*locate(node["split"]), len(nodes)))
            nodes += [node["left"], node["right"]]
        else:
            rows.append((0, 0, LEAF))
    features, lasts, left = np.array(rows).T
    inner = np.zeros(np.size(nodes[-1]["value"]))
    values = np.array([inner + node.get("value", 0) for node in nodes])
    return Tree(features, lasts + 0.5, left, left + 1, np.ones(len(nodes), bool), values)
