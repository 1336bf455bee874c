"""Scalers and the like, with scikit-learn's own order of operations, so that they round alike."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special, stats

from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.graphs.onnx.curves import note_curves
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules import fallback
from mlflow_export.sources.tabular.rules.forest import count_edges
from mlflow_export.sources.tabular.rules.table import Function, Rule, Table


def _in_place(x: Tensor, op_type: str, operand: np.ndarray) -> Tensor:
    """As NumPy does `x -= operand`: in the wider of the two types, then rounded to that of `x`."""
    return x.cast(np.result_type(x.dtype, operand)).apply(op_type, operand).cast(x.dtype)


def _standard_scaler(model: Any, table: Table) -> Table:
    mean, scale, x = model.mean_, model.scale_, table.floats()
    if mean is not None and scale is not None:
        table.translation.note_typical(table, mean, scale)
    # Newer releases round the statistics to the input's type first.
    dtype = x.dtype if x.dtype == np.float32 and _rounds_statistics() else np.float64
    x = _in_place(x, "Sub", mean.astype(dtype)) if model.with_mean else x
    return _divided(table, x, scale.astype(dtype) if model.with_std else None)


@functools.cache
def _rounds_statistics() -> bool:
    from sklearn.preprocessing import StandardScaler

    rows = np.array([[1000.1], [1000.2], [1000.6]], np.float32)
    scaler = StandardScaler(with_std=False).fit(rows)
    scaler.mean_ = np.array([1000.3])  # float32 holds the rows' own mean exactly
    return np.array_equal(scaler.transform(rows), rows - scaler.mean_.astype(np.float32))


def _robust_scaler(model: Any, table: Table) -> Table:
    if model.with_centering and model.with_scaling:
        table.translation.note_typical(table, model.center_, model.scale_)
    x = _in_place(table.floats(), "Sub", model.center_) if model.with_centering else table.floats()
    return _divided(table, x, model.scale_ if model.with_scaling else None)


def _divided(table: Table, x: Tensor, scale: np.ndarray | None) -> Table:
    if scale is not None:
        x = _in_place(x, "Mul", 1 / scale) if table.sparse else _in_place(x, "Div", scale)
    return table.of(x, sparse=table.sparse)


def _max_abs_scaler(model: Any, table: Table) -> Table:
    scaled = _divided(table, table.floats(), model.scale_)
    if getattr(model, "clip", False):
        return table.of(clipped(scaled.floats(), -1, 1), sparse=table.sparse)
    return scaled


def _min_max_scaler(model: Any, table: Table) -> Table:
    middle = model.data_min_ + model.data_range_ / 2
    table.translation.note_typical(table, middle, model.data_range_ / 4)
    x = _in_place(_in_place(table.floats(), "Mul", model.scale_), "Add", model.min_)
    return table.of(clipped(x, *model.feature_range) if model.clip else x)


def clipped(x: Tensor, low: Any, high: Any) -> Tensor:
    """Keeps NaN, which `Clip` does not on every runtime."""
    low, high = x.like(low), x.like(high)
    x = x.replace(x < low, low)
    return x.replace(x > high, high)


def _binarizer(model: Any, table: Table) -> Table:
    x = table.floats()
    edges = [np.array([model.threshold], x.dtype)] * len(table)
    return table.of(count_edges(x, edges, inclusive=False).cast(x.dtype), sparse=table.sparse)


def _discretizer(model: Any, table: Table) -> Table:
    inner = [edges[1:-1] for edges in model.bin_edges_]
    bins = count_edges(table.floats(), inner, inclusive=True).cast(model.dtype or np.float64)
    if model.encode == "ordinal":
        return table.of(bins)
    owners = np.repeat(np.arange(len(table)), model.n_bins_)
    marks = bins.take(owners).equals(np.concatenate([np.arange(n) for n in model.n_bins_]))
    return table.of(marks.cast(bins.dtype), len(owners), sparse=model.encode == "onehot")


def log1p(x: Tensor) -> Tensor:
    return (x + 1).apply("Log").replace(abs(x) < 1e-5, x - x * x * 0.5)


def expm1(x: Tensor) -> Tensor:
    return (x.apply("Exp") - 1).replace(abs(x) < 1e-3, x * (1 - x * (-0.5 - x / 6)))


def nonzero(lambdas: np.ndarray) -> np.ndarray:
    """A power of zero stands for the logarithm, which is the limit of small ones."""
    return np.where(np.abs(lambdas) < 1e-12, 1e-12, lambdas)


def _box_cox(logarithm: Tensor, lambdas: np.ndarray) -> Tensor:
    return expm1(logarithm * nonzero(lambdas)) / nonzero(lambdas)


def _still_missing(result: Tensor, x: Tensor) -> Tensor:
    """OpenVINO's `Exp` makes a number of NaN, which an imputer further on would not replace."""
    return result.replace(x.is_nan(), x)


