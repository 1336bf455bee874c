"""Linear models, support vector machines, naive Bayes, perceptrons and mixtures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.graphs.onnx.lowering import svm
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules import fallback
from mlflow_export.sources.tabular.rules.table import (
    Answer,
    Rule,
    Table,
    both_sigmoids,
    by_likelihood,
    inliers,
    most_probable,
    refuse,
    stacked,
    two_columns,
)


def dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, np.float64)


def _linear(model: Any, table: Table) -> Tensor:
    return table.floats() @ np.atleast_2d(dense(model.coef_)).T + model.intercept_


def _generalized_linear(model: Any, table: Table) -> Answer:
    raw = _linear(model, table)
    return Answer(
        raw.apply("Exp") if type(private.linear_link(model)).__name__ == "LogLink" else raw
    )


def by_scores(table: Table, classes: Any, scores: Tensor) -> Tensor:
    """The labels that a `decision_function` stands for."""
    best = (scores > 0).cast(np.int64).reshape(-1) if len(classes) == 2 else scores.argmax()
    return table.labels(classes, best)


def _linear_classifier(model: Any, table: Table) -> Answer:
    scores, count = _linear(model, table), len(model.classes_)
    if private.has_several_labels(model):
        return Answer((scores > 0).cast(np.int64), scores=scores)
    answer = Answer(by_scores(table, model.classes_, scores), scores=scores)
    if not hasattr(model, "predict_proba"):
        return answer
    loss, scheme = getattr(model, "loss", None), getattr(model, "multi_class", None)
    if loss == "modified_huber":
        shares = (scores.clip(-1, 1) + 1) / 2
        if count > 2:
            shares = shares.replace(shares.reduce("Sum", keep=True).equals(0), 1).normalized("l1")
    elif count == 2:
        doubled = scores * 2 if scheme == "multinomial" else scores
        return replace(answer, probabilities=both_sigmoids(doubled))
    elif loss or scheme == "ovr" or getattr(model, "solver", None) == "liblinear":
        shares = _normalized_sigmoids(scores)
    else:
        shares = scores.softmax()
    return replace(answer, probabilities=two_columns(shares) if count == 2 else shares)


def _normalized_sigmoids(scores: Tensor) -> Tensor:
    """By their logarithms, so that none underflows early. Where all do, the classes are equal."""
    logarithms = scores.apply("Min", 0) - ((-abs(scores)).apply("Exp") + 1).apply("Log")
    all_zero = scores.reduce("Max", keep=True) < -np.log(np.finfo(scores.dtype).max)
    return logarithms.replace(all_zero, 0).softmax()


def _kernel_sums(model: Any, table: Table, weights: np.ndarray) -> Tensor:
    if model.kernel not in ("linear", "poly", "rbf", "sigmoid"):
        raise refuse(model, "a custom or precomputed kernel")
    kernel = svm.Kernel(model.kernel, private.kernel_gamma(model), model.coef0, model.degree)
    vectors = _support(model, table)
    return kernel.weighted(table.floats(), vectors, weights) + private.dual_intercepts(model)


def _support(model: Any, table: Table) -> np.ndarray:
    vectors = dense(model.support_vectors_)
    table.translation.note_width(len(vectors))
    table.translation.note_typical(table, vectors.mean(axis=0), vectors.std(axis=0))
    return vectors


def _support_vector_regressor(model: Any, table: Table) -> Answer:
    scores = _kernel_sums(model, table, dense(private.dual_coefficients(model)).T)
    if type(model).__name__ != "OneClassSVM":
        return Answer(scores)
    return Answer(by_scores(table, [-1, 1], scores), scores=scores)


def one_against_rest(confidence: Tensor, first_wins: Tensor, classes: int) -> Tensor:
    """scikit-learn's scores from pairwise ones: the votes, with ties broken by confidence."""
    first, second = svm.pair_members(classes)
    total = confidence @ (first - second)
    return total / ((abs(total) + 1) * 3) + svm.votes(first_wins, classes)


