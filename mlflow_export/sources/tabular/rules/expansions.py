"""Transformers that make many features of a few: polynomials, splines and kernel maps."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor, concat
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules.linear_and_kernel import dense, pairwise_kernel
from mlflow_export.sources.tabular.rules.table import Rule, Table


def _polynomial(model: Any, table: Table) -> Table:
    x, powers = table.floats(), model.powers_
    padded = concat([x, x.take([0]) * 0 + 1])
    factors = np.full((len(powers), max(powers.sum(axis=1).max(), 1)), len(table))
    for row, exponents in zip(factors, powers, strict=True):
        row[: exponents.sum()] = np.repeat(np.arange(len(table)), exponents)[::-1]
    product = padded.take(factors[:, 0])
    for column in factors.T[1:]:
        product = product * padded.take(column)
    return table.of(product, len(powers), sparse=table.sparse)


def _splines(model: Any, table: Table) -> Table:
    knots = [spline.t[spline.k : len(spline.t) - spline.k] for spline in model.bsplines_]
    table.translation.note_typical(table, *(f(knots, axis=1) for f in (np.mean, np.std)))
    x = table.floats()
    parts = [_basis(model, x.take([i]), s, knots[i]) for i, s in enumerate(model.bsplines_)]
    return table.of(concat(parts), model.n_features_out_, getattr(model, "sparse_output", False))


def _basis(model: Any, x: Tensor, spline: Any, knots: np.ndarray) -> Tensor:
    """One polynomial for each piece between the knots, and one for each side beyond them."""
    if model.extrapolation == "periodic":
        period = knots[-1] - knots[0]
        x = x - ((x - knots[0]) / period).apply("Floor") * period
    origins = np.concatenate([knots[:1], knots])
    terms = np.stack([spline(origins, n) / math.factorial(n) for n in range(spline.k + 1)])
    terms[{"constant": 1, "linear": 2}.get(model.extrapolation, len(terms)) :, [0, -1]] = 0
    terms = terms if model.include_bias else terms[:, :, :-1]
    piece = (x >= knots).cast(np.int32).reduce("Sum")
    offset = x - piece.look_up(origins[:, None], x.dtype)
    basis = piece.look_up(terms[-1], x.dtype)
    for term in terms[-2::-1]:
        basis = basis * offset + piece.look_up(term, x.dtype)
    return basis.replace(x.is_nan(), 0)


def _nystroem(model: Any, table: Table) -> Table:
    kernel = pairwise_kernel(model, private.kernel_settings(model)(), len(table))
    mapped = kernel.weighted(table.floats(), dense(model.components_), model.normalization_.T)
    return table.of(mapped, len(model.normalization_))


def _random_waves(model: Any, table: Table) -> Table:
    angles = table.floats() @ model.random_weights_ + model.random_offset_
    return table.of(angles.cosine() * (2 / model.n_components) ** 0.5, model.n_components)


TRANSFORMERS: dict[str, Rule] = {
    "Nystroem": _nystroem,
    "PolynomialFeatures": _polynomial,
    "RBFSampler": _random_waves,
    "SplineTransformer": _splines,
}
