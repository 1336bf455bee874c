"""Captured scikit-learn estimators and transformers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mlflow.sklearn
import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from mlflow_export.capturing.inside import boosters, private, tables
from mlflow_export.capturing.inside.feeds import feed_of
from mlflow_export.capturing.inside.saving import Written, requirements

_LIBRARIES = (
    *("sklearn", "scipy", "xgboost", "lightgbm", "catboost"),
    *("category_encoders", "feature_engine"),
)


def is_model(value: Any) -> bool:
    return isinstance(value, BaseEstimator)


def unwrap(model: Any) -> Any:
    return model


def why_skipped(model: Any) -> str | None:
    try:
        check_is_fitted(model)
    except (NotFittedError, TypeError):
        if not _ends_in_custom_step(model) or feed_of(model).rows is None:
            return "it is not fitted"
    is_stateless = not private.sklearn_requires_fit(model)
    if is_stateless and feed_of(model).rows is None and not hasattr(model, "n_features_in_"):
        return "it is not fitted, and was never used"
    return None if _method(model) else "it has neither predict nor transform for new rows"


def parts(model: Any) -> Iterable[Any]:
    """An ensemble or a search fits copies, so the estimators that it was given are not parts."""
    fitted = _estimators_in([value for name, value in vars(model).items() if name.endswith("_")])
    direct = fitted or _estimators_in(list(vars(model).values()))
    booster = private.sklearn_boosters(model)
    return [*direct, *booster, *(part for estimator in direct for part in parts(estimator))]


def save(model: Any, folder: Path, variables: Mapping[str, Any]) -> Written:
    method = _method(model)
    _keep_output_setting(model)
    names, count = (getattr(model, name, None) for name in ("feature_names_in_", "n_features_in_"))
    rows, signature = tables.find_input(model, getattr(model, method), names, count)
    mlflow.sklearn.save_model(
        model,
        str(folder),
        serialization_format="cloudpickle",  # the one format that holds the script's own classes
        signature=signature or False,
        pyfunc_predict_fn=method,
        pip_requirements=requirements(*_LIBRARIES),
    )
    return Written("sklearn", signature is not None, rows, predicts=method == "predict")


def _ends_in_custom_step(model: Any) -> bool:
    """scikit-learn knows a fitted estimator by attributes that end in `_`, which few users set."""
    while isinstance(getattr(model, "steps", None), list):
        model = model.steps[-1][1]
    return not type(model).__module__.startswith("sklearn.")


def _keep_output_setting(model: Any) -> None:
    """`set_config(transform_output=...)` ends with the script, and a pipeline may depend on it."""
    if (output := sklearn.get_config()["transform_output"]) != "default":
        for step in filter(is_model, [model, *parts(model)]):
            if hasattr(step, "set_output"):
                private.sklearn_default_output(step, output)


def _method(model: Any) -> str:
    return next((name for name in ("predict", "transform") if hasattr(model, name)), "")


def _estimators_in(value: Any, depth: int = 5) -> list[Any]:
    if is_model(value) or boosters.is_model(value):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    elif isinstance(value, np.ndarray) and value.dtype.kind == "O":
        value = value.ravel().tolist()
    elif type(value).__module__.startswith("sklearn."):
        value = list(getattr(value, "__dict__", {}).values())
    if depth == 0 or not isinstance(value, list | tuple):
        return []
    return [found for item in value for found in _estimators_in(item, depth - 1)]