def _power_transformer(model: Any, table: Table) -> Table:
    x, lambdas = table.floats(), model.lambdas_
    if model.method == "box-cox":
        powers = _box_cox(x.apply("Log"), lambdas)
    else:
        logarithm = log1p(abs(x))
        powers = _box_cox(logarithm, lambdas).replace(x < 0, -_box_cox(logarithm, 2 - lambdas))
    result = table.of(_still_missing(powers, x))
    note_curves(result.floats(), x, [functools.partial(_powered, model, n) for n in lambdas])
    return result.transform(private.power_scaler(model)) if model.standardize else result


def _powered(model: Any, exponent: float, values: np.ndarray) -> np.ndarray:
    if model.method == "box-cox":
        return special.boxcox(np.maximum(values, 0), exponent).astype(values.dtype)
    return np.asarray(stats.yeojohnson(values, exponent), values.dtype)


def interpolate(
    x: Tensor, knots: np.ndarray, values: np.ndarray, from_left: bool = False
) -> Tensor:
    """`numpy.interp` of each column of `x`, whose knots are that column of `knots`.

    On a repeated knot it takes the last one's value, or with `from_left` the first one's.
    """
    count, features = knots.shape
    passed = x.unsqueeze(2) > knots.T if from_left else x.unsqueeze(2) >= knots.T
    segment = passed.cast(np.int32).reduce("Sum", 2) + np.arange(features) * (count + 1)
    gaps = np.diff(knots, axis=0)
    slopes = np.divide(np.diff(values, axis=0), gaps, out=np.zeros(gaps.shape), where=gaps > 0)
    slope, knot, value = (
        segment.look_up(part.T.ravel(), x.dtype)
        for part in (
            np.pad(slopes, ((1, 1), (0, 0))),
            np.vstack([knots[:1], knots]),
            np.vstack([values[:1], values]),
        )
    )
    return slope * (x - knot) + value


def _quantile_transformer(model: Any, table: Table) -> Table:
    def ranked(knots: np.ndarray, values: np.ndarray) -> Any:
        return private.quantile_function(model)(values.copy(), knots, False)

    x, knots = table.floats(), model.quantiles_
    table.translation.note_typical(table, knots.mean(axis=0), knots.std(axis=0))
    result = _quantiles(model, x)
    note_curves(result, x, [functools.partial(ranked, column) for column in knots.T])
    return table.of(result)


def _quantiles(model: Any, x: Tensor) -> Tensor:
    knots = model.quantiles_
    ranks = np.broadcast_to(model.references_[:, None], knots.shape)

    def share(values: np.ndarray) -> Tensor:
        return (interpolate(x, knots, values) + interpolate(x, knots, values, True)) * 0.5

    if model.output_distribution == "uniform":
        return share(ranks).replace(x.equals(knots[-1]), 1).replace(x.equals(knots[0]), 0)
    # Each tail is computed by itself: 1 - share has no digits left in float32.
    lower, upper = share(ranks), share(1 - ranks)
    is_low, is_high = x - knots[0] < 1e-7, x - knots[-1] > -1e-7
    in_upper = ((upper < lower) | is_high) & ~is_low
    tail = lower.replace(in_upper, upper)
    size = _normal_tail(tail.replace(is_low | is_high | (tail < 1e-7), 1e-7))
    return (-size).replace(in_upper, size)


