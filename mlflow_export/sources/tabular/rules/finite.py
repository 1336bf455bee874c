"""Guards an estimator that raises for NaN or infinity, where users' code computes its features.

The check finds that by trial for single inputs, but `a / b` is NaN only for a pair of values.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx import guards


def guard(kind: type, estimator: Any, table: Any, method: str) -> bool:
    """False if its columns are not all alike, which leaves this to the estimators inside it.

    `kind` is the class of the library's that it has, or inherits from.
    """
    inner = estimator.get_params(deep=True).values() if hasattr(estimator, "get_params") else ()
    by_column = ("steps", "transformers", "transformer_list", "categories_", "func")
    if any(hasattr(own, name) for own in (estimator, *inner) for name in by_column):
        return False
    if any(column.matrix.dtype.kind not in "biuf" for column in table.columns):
        return False

    def raises(value: float) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                rows: Any = np.full((2, len(table)), value)
                if hasattr(estimator, "save_raw"):
                    import xgboost

                    xgboost.DMatrix(rows)
                else:
                    getattr(kind, method)(estimator, rows)
        except Exception:
            return True
        return False

    floats = [n for n, column in enumerate(table.columns) if column.matrix.dtype.kind == "f"]
    if not floats or raises(1):
        return not floats
    x, found = table.select(floats).floats(), None
    if raises(np.inf):
        found = abs(x) >= np.finfo(np.float32).max if raises(1e39) else x.apply("IsInf", dtype=bool)
    if raises(np.nan):
        found = x.is_nan() if found is None else found | x.is_nan()
    if found is not None:
        failed = found.cast(np.float32).reduce("Max", keep=True) > 0
        name = type(estimator).__name__
        guards.require(x.builder, failed, f"{name} rejects a feature that is NaN or infinite.")
    return True
