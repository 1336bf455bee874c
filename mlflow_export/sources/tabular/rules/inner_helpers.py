"""What followed code calls beside its models: checks of input, distances, and wrappers of data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.sources.tabular import private
from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.calls import call
from mlflow_export.tracing.following.rules import Method
from mlflow_export.tracing.following.state import fail, genuine
from mlflow_export.tracing.following.values import Accessor, Frame, Series, Unknown
from mlflow_export.tracing.library import casts, objects
from mlflow_export.tracing.library.broadcasting import as_array
from mlflow_export.tracing.symbols.expressions import FLOAT, OBJECT

_NOT_THE_DATA = {"cat_features", "enable_categorical", "nthread", "silent", "thread_count"}


class Wrapped(Accessor):
    """XGBoost's `DMatrix`, or CatBoost's `Pool`."""


def check_array(
    array: Any, accept_sparse: Any = False, dtype: Any = "numeric", **settings: Any
) -> Any:
    if type(array) is Unknown:
        return array
    array = as_array(array).clone()
    if settings.get("ensure_2d", True) and array.exprs.ndim < 2:
        raise genuine(ValueError("Expected a 2D array"))
    wanted = list(dtype) if isinstance(dtype, list | tuple) else [dtype]
    if isinstance(dtype, str) and dtype == "numeric":
        wanted = [FLOAT if array.dtype == OBJECT else array.dtype]
    if dtype is not None and array.dtype not in wanted:
        array = casts.array_as(array, wanted[0])
    finite = settings.get("ensure_all_finite", settings.get("force_all_finite", True))
    for expr in array.exprs.flat if finite else ():
        bad = expr.is_inf() | (objects.missing(expr) & (finite != "allow-nan"))
        fail(bad & array.rows.mask, ValueError("Input contains NaN or infinity"))
    return array


def validate_data(estimator: Any, X: Any, reset: bool = True, **settings: Any) -> Any:
    return X if settings.pop("skip_check_array", False) else check_array(X, **settings)


def with_set_output(transformer: Any, result: Any, given: Any) -> Any:
    """What scikit-learn makes of the result of a user's own `transform`."""
    container = private.output_container(transformer)
    if container == "default" or not hasattr(transformer, "get_feature_names_out"):
        return result
    if container != "pandas":
        raise Blocked(f"The transformer's output is set to {container}", "Set it to pandas.")
    if not isinstance(result, Frame):
        index = call(getattr, given, "index") if isinstance(given, Frame | Series) else None
        result = call(pd.DataFrame, result, index=index)
    try:
        labels = tuple(transformer.get_feature_names_out())
    except Exception:  # scikit-learn then keeps the labels too
        return result
    return call(Method(result, "set_axis"), list(labels), axis=1)


def _wrapped(
    data: Any, label: Any = None, feature_names: Any = None, missing: Any = None, **settings: Any
) -> Any:
    if unknown := {name for name, own in settings.items() if own is not None} - _NOT_THE_DATA:
        raise Blocked(f"The data is wrapped with {min(unknown)}", "Pass the data alone.")
    if feature_names is not None and isinstance(data, Frame):
        data = replace(data, labels=tuple(feature_names))
    if missing is not None and missing == missing:
        array = call(np.asarray, data, np.float32)
        data = call(np.where, array == missing, np.nan, array)
    return data if type(data) is Unknown else Wrapped(data)


def _normalize(X: Any, norm: str = "l2", axis: int = 1, copy: bool = True) -> Any:
    array = check_array(X, dtype=[np.float64, np.float32])
    order = {"l1": 1, "l2": 2, "max": np.inf}[norm]
    size = call(np.linalg.norm, array, order, axis, keepdims=True)
    least = 0 if array.is_sparse else 10 * np.finfo(array.dtype).eps
    result = array / call(np.where, (size < least) | (size == 0), 1, size)
    return replace(result, is_sparse=array.is_sparse)


def _cosine_similarity(X: Any, Y: Any) -> Any:
    from sklearn.preprocessing import normalize

    return _normalize(X) @ normalize(_fitted(Y)).T


def _distances(X: Any, Y: Any, metric: str = "euclidean") -> Any:
    order = {"euclidean": 2, "manhattan": 1, "cityblock": 1}.get(metric)
    if order is None:
        raise Blocked(f"The metric {metric} cannot be followed")
    array = check_array(X)
    columns = [call(np.linalg.norm, array - point, order, 1) for point in _fitted(Y)]
    return call(np.column_stack, columns)


def _fitted(points: Any) -> np.ndarray:
    return np.asarray(points.toarray() if hasattr(points, "toarray") else points)


HELPERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("catboost", "Pool"): _wrapped,
    ("sklearn", "_check_feature_names"): lambda *args, **settings: None,
    ("sklearn", "_check_n_features"): lambda *args, **settings: None,
    ("sklearn", "check_array"): check_array,
    ("sklearn", "column_or_1d"): lambda y, **settings: call(np.ravel, y),
    ("sklearn", "cosine_similarity"): _cosine_similarity,
    ("sklearn", "euclidean_distances"): _distances,
    ("sklearn", "normalize"): _normalize,
    ("sklearn", "pairwise_distances"): _distances,
    ("sklearn", "validate_data"): validate_data,
    ("xgboost", "DMatrix"): _wrapped,
}
