"""`TransformedTargetRegressor`, which undoes a transformer after its regressor."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules.preprocessing import (
    apply_function,
    expm1,
    interpolate,
    log1p,
    nonzero,
)
from mlflow_export.sources.tabular.rules.table import Answer, Rule, Table, refuse


def _transformed_target(model: Any, table: Table) -> Answer:
    width = getattr(model.transformer_, "n_features_in_", 1)
    y = table.answer(model.regressor_).prediction.cast(np.float64).reshape(-1, width)
    return Answer(undone(model, model.transformer_, table.of(y, width)).floats())


def undone(model: Any, step: Any, table: Table) -> Table:
    name, y = type(step).__name__, table.floats()
    if name == "Pipeline":
        for _, inner in reversed(step.steps):
            table = undone(model, inner, table)
        return table
    if name == "FunctionTransformer":
        return apply_function(step, step.inverse_func, table, step.inv_kw_args)
    if name == "PowerTransformer":
        y = undone(model, private.power_scaler(step), table).floats() if step.standardize else y
        return table.of(_without_power(step, y))
    if name == "QuantileTransformer":
        if step.output_distribution == "normal":
            y = ((y / np.sqrt(2)).cast(np.float32).apply("Erf").cast(y.dtype) + 1) / 2
        ranks = np.broadcast_to(step.references_[:, None], step.quantiles_.shape)
        return table.of(interpolate(y, ranks, step.quantiles_))
    if name not in ("MaxAbsScaler", "MinMaxScaler", "RobustScaler", "StandardScaler"):
        raise refuse(model, f"the transformer {name}")
    zero, one = np.asarray(step.inverse_transform(np.outer([0.0, 1.0], np.ones(len(table)))))
    return table.of(y * (one - zero) + zero)


def _without_power(step: Any, y: Tensor) -> Tensor:
    def logarithm(values: Tensor, lambdas: np.ndarray) -> Tensor:
        return log1p(values * nonzero(lambdas)) / nonzero(lambdas)

    if step.method == "box-cox":
        return logarithm(y, step.lambdas_).apply("Exp")
    below = -expm1(logarithm(-y, 2 - step.lambdas_))
    return expm1(logarithm(y, step.lambdas_)).replace(y < 0, below)


PREDICTORS: dict[str, Rule] = {"TransformedTargetRegressor": _transformed_target}
