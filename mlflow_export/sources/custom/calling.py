"""Calls a pyfunc's own code with stand-ins, as MLflow would with data."""

from __future__ import annotations

import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.sources.custom import hints, private
from mlflow_export.sources.tabular.rules import inner_models
from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.calls import call
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.rules import Method
from mlflow_export.tracing.following.state import current, genuine
from mlflow_export.tracing.following.values import Frame, Unknown

_WRAPPERS = ("sklearn", "lightgbm", "catboost", "pytorch", "tensorflow", "keras")
"""The flavors whose pyfunc is a few lines around the model, which are followed like a user's."""


def predict(loaded: Any, data: Any, params: dict[str, Any] | None) -> Any:
    """For data that follows the signature."""
    wrapper = private.implementation(loaded)
    memory().keep(wrapper)
    memory().keep(vars(wrapper))
    if (model := getattr(wrapper, "python_model", None)) is None or not _is_of_mlflow(wrapper):
        function = private.predict_function(loaded)
        return call(function, data, **_with_params(function, params))
    data = hints.as_hinted(hints.hinted_item(loaded), data)
    if _is_of_mlflow(model) and hasattr(model, "func"):
        return call(model.func, data)
    takes_context = private.takes_context(inspect.signature(model.predict).parameters)
    context = [wrapper.context] if takes_context else []
    return call(model.predict, *context, data, **_with_params(model.predict, params))


def _is_of_mlflow(value: Any) -> bool:
    return type(value).__module__.startswith("mlflow.")


def _with_params(function: Any, params: Any) -> dict[str, Any]:
    own = inspect.signature(function).parameters.get("params")
    return {"params": params} if own is not None and own.kind != own.VAR_KEYWORD else {}


def call_model(model: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if not _is_of_mlflow(model) or method != "predict":
        return inner_models.call_model(model, method, args, kwargs)
    flavor = type(model).__module__.split(".")[1]
    if type(model).__name__ == "PyFuncModel":
        return _inner_pyfunc(model, *args, **kwargs)
    if flavor == "xgboost":
        return _xgboost(model.get_raw_model(), *args, **kwargs)
    if flavor in _WRAPPERS:
        twin = current().rewritten(type(model).predict)
        return types.MethodType(twin, model)(*args, **kwargs)
    raise Blocked(
        f"A model of MLflow's {flavor} flavor is called",
        "Inside code, the flavors of scikit-learn, the boosters, torch and Keras convert.",
    )


def _xgboost(model: Any, data: Any, params: Mapping[str, Any] | None = None) -> Any:
    keywords = inspect.signature(model.predict).parameters
    own = {name: value for name, value in (params or {}).items() if name in keywords}
    return call(model.predict, data, **own)


def _inner_pyfunc(loaded: Any, data: Any, params: Mapping[str, Any] | None = None) -> Any:
    if type(data) is Unknown:
        return data
    schema = loaded.metadata.get_input_schema()
    if schema is not None and not private.has_hinted_signature(loaded.metadata):
        data = _as_tensors(schema, data) if schema.is_tensor_spec() else _as_columns(schema, data)
    known, given = loaded.metadata.get_params_schema() or (), params or {}
    return predict(loaded, data, {own.name: given.get(own.name, own.default) for own in known})


def _as_columns(schema: Any, data: Any) -> Any:
    frame = data if isinstance(data, Frame) else call(pd.DataFrame, data)
    if not isinstance(frame, Frame):
        return frame
    specs = dict(zip(frame.labels, schema.inputs, strict=False))
    if schema.has_input_names():
        specs = {own.name: own for own in schema.inputs if own.required or own.name in frame.labels}
    chosen = call(Method(frame, "__getitem__"), list(specs))
    pairs = zip(specs.items(), chosen.cells, strict=True)
    types = {name: _enforced(name, cell.dtype, spec.type) for (name, spec), cell in pairs}
    return call(Method(chosen, "astype"), {n: own for n, own in types.items() if own is not None})


def _enforced(name: Any, dtype: Any, wanted: Any) -> Any:
    """The type that MLflow casts a column to, if any. It raises for a cast that may lose digits."""
    if not hasattr(wanted, "to_numpy"):
        raise Blocked(f"The inner model's column '{name}' holds lists or objects")
    own = wanted.to_numpy()
    if own.kind not in "biuf" or dtype in (own, wanted.to_pandas()):
        return None
    if dtype.kind == "O":
        return None if own.kind == "b" else own
    try:  # a column of int64 passes for floats only in a batch of zeros and ones
        return private.enforced(name, pd.Series([2]).astype(dtype), wanted).dtype
    except Exception as error:
        raise genuine(error) from None


def _as_tensors(schema: Any, data: Any) -> Any:
    """MLflow casts no tensor, so that the source raises for a wrong type in every call."""
    specs = schema.inputs
    if schema.has_input_names():
        if not isinstance(data, dict | Frame):
            return {specs[0].name: data}
        if isinstance(data, dict):
            return {spec.name: data[spec.name] for spec in specs}
        column = Method(data, "__getitem__")
        return {spec.name: _as_tensor(spec, call(column, spec.name)) for spec in specs}
    if not isinstance(data, Frame):
        return data
    return _as_tensor(specs[0], data) if len(data.cells) == 1 else call(np.asarray, data)


def _as_tensor(spec: Any, column: Any) -> Any:
    return call(np.reshape, call(np.asarray, column, spec.type), spec.shape)
