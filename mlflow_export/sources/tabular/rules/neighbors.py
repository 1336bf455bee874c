"""k nearest neighbours."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.graphs.onnx.lowering.svm import power, squared_distances
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules.linear_and_kernel import dense
from mlflow_export.sources.tabular.rules.preprocessing import normalized
from mlflow_export.sources.tabular.rules.table import (
    Answer,
    Rule,
    Table,
    inliers,
    most_probable,
    refuse,
    stacked,
)

_POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "l1": 1, "cityblock": 1, "chebyshev": np.inf}
_SPARE_CANDIDATES = 8
_STEPS = 32
_TRIED_FOR_TIES = 1000


def _nearest(model: Any, table: Table, count: int) -> tuple[Tensor, Tensor]:
    """The distances to each row's neighbours, and their places in the training data."""
    x, points = table.floats(), dense(private.training_rows(model))
    table.translation.note_typical(table, points.mean(axis=0), points.std(axis=0))
    table.translation.note_width(len(points) * math.ceil(len(table) / _STEPS))
    metric, settings = model.effective_metric_, model.effective_metric_params_
    if metric == "cosine":
        lengths = np.linalg.norm(points, axis=1)
        similarity = normalized(table, "l2") @ (points.T / np.where(lengths > 0, lengths, 1))
        distances, places = (1 - similarity).clip(0, 2).smallest(count)
        return distances, places
    exponent = settings.get("p") if metric == "minkowski" else _POWERS.get(metric)
    if exponent is None or settings.get("w") is not None:
        raise refuse(
            model, f"the metric {metric!r}", "Use an unweighted Minkowski metric or cosine."
        )
    if exponent != 2:
        distances, places = _minkowski(x, points, exponent).smallest(count)
        return distances, places
    # A matrix product finds candidates cheaply; their exact distances then decide. Of two points
    # at the same distance the earlier wins, as in scikit-learn's brute-force search.
    spare = min(count + _SPARE_CANDIDATES, len(points))
    _, candidates = squared_distances(x, points).smallest(spare)
    candidates = candidates.take_along(candidates.cast(np.float32).smallest(spare)[1])
    gaps = x.unsqueeze(1) - candidates.look_up(points, x.dtype)
    squares, chosen = (gaps * gaps).reduce("Sum", 2).smallest(count)
    return squares.apply("Sqrt"), candidates.take_along(chosen)


def _minkowski(x: Tensor, points: np.ndarray, exponent: float) -> Tensor:
    """A few features at a time: all at once would take rows by points by features."""
    parts: list[Tensor] = []
    is_max = exponent == np.inf
    for features in np.array_split(np.arange(points.shape[1]), min(points.shape[1], _STEPS)):
        gaps = abs(x.take(features).unsqueeze(2) - points.T[features])
        part = gaps.reduce("Max") if is_max else power(gaps, exponent).reduce("Sum")
        parts.append(parts[-1].apply("Max" if is_max else "Add", part) if parts else part)
    return parts[-1] if is_max else power(parts[-1], 1 / exponent)


def closeness(distances: Tensor) -> Tensor:
    """Weights by distance. Where some neighbours are at the very point, only those count."""
    exact = distances.equals(0)
    hits = exact.cast(distances.dtype)
    return (1 / distances.replace(exact, 1)).replace(hits.reduce("Max", keep=True) > 0, hits)


def _warn_of_ties(model: Any, table: Table) -> None:
    """Which of two equally far points scikit-learn keeps depends on the state of its heap."""
    count, points = model.n_neighbors, private.training_rows(model)[:_TRIED_FOR_TIES]
    if count is None or model.n_samples_fit_ < count + 2:
        return
    with warnings.catch_warnings(action="ignore"):  # that the columns have no names
        distances, places = model.kneighbors(points, count + 2)  # the first is the point itself
    targets = private.training_targets(model).reshape(len(private.training_targets(model)), -1)[
        places[:, -2:]
    ]
    matters = (targets[:, 0] != targets[:, 1]).any(axis=1)
    if tied := int(np.sum(matters & (distances[:, -2] == distances[:, -1]))):
        table.translation.warnings.append(
            f"For {tied} of {len(places)} training rows, the last neighbour of "
            f"{type(model).__name__} is no nearer than the next point, which has another target. "
            "On such rows the export may choose the other of the two."
        )


def _neighbors(model: Any, table: Table) -> Answer:
    if model.weights not in (None, "uniform", "distance"):
        raise refuse(model, "a function for `weights`")
    _warn_of_ties(model, table)
    distances, places = _nearest(model, table, model.n_neighbors or model.n_samples_fit_)
    weights = closeness(distances) if model.weights == "distance" else None
    if model.n_neighbors is None:
        if getattr(model, "outlier_label", None) is not None:
            raise refuse(model, "outlier_label")
        inside = (~(distances > model.radius)).cast(distances.dtype)
        weights = inside if weights is None else inside * weights

    def mean(values: Tensor) -> Tensor:
        if weights is None:
            return values.reduce("Sum") / model.n_neighbors
        return (values * weights.unsqueeze(2)).reduce("Sum") / weights.reduce("Sum", keep=True)

    targets = private.training_targets(model).reshape(len(private.training_targets(model)), -1)
    if not hasattr(model, "classes_"):
        return Answer(mean(places.look_up(targets, distances.dtype)))
    answers = []
    for index, classes in enumerate(model.classes_ if model.outputs_2d_ else [model.classes_]):
        votes = places.look_up(targets[:, index], np.int32)
        shares = mean(votes.one_hot(np.arange(len(classes)), distances.dtype))
        answers.append(most_probable(table, classes, shares))
    if not model.outputs_2d_:
        return answers[0]
    each = tuple(answer.probabilities for answer in answers if answer.probabilities)
    return Answer(stacked([answer.prediction for answer in answers]), per_output=each)


def _local_outlier_factor(model: Any, table: Table) -> Answer:
    distances, places = _nearest(model, table, model.n_neighbors_)
    radii = places.look_up(private.training_distances(model)[:, model.n_neighbors_ - 1])
    reach = distances.apply("Max", radii).reduce("Mean") + 1e-10
    scores = -model.offset_ - reach * places.look_up(private.reachability_densities(model)).reduce(
        "Mean"
    )
    return inliers(scores)


def _nearest_centroid(model: Any, table: Table) -> Answer:
    x, centres = table.floats(), dense(model.centroids_)
    table.translation.note_typical(table, centres.mean(axis=0), centres.std(axis=0))

    def distances(scale: Any) -> Tensor:
        return _minkowski(x / scale, centres / scale, _POWERS[model.metric])

    label = table.labels(model.classes_, (-distances(1)).argmax())
    if not hasattr(model, "class_prior_"):
        return Answer(label)
    spreads = model.within_class_std_dev_
    scores = 2 * np.log(model.class_prior_) - power(distances(np.where(spreads, spreads, 1)), 2)
    if not np.isclose(model.class_prior_, 1 / len(centres)).all():
        label = table.labels(model.classes_, scores.argmax())
    return Answer(label, scores.softmax())


PREDICTORS: dict[str, Rule] = {
    "KNeighborsClassifier": _neighbors,
    "KNeighborsRegressor": _neighbors,
    "LocalOutlierFactor": _local_outlier_factor,
    "NearestCentroid": _nearest_centroid,
    "RadiusNeighborsClassifier": _neighbors,
    "RadiusNeighborsRegressor": _neighbors,
}
