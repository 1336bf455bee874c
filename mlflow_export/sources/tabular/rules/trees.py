"""scikit-learn's decision trees and the ensembles made of them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules.forest import LEAF, Tree, sum_trees
from mlflow_export.sources.tabular.rules.table import (
    Answer,
    Rule,
    Table,
    both_sigmoids,
    inliers,
    is_before,
    most_probable,
    refuse,
    stacked,
)


def read_tree(model: Any, values: np.ndarray | None = None, first_target: int = 0) -> Tree:
    """`values` default to each output's prediction, or to its classes' shares side by side."""
    tree = model.tree_
    if values is None and hasattr(model, "classes_"):
        shares = tree.value / np.maximum(tree.value.sum(axis=2, keepdims=True), 1e-300)
        values = np.hstack([shares[:, i, :n] for i, n in enumerate(tree.n_classes)])
    missing = getattr(tree, "missing_go_to_left", np.zeros(tree.node_count))
    return Tree(
        tree.feature,
        tree.threshold,
        tree.children_left,
        tree.children_right,
        missing == 1,
        tree.value[:, :, 0] if values is None else values,
        first_target,
    )


def _narrow(table: Table) -> Tensor:
    return table.floats().cast(np.float32)


def _forest(model: Any, table: Table) -> Answer:
    trees = [read_tree(tree) for tree in getattr(model, "estimators_", [model])]
    # Dividing after the sum keeps a tied vote tied, so that the first class wins it.
    mean = sum_trees(_narrow(table), trees, trees[0].values.shape[1]) / len(trees)
    if not hasattr(model, "classes_"):
        return Answer(mean)
    if model.n_outputs_ == 1:
        return most_probable(table, model.classes_, mean)
    parts = np.split(np.arange(sum(model.n_classes_)), np.cumsum(model.n_classes_)[:-1])
    each = [mean.take(part) for part in parts]
    labels = [table.labels(c, p.argmax()) for c, p in zip(model.classes_, each, strict=True)]
    return Answer(stacked(labels), per_output=tuple(each))


def _linked(model: Any, table: Table, raw: Tensor, zero_is_positive: bool) -> Answer:
    link = type(
        getattr(private.boosting_loss(model), "link", None)
    ).__name__  # from scikit-learn 1.4 on
    if not hasattr(model, "classes_"):
        return Answer(raw.apply("Exp") if link == "LogLink" else raw)
    if len(model.classes_) > 2:
        return Answer(table.labels(model.classes_, raw.argmax()), raw.softmax(), raw)
    positive = (raw >= 0 if zero_is_positive else raw > 0).cast(np.int64).reshape(-1)
    shares = both_sigmoids(raw * 2 if model.loss == "exponential" else raw)
    return Answer(table.labels(model.classes_, positive), shares, raw)


def _gradient_boosting(model: Any, table: Table) -> Answer:
    if model.init_ != "zero" and not type(model.init_).__name__.startswith("Dummy"):
        raise refuse(model, f"init={type(model.init_).__name__}")
    trees = [
        read_tree(tree, tree.tree_.value[:, :, 0] * model.learning_rate, target)
        for stage in model.estimators_
        for target, tree in enumerate(stage)
    ]
    base = private.initial_score_function(model)(np.zeros((1, len(table)), np.float32))[0]
    return _linked(model, table, sum_trees(_narrow(table), trees, len(base)) + base, True)


def _histogram_boosting(model: Any, table: Table) -> Answer:
    encoded = table.transform(private.category_encoder(model))
    trees = [
        _read_predictor(predictor, target)
        for stage in private.histogram_trees(model)
        for target, predictor in enumerate(stage)
    ]
    base = private.histogram_baseline(model).ravel()
    return _linked(model, table, sum_trees(encoded.floats(), trees, len(base)) + base, False)


def _read_predictor(predictor: Any, target: int) -> Tree:
    nodes = predictor.nodes
    bits = np.unpackbits(predictor.raw_left_cat_bitsets.view(np.uint8), axis=1, bitorder="little")
    return Tree(
        nodes["feature_idx"].astype(np.int64),
        nodes["num_threshold"],
        np.where(nodes["is_leaf"], LEAF, nodes["left"].astype(np.int64)),
        nodes["right"].astype(np.int64),
        nodes["missing_go_to_left"] == 1,
        nodes["value"][:, None],
        target,
        {
            int(node): frozenset(np.flatnonzero(bits[nodes["bitset_idx"][node]]).tolist())
            for node in np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"] & 1)
        },
    )


def _isolation_forest(model: Any, table: Table) -> Answer:
    trees = []
    for member, features in zip(model.estimators_, model.estimators_features_, strict=True):
        remaining = private.average_path_length(member.tree_.n_node_samples)
        tree = read_tree(member, (_depths(member.tree_) + remaining)[:, None])
        subset = len(features) != len(table)
        trees.append(on_features(tree, features) if subset else tree)
    expected = len(trees) * private.average_path_length([model.max_samples_])[0]
    depth = sum_trees(_narrow(table), trees, 1).reshape(-1)
    return inliers(-model.offset_ - (depth * (-np.log(2) / expected)).apply("Exp"))


def _depths(tree: Any) -> np.ndarray:
    depths, level = np.zeros(tree.node_count), np.zeros(1, np.int64)
    while len(inner := level[tree.children_left[level] != LEAF]):
        level = np.concatenate([tree.children_left[inner], tree.children_right[inner]])
        depths[level] = depths[inner[0]] + 1
    return depths


def on_features(tree: Tree, features: np.ndarray) -> Tree:
    """A tree that was trained on some columns, as one that reads them from the whole table."""
    return replace(tree, features=features[np.maximum(tree.features, 0)])


def _are_trees(model: Any) -> bool:
    return all(hasattr(member, "tree_") for member in model.estimators_)


def _bagging(model: Any, table: Table) -> Answer:
    members = list(zip(model.estimators_, model.estimators_features_, strict=True))
    classes = getattr(model, "classes_", None)

    def spread(member: Any) -> np.ndarray:
        """From the classes that a member saw to all of them."""
        return np.ones((1, 1)) if classes is None else np.eye(len(classes))[member.classes_]

    if _are_trees(model):
        trees = [on_features(read_tree(m, read_tree(m).values @ spread(m)), f) for m, f in members]
        parts = [sum_trees(_narrow(table), trees, trees[0].values.shape[1])]
    else:
        parts = []
        for member, features in members:
            answer = table.select(features).answer(member)
            if classes is None:
                parts.append(answer.prediction)
            elif answer.probabilities is None:
                parts.append(answer.prediction.one_hot(np.arange(len(classes)), np.float32))
            else:
                parts.append(answer.probabilities @ spread(member))
    mean = sum(parts[1:], parts[0]) / len(members)
    return Answer(mean) if classes is None else most_probable(table, classes, mean)


def _ada_boost_classifier(model: Any, table: Table) -> Answer:
    count, weights = model.n_classes_, model.estimator_weights_ / model.estimator_weights_.sum()
    vote = np.where(np.eye(count), 1, 0 if is_before("sklearn", "1.3.1") else -1 / (count - 1))
    members = list(zip(model.estimators_, weights, strict=False))
    if getattr(model, "algorithm", None) == "SAMME.R":  # the default until scikit-learn 1.6
        if not _are_trees(model):
            raise refuse(model, "algorithm='SAMME.R' on members that are not trees")
        centring = (
            (np.eye(count) * count - 1) * (count - 1) / count / model.estimator_weights_.sum()
        )
        shares = [np.maximum(read_tree(m).values, np.finfo(float).eps) for m in model.estimators_]
        pairs = zip(model.estimators_, shares, strict=True)
        trees = [read_tree(member, np.log(own) @ centring) for member, own in pairs]
        parts = [sum_trees(_narrow(table), trees, count)]
    elif _are_trees(model):
        trees = [read_tree(m, vote[m.tree_.value[:, 0].argmax(axis=1)] * w) for m, w in members]
        parts = [sum_trees(_narrow(table), trees, count)]
    else:
        answers = [(table.answer(member), weight) for member, weight in members]
        if any(answer.probabilities is None for answer, _ in answers):
            raise refuse(model, "members that have no predict_proba")
        parts = [a.probabilities.argmax().look_up(vote * w) for a, w in answers if a.probabilities]
    total = sum(parts[1:], parts[0])
    scores = total @ np.array([[-1], [1]]) if count == 2 else total
    return Answer(
        table.labels(model.classes_, total.argmax()), (total / (count - 1)).softmax(), scores
    )


def _ada_boost_regressor(model: Any, table: Table) -> Answer:
    """The weighted median of the members' predictions."""
    count = len(model.estimators_)
    if _are_trees(model):
        trees = [read_tree(tree, first_target=i) for i, tree in enumerate(model.estimators_)]
        each = sum_trees(_narrow(table), trees, count)
    else:
        each = stacked([table.answer(member).prediction for member in model.estimators_])
    ordered, members = each.smallest(count)
    weights = model.estimator_weights_[:count]
    cumulative = members.look_up(weights) @ np.triu(np.ones((count, count)))
    median = (cumulative < weights.sum() / 2).cast(np.int64).reduce("Sum", keep=True)
    return Answer(ordered.take_along(median))


PREDICTORS: dict[str, Rule] = {
    "AdaBoostClassifier": _ada_boost_classifier,
    "AdaBoostRegressor": _ada_boost_regressor,
    "BaseBagging": _bagging,
    "BaseDecisionTree": _forest,
    "BaseForest": _forest,
    "BaseGradientBoosting": _gradient_boosting,
    "BaseHistGradientBoosting": _histogram_boosting,
    "IsolationForest": _isolation_forest,
}
