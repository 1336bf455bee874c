"""Calls a pyfunc's own code with stand-ins, as MLflow would with data."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from mlflow_export.sources.custom import private
from mlflow_export.sources.tabular.rules import inner_models
from mlflow_export.tracing.following.calls import call
from mlflow_export.tracing.following.rules import Method
from mlflow_export.tracing.following.values import Frame


def hinted_item(loaded: Any) -> Any:
    """For a `predict` that is annotated to take a list: the type of its items."""
    model = getattr(private.implementation(loaded), "python_model", None)
    hint = model and model.predict_type_hints.input
    return typing.get_args(hint)[0] if typing.get_origin(hint) is list else None


def predict(loaded: Any, data: Any, params: dict[str, Any] | None) -> Any:
    wrapper = private.implementation(loaded)
    model = getattr(wrapper, "python_model", wrapper)
    if (item := hinted_item(loaded)) is not None and isinstance(data, Frame):
        is_record = dict in (item, typing.get_origin(item))
        rows = data if is_record else call(Method(data, "squeeze"))
        data = call(Method(rows, "to_dict"), "records") if is_record else call(list, rows)
    if type(model).__module__.startswith("mlflow.") and hasattr(model, "func"):
        return call(model.func, data)
    parameters = inspect.signature(model.predict).parameters
    context = (
        [wrapper.context] if model is not wrapper and private.takes_context(parameters) else []
    )
    return call(
        model.predict, *context, data, **({"params": params} if "params" in parameters else {})
    )


def call_model(model: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return inner_models.call_model(model, method, args, kwargs)