def _normal_tail(share: Tensor) -> Tensor:
    """The z with `share` (at most a half) above it, to 1.5e-8, by Odeh and Evans (AS 70)."""
    t = (share.apply("Log") * -2).apply("Sqrt")
    above = (((t * 0.453642210148e-4 + 0.204231210245e-1) * t + 0.342242088547) * t + 1) * t
    below = (
        ((t * 0.38560700634e-2 + 0.103537752850) * t + 0.531103462366) * t + 0.588581570495
    ) * t
    return t - (above + 0.322232431088) / (below + 0.993484626060e-1)


_FUNCTIONS: dict[Any, Callable[[Tensor], Tensor]] = {
    np.abs: abs,
    np.cos: Tensor.cosine,
    np.exp: lambda x: x.apply("Exp"),
    np.expm1: expm1,
    np.log: lambda x: x.apply("Log"),
    np.log10: lambda x: x.apply("Log") / np.log(10),
    np.log1p: log1p,
    np.log2: lambda x: x.apply("Log") / np.log(2),
    np.negative: lambda x: -x,
    np.reciprocal: lambda x: 1 / x,
    np.sin: lambda x: x.apply("Sin"),
    np.sqrt: lambda x: x.apply("Sqrt"),
    np.square: lambda x: x * x,
    np.tanh: lambda x: x.apply("Tanh"),
}
_RISING_FROM = {np.log: 0, np.log10: 0, np.log1p: -1, np.log2: 0, np.sqrt: 0}


def apply_function(model: Any, function: Any, table: Table, arguments: Any) -> Table:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    if function is None or (name == "check_array" and hasattr(function, "func")):
        return table
    if not any(function is known for known in _FUNCTIONS) or arguments:
        followed: Table = table.translation.transformers.custom(
            Function(model, function, arguments), table
        )
        return followed
    x = table.floats()
    result = _still_missing(_FUNCTIONS[function](x), x)
    if (least := _RISING_FROM.get(function)) is not None:
        curves = [lambda values: function(np.maximum(values, least))] * len(table)
        note_curves(result, x.replace(x < least, np.nan), curves)
    return replace(table.of(result, sparse=table.sparse), names=table.names)


def _projection(model: Any, table: Table) -> Table:
    weights = model.components_.T
    weights = weights.toarray() if hasattr(weights, "toarray") else weights
    x = table.floats() - model.mean_ if hasattr(model, "mean_") else table.floats()
    if getattr(model, "whiten", None) is True and hasattr(model, "explained_variance_"):
        weights = weights / np.maximum(np.sqrt(model.explained_variance_), np.finfo(float).eps)
    return table.of(x @ weights, weights.shape[1])


def normalized(table: Table, norm: str) -> Tensor:
    """scikit-learn leaves a dense row alone whose norm is within rounding of zero."""
    x = table.floats()
    return x.normalized(norm, 0 if table.sparse else 10 * float(np.finfo(x.dtype).eps))


def _normalizer(model: Any, table: Table) -> Table:
    return table.of(normalized(table, model.norm), sparse=table.sparse)


TRANSFORMERS: dict[str, Rule] = {
    **dict.fromkeys((private.PCA, "BaseRandomProjection", "FastICA", "TruncatedSVD"), _projection),
    **dict.fromkeys(
        ("FactorAnalysis", "LinearDiscriminantAnalysis", private.PARTIAL_LEAST_SQUARES),
        fallback.affine,
    ),
    "Binarizer": _binarizer,
    "FunctionTransformer": lambda model, table: apply_function(
        model, model.func, table, model.kw_args
    ),
    "KBinsDiscretizer": _discretizer,
    "MaxAbsScaler": _max_abs_scaler,
    "MinMaxScaler": _min_max_scaler,
    "Normalizer": _normalizer,
    "PowerTransformer": _power_transformer,
    "QuantileTransformer": _quantile_transformer,
    "RobustScaler": _robust_scaler,
    "StandardScaler": _standard_scaler,
}