def _support_vector_classifier(model: Any, table: Table) -> Answer:
    count = len(model.classes_)
    pairs = _kernel_sums(
        model,
        table,
        svm.pair_weights(dense(private.dual_coefficients(model)), private.support_counts(model)),
    )
    scores = -pairs if count == 2 else pairs
    if count > 2 and model.decision_function_shape == "ovr":
        scores = one_against_rest(pairs, pairs >= 0, count)
    ranking = scores if count > 2 and model.break_ties else svm.votes(pairs > 0, count)
    shares = None
    if hasattr(model, "predict_proba"):
        slopes, offsets = private.platt_coefficients(model)
        shares = svm.coupled_probabilities(pairs, slopes, offsets, count)
    return Answer(table.labels(model.classes_, ranking.argmax()), shares, scores)


def _perceptron(model: Any, table: Table) -> Answer:
    x = table.floats()
    layers = list(zip(model.coefs_, model.intercepts_, strict=True))
    for number, (weights, bias) in enumerate(layers, 1):
        name = model.out_activation_ if number == len(layers) else model.activation
        x = x @ weights + bias
        if name in ("relu", "tanh", "exp"):
            x = x.apply(name.capitalize())
        elif name != "identity":
            x = x.softmax() if name == "softmax" else x.sigmoid()
    if not hasattr(model, "classes_"):
        return Answer(x)
    if private.has_several_labels(model):
        return Answer((x > 0.5).cast(np.int64), x)
    return most_probable(table, model.classes_, two_columns(x) if model.n_outputs_ == 1 else x)


def _quadratic_forms(x: Tensor, means: np.ndarray, factors: Any) -> Tensor:
    """`|(x - mean) @ factor|²` for each class; a factor that is a vector is a diagonal."""
    columns = []
    for mean, factor in zip(means, factors, strict=True):
        whitened = (x - mean) @ factor if np.ndim(factor) == 2 else (x - mean) * factor
        columns.append((whitened * whitened).reduce("Sum"))
    return stacked(columns)


def _gaussian_bayes(model: Any, table: Table) -> Answer:
    table.translation.note_typical(table, model.theta_.mean(axis=0), model.var_.max(axis=0) ** 0.5)
    base = np.log(model.class_prior_) - 0.5 * np.log(2 * np.pi * model.var_).sum(axis=1)
    joint = _quadratic_forms(table.floats(), model.theta_, model.var_**-0.5) * -0.5 + base
    return by_likelihood(table, model.classes_, joint)


def _counting_bayes(model: Any, table: Table) -> Answer:
    x, weights, base = table.floats(), model.feature_log_prob_, model.class_log_prior_
    if hasattr(model, "binarize"):
        x = x if model.binarize is None else (x > model.binarize).cast(x.dtype)
        absent = np.log1p(-np.exp(weights))
        weights, base = weights - absent, base + absent.sum(axis=1)
    elif hasattr(model, "norm"):
        base = base * 0
    # What all classes share changes no probability, and would cost float32 its digits.
    joint = x @ (weights - weights.mean(axis=0)).T + base
    return by_likelihood(table, model.classes_, joint)


def _categorical_bayes(model: Any, table: Table) -> Answer:
    terms = []
    for column, weights in zip(table.columns, model.feature_log_prob_, strict=True):
        table.translation.note_choices(column, range(weights.shape[1]))
        terms.append(column.tensor().cast(np.int64).reshape(-1).look_up(weights.T))
    joint = sum(terms[1:], terms[0]) + model.class_log_prior_
    return by_likelihood(table, model.classes_, joint)


def _quadratic_discriminant(model: Any, table: Table) -> Answer:
    factors = [r * s**-0.5 for r, s in zip(model.rotations_, model.scalings_, strict=True)]
    base = np.log(model.priors_) - 0.5 * np.array([np.log(s).sum() for s in model.scalings_])
    joint = _quadratic_forms(table.floats(), model.means_, factors) * -0.5 + base
    scores = joint @ np.array([[-1], [1]]) if len(base) == 2 else joint
    return by_likelihood(table, model.classes_, joint, scores)


