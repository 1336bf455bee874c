"""Every private name of MLflow that a custom pyfunc is followed through."""

from __future__ import annotations

from typing import Any


def implementation(loaded: Any) -> Any:
    """What a `PyFuncModel` calls once it has enforced the signature."""
    return loaded._model_impl


def takes_context(parameters: Any) -> bool:
    from mlflow.pyfunc.model import _is_context_in_predict_function_signature

    return bool(_is_context_in_predict_function_signature(parameters=parameters))
