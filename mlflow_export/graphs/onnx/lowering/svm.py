"""Support vector machines, as libsvm computes them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Tensor, attribute, concat
from mlflow_export.graphs.onnx.lowering.scores import class_labels, post_transform

_LEAST_PROBABILITY = 1e-7


@dataclass(frozen=True)
class Kernel:
    name: str
    """`linear`, `poly`, `rbf` or `sigmoid`."""
    gamma: float
    coef0: float
    degree: float

    def weighted(self, x: Tensor, vectors: np.ndarray, weights: np.ndarray) -> Tensor:
        """`kernel(x, vectors) @ weights`."""
        vectors = vectors.astype(np.float64)
        if self.name == "linear":
            return x @ (vectors.T @ weights)
        if self.name == "rbf":
            return (squared_distances(x, vectors) * -self.gamma).apply("Exp") @ weights
        inner = x @ (vectors.T * self.gamma) + self.coef0
        return (
            inner.apply("Tanh") if self.name == "sigmoid" else power(inner, self.degree)
        ) @ weights


def power(x: Tensor, exponent: float) -> Tensor:
    """Whole powers are products, since runtimes differ on `Pow` of a negative number."""
    if exponent < 1 or exponent != int(exponent):
        return x.apply("Pow", exponent)
    return x if exponent == 1 else power(x, exponent - 1) * x


def squared_distances(x: Tensor, points: np.ndarray) -> Tensor:
    """From each row to each point. Centring first keeps large offsets from cancelling."""
    centre = points.mean(axis=0).astype(x.dtype)
    x, points = x - centre, points.astype(np.float64) - centre
    lengths = (x * x).reduce("Sum", keep=True)
    return (x @ (-2 * points.T) + (points**2).sum(axis=1) + lengths).apply("Max", 0)


def pair_weights(coefficients: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """libsvm's packed coefficients as a matrix of support vectors by pairs of classes."""
    owner = np.repeat(np.arange(len(counts)), counts)
    columns = [
        np.where(owner == i, coefficients[j - 1], 0) + np.where(owner == j, coefficients[i], 0)
        for i, j in itertools.combinations(range(len(counts)), 2)
    ]
    return np.stack(columns, axis=1)


def pair_members(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices of pairs by classes, which mark each pair's first and second class."""
    first, second = np.triu_indices(classes, 1)
    return np.eye(classes)[first], np.eye(classes)[second]


def votes(first_wins: Tensor, classes: int) -> Tensor:
    first, second = pair_members(classes)
    return first_wins.cast(np.float32) @ (first - second) + second.sum(axis=0)


def coupled_probabilities(decisions: Tensor, a: np.ndarray, b: np.ndarray, classes: int) -> Tensor:
    """Platt's pairwise probabilities, joined by the iteration of Wu, Lin and Weng.

    libsvm stops that iteration early, up to 0.5 % from its limit, so each row stops where it would.
    """
    wins = (decisions * -a - b).sigmoid().clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    losses = 1 - wins
    first, second = pair_members(classes)
    pairs = len(first)
    diagonal = (losses * losses) @ first + (wins * wins) @ second
    places = np.diag(pairs + np.arange(classes))
    upper = np.triu_indices(classes, 1)
    places[upper] = places[upper[::-1]] = np.arange(pairs)
    q = concat([-(wins * losses), diagonal]).take(places)
    p = diagonal * 0 + 1 / classes
    steps = 1 / diagonal
    units = [p.like(unit) for unit in np.eye(classes)]

    def gradient(p: Tensor) -> Tensor:
        product = (q * p.unsqueeze(1)).reduce("Sum", 2)
        return (p * product).reduce("Sum", keep=True) - product

    for _ in range(_sweeps(classes)):
        moved, slope = p, gradient(p)
        settled = abs(slope).reduce("Max", keep=True) < 0.005 / classes
        for index, unit in enumerate(units):
            moved = moved + (gradient(moved) if index else slope) * steps * unit
            moved = moved / moved.reduce("Sum", keep=True)
        p = moved.replace(settled, p)
    return p


def _sweeps(classes: int) -> int:
    """Enough for any pairwise probabilities; a test searches for some that need more."""
    return 6 if classes == 2 else 10


def _kernel(node: ir.Node) -> Kernel:
    gamma, coef0, degree = map(float, attribute(node, "kernel_params", (0, 0, 0)))
    return Kernel(attribute(node, "kernel_type", "LINEAR").lower(), gamma, coef0, degree)


def lower_regressor(node: ir.Node, x: Tensor) -> list[Tensor]:
    x, weights = x.cast(np.float32), attribute(node, "coefficients")[:, None]
    if count := attribute(node, "n_supports", 0):
        vectors = attribute(node, "support_vectors").reshape(count, -1)
        scores = _kernel(node).weighted(x, vectors, weights)
    else:
        scores = x @ weights
    scores = scores + attribute(node, "rho")[0]
    return [(scores > 0).cast(np.float32) * 2 - 1 if attribute(node, "one_class", 0) else scores]


def lower_classifier(node: ir.Node, x: Tensor) -> list[Tensor]:
    x, labels = x.cast(np.float32), class_labels(node)
    coefficients, rho = attribute(node, "coefficients"), attribute(node, "rho")
    transform = attribute(node, "post_transform", "NONE")
    counts = attribute(node, "vectors_per_class", ())
    if not sum(counts):
        scores = x @ coefficients.reshape(len(labels), -1).T + rho[0]
        return [scores.argmax().look_up(labels), post_transform(scores, transform)]
    vectors = attribute(node, "support_vectors").reshape(sum(counts), -1)
    weights = pair_weights(coefficients.reshape(len(labels) - 1, -1), counts)
    scores = _kernel(node).weighted(x, vectors, weights) + rho
    label = votes(scores > 0, len(labels)).argmax().look_up(labels)
    if len(a := attribute(node, "prob_a", ())):
        scores = coupled_probabilities(scores, a, attribute(node, "prob_b"), len(labels))
    elif len(labels) == 2:
        scores = concat([-scores, scores])
    return [label, post_transform(scores, transform)]