def _mixture(model: Any, table: Table) -> Answer:
    factors, means = model.precisions_cholesky_, model.means_
    factors = [factors] * len(means) if model.covariance_type == "tied" else factors
    base = np.diag(private.log_density_function(model)(means))  # each density at its own mean
    joint = _quadratic_forms(table.floats(), means, factors) * -0.5 + base
    return most_probable(table, np.arange(len(means)), joint.softmax())


def _centre_distances(model: Any, table: Table) -> Table:
    centres = model.cluster_centers_
    table.translation.note_typical(table, centres.mean(axis=0), centres.std(axis=0))
    return table.of(svm.squared_distances(table.floats(), centres).apply("Sqrt"), len(centres))


def _nearest_centre(model: Any, table: Table) -> Answer:
    """Without the row's own length, which would drown the differences between centres."""
    centres = model.cluster_centers_.astype(np.float64)
    table.translation.note_typical(table, centres.mean(axis=0), centres.std(axis=0))
    x = table.floats()
    middle = centres.mean(axis=0).astype(x.dtype)
    centres = centres - middle
    return Answer(((x - middle) @ (2 * centres.T) - (centres**2).sum(axis=1)).argmax())


def pairwise_kernel(model: Any, settings: Mapping[str, Any], width: int) -> svm.Kernel:
    """The kernel that `sklearn.metrics.pairwise_kernels` makes of the model's settings."""
    name = "poly" if model.kernel == "polynomial" else model.kernel
    if name not in ("linear", "poly", "rbf", "sigmoid"):
        raise refuse(model, f"kernel={model.kernel!r}")
    gamma = settings.get("gamma") or 1 / width
    return svm.Kernel(name, gamma, settings.get("coef0", 1), settings.get("degree", 3))


def _kernel_ridge(model: Any, table: Table) -> Answer:
    kernel = pairwise_kernel(model, vars(model), len(table))
    table.translation.note_width(len(model.dual_coef_))
    weights = model.dual_coef_.reshape(len(model.dual_coef_), -1)
    return Answer(kernel.weighted(table.floats(), dense(model.X_fit_), weights))


def _elliptic_envelope(model: Any, table: Table) -> Answer:
    table.translation.note_typical(table, model.location_, np.diag(model.covariance_) ** 0.5)
    x = table.floats() - model.location_
    return inliers(-model.offset_ - ((x @ model.get_precision()) * x).reduce("Sum"))


def _linear_one_class(model: Any, table: Table) -> Answer:
    return inliers(table.floats() @ model.coef_.reshape(-1, 1) - model.offset_)


TRANSFORMERS: dict[str, Rule] = {private.K_MEANS: _centre_distances}
PREDICTORS: dict[str, Rule] = {
    **dict.fromkeys(("BernoulliNB", "ComplementNB", "MultinomialNB"), _counting_bayes),
    **dict.fromkeys(
        ("AffinityPropagation", "KMeans", "MeanShift", "MiniBatchKMeans"), _nearest_centre
    ),
    **dict.fromkeys(
        ("BaseSGDRegressor", "LinearModel"), lambda model, table: Answer(_linear(model, table))
    ),
    private.GENERALIZED_LINEAR: _generalized_linear,
    private.PARTIAL_LEAST_SQUARES: lambda model, table: Answer(
        fallback.affine(model, table, "predict").floats()
    ),
    "BaseLibSVM": _support_vector_regressor,
    "BaseMixture": _mixture,
    "BaseMultilayerPerceptron": _perceptron,
    "BaseSVC": _support_vector_classifier,
    "CategoricalNB": _categorical_bayes,
    "EllipticEnvelope": _elliptic_envelope,
    "GaussianNB": _gaussian_bayes,
    "KernelRidge": _kernel_ridge,
    "LinearClassifierMixin": _linear_classifier,
    "QuadraticDiscriminantAnalysis": _quadratic_discriminant,
    "SGDOneClassSVM": _linear_one_class,
}
