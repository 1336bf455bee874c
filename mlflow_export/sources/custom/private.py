"""Every private name of MLflow that a custom pyfunc is followed through."""

from __future__ import annotations

from typing import Any


def implementation(loaded: Any) -> Any:
    """What a `PyFuncModel` calls once it has enforced the signature."""
    return loaded._model_impl


def takes_context(parameters: Any) -> bool:
    from mlflow.pyfunc.model import _is_context_in_predict_function_signature

    return bool(_is_context_in_predict_function_signature(parameters=parameters))


def predict_function(loaded: Any) -> Any:
    """The method of the implementation that the model was logged to answer with."""
    return loaded._predict_fn


def has_hinted_signature(logged: Any) -> bool:
    """MLflow then checks the data against the type hint, and not against the signature."""
    return bool(logged._is_signature_from_type_hint())


def enforced(name: Any, column: Any, wanted: Any) -> Any:
    from mlflow.models.utils import _enforce_mlflow_datatype

    return _enforce_mlflow_datatype(name, column, wanted)


def without_traces(function: Any) -> Any:
    """Else `@mlflow.trace` would log each of the check's calls.

    After `mlflow.tracing.disable()`, a `load_model` inside another never returns.
    """
    from mlflow.tracing.provider import trace_disabled

    return trace_disabled(function)
