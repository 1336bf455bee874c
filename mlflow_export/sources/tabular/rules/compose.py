"""Estimators that arrange other estimators: pipelines, column transformers and searches."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.errors import UsageError
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules.table import Answer, Rule, Table


def _through(steps: Any, table: Table) -> Table:
    for _, step in steps:
        if not hasattr(step, "fit_resample"):  # imbalanced-learn's samplers act in training only
            table = table.transform(step)
    return table


def _pipeline_answer(pipeline: Any, table: Table) -> Answer:
    return _through(pipeline.steps[:-1], table).answer(pipeline.steps[-1][1])


def _column_transformer(model: Any, table: Table) -> Table:
    fitted_names = getattr(model, "feature_names_in_", None)
    parts = []
    for name, step, chosen in model.transformers_:
        indices = private.columns_by_transformer(model)[name]
        if step == "drop" or not len(indices):
            continue
        if fitted_names is not None and table.names is not None:
            if absent := [n for n in fitted_names[indices] if n not in table.names]:
                raise UsageError(
                    f"The pipeline reads the columns {absent}, which its input lacks.\n"
                    "Log the model with a signature or an example that has them."
                )
            indices = [table.names.index(column) for column in fitted_names[indices]]
        given = replace(table.select(indices), is_vector=isinstance(chosen, str | int))
        parts.append(_weighted(model, name, given.transform(step)))
    return table.beside(parts, model.sparse_output_)


def _feature_union(model: Any, table: Table) -> Table:
    steps = [(name, step) for name, step in model.transformer_list if step != "drop"]
    parts = [_weighted(model, name, table.transform(step)) for name, step in steps]
    return table.beside(parts, any(part.sparse for part in parts))


def _weighted(model: Any, name: str, part: Table) -> Table:
    weight = (model.transformer_weights or {}).get(name)
    return part if weight is None else part.of(part.floats() * weight, sparse=part.sparse)


def _selection(model: Any, table: Table) -> Table:
    return table.select(np.flatnonzero(model.get_support()))


TRANSFORMERS: dict[str, Rule] = {
    "BaseSearchCV": lambda model, table: table.transform(model.best_estimator_),
    "ColumnTransformer": _column_transformer,
    "FeatureUnion": _feature_union,
    "FrozenEstimator": lambda model, table: table.transform(model.estimator),
    "Pipeline": lambda model, table: _through(model.steps, table),
    "SelectorMixin": _selection,
}
PREDICTORS: dict[str, Rule] = {
    "BaseSearchCV": lambda model, table: table.answer(model.best_estimator_),
    "FrozenEstimator": lambda model, table: table.answer(model.estimator),
    "Pipeline": _pipeline_answer,
    "RANSACRegressor": lambda model, table: table.answer(model.estimator_),
    "RFE": lambda model, table: _selection(model, table).answer(model.estimator_),
    "SelfTrainingClassifier": lambda model, table: table.answer(model.estimator_),
}
