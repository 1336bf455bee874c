"""Estimators and functions that are Python code, which `tracing` follows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.sources.tabular.rules import inner_helpers, inner_models, stand_ins
from mlflow_export.sources.tabular.rules.table import Answer, Function, Table
from mlflow_export.tracing.following.calls import call


def followed(owner: Any, run: Callable[[Any], Any], table: Table) -> Table:
    """The table that `run`, which calls the code of `owner`, makes of `table`."""
    found = stand_ins.follow_on(table, owner, run, stand_ins.as_columns, inner_models.call_model)
    if found is None:
        return stand_ins.lost(table)
    return stand_ins.table_of(found, stand_ins.emitter_of(table.translation))


def _method(model: Any, name: str, table: Table) -> Table:
    return followed(model, lambda data: call(call(getattr, model, name), data), table)


def transform(model: Any, table: Table) -> Table:
    if not isinstance(model, Function):
        return _method(model, "transform", table)

    def run(data: Any) -> Any:
        if model.step.validate:
            data = inner_helpers.check_array(data, accept_sparse=model.step.accept_sparse)
        return call(model.function, data, **(model.arguments or {}))

    return followed([model.function, model.arguments], run, table)


def _result(model: Any, table: Table, name: str) -> Tensor | None:
    if not hasattr(model, name):
        return None
    result = _method(model, name, table)
    types = {column.matrix.dtype for column in result.columns}
    matrix = result.matrix(functools.reduce(np.promote_types, types))
    return matrix.reshape(-1) if result.is_vector else matrix


def answer(model: Any, table: Table) -> Answer:
    names = ("predict", "predict_proba", "decision_function")
    prediction, probabilities, scores = (_result(model, table, name) for name in names)
    assert prediction is not None
    return Answer(prediction, probabilities, scores)
