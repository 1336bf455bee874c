"""Captured scikit-learn estimators and transformers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mlflow.sklearn
import numpy as np
import pandas as pd
from mlflow.models import ModelSignature, infer_signature
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from mlflow_export.capturing.inside.feeds import feed_of
from mlflow_export.capturing.inside.saving import Written, requirements


def is_model(value: Any) -> bool:
    return isinstance(value, BaseEstimator)


def unwrap(model: Any) -> Any:
    return model


def why_skipped(model: Any) -> str | None:
    try:
        check_is_fitted(model)
    except (NotFittedError, TypeError):
        return "it is not fitted"
    is_stateless = not model.__sklearn_tags__().requires_fit
    if is_stateless and feed_of(model).rows is None and not hasattr(model, "n_features_in_"):
        return "it is not fitted, and was never used"
    return None if _method(model) else "it has neither predict nor transform for new rows"


def parts(model: Any) -> Iterable[Any]:
    """An ensemble or a search fits copies, so the estimators that it was given are not parts."""
    fitted = _estimators_in([value for name, value in vars(model).items() if name.endswith("_")])
    direct = fitted or _estimators_in(list(vars(model).values()))
    return [*direct, *(part for estimator in direct for part in parts(estimator))]


def save(model: Any, folder: Path, variables: Mapping[str, Any]) -> Written:
    method = _method(model)
    rows = _as_samples(feed_of(model).rows)
    signature = _signature(model, rows)
    if signature is None:
        rows, signature = None, _signature(model, _zeros(model))
    mlflow.sklearn.save_model(
        model,
        str(folder),
        serialization_format="cloudpickle",  # the one format that holds the script's own classes
        signature=signature or False,
        pyfunc_predict_fn=method,
        pip_requirements=requirements("sklearn", "scipy", "xgboost", "lightgbm"),
    )
    return Written("sklearn", signature is not None, rows, predicts=method == "predict")


def _method(model: Any) -> str:
    return next((name for name in ("predict", "transform") if hasattr(model, name)), "")


def _estimators_in(value: Any, depth: int = 5) -> list[Any]:
    if is_model(value):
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


def _as_samples(rows: Any) -> Any:
    """In the types that a signature has, and that a file of samples holds."""
    if isinstance(rows, pd.DataFrame) and not all(isinstance(name, str) for name in rows.columns):
        rows = rows.to_numpy()
    if isinstance(rows, pd.DataFrame):
        return pd.DataFrame({name: _plain(rows[name]) for name in rows}).reset_index(drop=True)
    if isinstance(rows, pd.Series):
        rows = _plain(rows).to_numpy()
    if isinstance(rows, np.ndarray) and rows.dtype.kind == "O":
        if all(isinstance(item, str) for item in rows.flat):
            return rows.astype(str)
        if rows.ndim == 2:
            frame = pd.DataFrame(rows).infer_objects()
            is_numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes)
            return frame.to_numpy(float) if is_numeric else frame
        return None
    return rows


def _plain(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        is_text = column.cat.categories.dtype.kind == "O"
        return column if is_text else column.astype(object).infer_objects()
    if hasattr(column.dtype, "numpy_dtype") and column.dtype.kind in "biuf":
        return column.astype("float64" if column.hasnans else column.dtype.numpy_dtype)
    return column.infer_objects() if column.dtype == object else column


def _zeros(model: Any) -> Any:
    """Rows of the width and with the names that the model remembers."""
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        return pd.DataFrame(np.zeros((2, len(names))), columns=list(names))
    count = getattr(model, "n_features_in_", None)
    return None if count is None else np.zeros((2, count))


def _signature(model: Any, rows: Any) -> ModelSignature | None:
    if rows is None:
        return None
    try:
        answer = getattr(model, _method(model))(rows.copy())
        if isinstance(rows, pd.DataFrame):
            rows = rows.astype({n: object for n in rows if rows[n].dtype == "category"})
        inputs = infer_signature(rows).inputs
    except Exception as error:
        print(f"No signature from rows of shape {rows.shape}: {type(error).__name__}: {error}")
        return None
    with contextlib.suppress(Exception):
        return ModelSignature(inputs, infer_signature(answer).inputs)
    return ModelSignature(inputs)
