"""k nearest neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlflow_export.rewrites.builder import NEEDS_FLOAT64, Tensor
from mlflow_export.rewrites.lowering.svm import power, squared_distances
from mlflow_export.sources.classical.smooth import dense
from mlflow_export.sources.classical.table import (
    Answer,
    Rule,
    Table,
    most_probable,
    refuse,
    stacked,
)

_POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "l1": 1, "cityblock": 1, "chebyshev": np.inf}
_SPARE_CANDIDATES = 8
_UNRELATED = 1e30  # the distance between rows that have no feature in common
# In spreads from zero. At 2,000, rounding to float32 changes a neighbour in one row of 1,000.
_FAR_FROM_ZERO = 256


def _nearest(model: Any, table: Table) -> tuple[Tensor, Tensor]:
    """The distances to each row's neighbours, and their places in the training data."""
    x, points, count = table.floats(), dense(model._fit_X), model.n_neighbors
    table.translation.note_typical(table, points.mean(axis=0), points.std(axis=0))
    _note_need_for_float64(model, table, points)
    metric, settings = model.effective_metric_, model.effective_metric_params_
    if metric == "cosine":
        lengths = np.linalg.norm(points, axis=1)
        similarity = x.normalized("l2") @ (points.T / np.where(lengths > 0, lengths, 1))
        distances, places = (1 - similarity).clip(0, 2).smallest(count)
        return distances, places
    exponent = settings.get("p") if metric == "minkowski" else _POWERS.get(metric)
    if exponent is None or settings.get("w") is not None:
        raise refuse(
            model, f"the metric {metric!r}", "Use an unweighted Minkowski metric or cosine."
        )
    if exponent != 2:
        distances, places = _minkowski(x.unsqueeze(1) - points, exponent).smallest(count)
        return distances, places
    # A matrix product finds candidates cheaply; their exact distances then decide. Of two points
    # at the same distance the earlier wins, as in scikit-learn's brute-force search.
    spare = min(count + _SPARE_CANDIDATES, len(points))
    _, candidates = squared_distances(x, points).smallest(spare)
    candidates = candidates.take_along(candidates.cast(np.float32).smallest(spare)[1])
    gaps = x.unsqueeze(1) - candidates.look_up(points, x.dtype)
    squares, chosen = (gaps * gaps).reduce("Sum", 2).smallest(count)
    return squares.apply("Sqrt"), candidates.take_along(chosen)


def _note_need_for_float64(model: Any, table: Table, points: np.ndarray) -> None:
    translation = table.translation
    assert translation.source is not None
    is_scaled = all(column.origin is None for column in table.columns)
    for column in translation.source.columns:
        if column.matrix.dtype == np.float64 and column.origin in translation.typical:
            mean, spread = translation.typical[column.origin]
            if abs(mean) > _FAR_FROM_ZERO * (spread if is_scaled else points.std(axis=0).max()):
                name, place = column.origin
                translation.builder.graph.metadata_props[NEEDS_FLOAT64] = (
                    f"{type(model).__name__} would find other neighbours, because column {place} "
                    f"of input '{name}' varies by only {spread:.3g} around {mean:.4g}"
                )


def _minkowski(gaps: Tensor, exponent: float) -> Tensor:
    if exponent == np.inf:
        return abs(gaps).reduce("Max", 2)
    return power(power(abs(gaps), exponent).reduce("Sum", 2), 1 / exponent)


def _neighbors(model: Any, table: Table) -> Answer:
    if model.weights not in (None, "uniform", "distance"):
        raise refuse(model, "a function for `weights`")
    distances, places = _nearest(model, table)
    weights = None
    if model.weights == "distance":
        exact = distances.equals(0)
        hits = exact.cast(distances.dtype)
        weights = 1 / distances.replace(exact, 1)
        weights = weights.replace(hits.reduce("Max", keep=True) > 0, hits).normalized("l1")

    def mean(values: Tensor) -> Tensor:
        if weights is None:
            return values.reduce("Sum") / model.n_neighbors
        return (values * weights.unsqueeze(2)).reduce("Sum")

    targets = model._y.reshape(len(model._y), -1)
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
    distances, places = _nearest(model, table)
    radii = places.look_up(model._distances_fit_X_[:, model.n_neighbors_ - 1])
    reach = distances.apply("Max", radii).reduce("Mean") + 1e-10
    scores = -model.offset_ - reach * places.look_up(model._lrd).reduce("Mean")
    return Answer((scores < 0).cast(np.int64).look_up([1, -1]), scores=scores)


def _neighbor_imputer(model: Any, table: Table) -> Table:
    if model.weights != "uniform" or model.metric != "nan_euclidean":
        raise refuse(model, "weights or a metric other than the default")
    x, points, known = table.floats(), dense(model._fit_X), ~model._mask_fit_X
    missing = (
        x.is_nan()
        if model.missing_values != model.missing_values
        else x.equals(model.missing_values)
    )
    means = np.where(known, points, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    ours, theirs = (x - means).replace(missing, 0), np.where(known, points - means, 0).T
    present = (~missing).cast(x.dtype)
    shared = present @ known.T
    squares = (ours * ours) @ known.T + present @ theirs**2 - ours @ (2 * theirs)
    distances = (squares / shared.apply("Max", 1)).replace(shared.equals(0), _UNRELATED)
    columns = []
    for feature in np.flatnonzero(known.any(axis=0) | model.keep_empty_features):
        filling: Any = 0
        if len(donors := np.flatnonzero(known[:, feature])):
            found, places = distances.take(donors).smallest(min(model.n_neighbors, len(donors)))
            weights = (found < _UNRELATED).cast(x.dtype).normalized("l1")
            offsets = places.look_up(theirs[feature, donors], x.dtype) * weights
            filling = offsets.reduce("Sum", keep=True) + means[feature]
        columns.append(x.take([feature]).replace(missing.take([feature]), filling))
    flagged = model.indicator_.features_ if model.add_indicator else ()
    return table.of(
        stacked(columns + [missing.take([f]) for f in flagged]), len(columns) + len(flagged)
    )


TRANSFORMERS: dict[str, Rule] = {"KNNImputer": _neighbor_imputer}
PREDICTORS: dict[str, Rule] = {
    "KNeighborsClassifier": _neighbors,
    "KNeighborsRegressor": _neighbors,
    "LocalOutlierFactor": _local_outlier_factor,
}
