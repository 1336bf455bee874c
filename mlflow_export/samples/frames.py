"""A graph's inputs as the typed columns that the source is passed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.column_types import whole_range
from mlflow_export.runtime.runner import Tensors


def as_series(values: np.ndarray, spec: TensorSpec) -> pd.Series:
    """One column of numbers, dates or a nullable type. Raises for a value that it cannot hold."""
    values = np.ravel(values)
    if spec.unit is not None:
        return pd.Series(values.astype(np.int64).view(f"datetime64[{spec.unit}]"))
    series = pd.Series(values, dtype=values.dtype)
    return series if spec.nullable is None else series.astype(spec.nullable)


def answer_under_signature(data: pd.DataFrame, answer: Callable[[Any], Tensors]) -> Tensors:
    """MLflow passes a nullable column with no NA in NumPy's type, and a missing boolean as None.

    The graph has one NaN for None and NA. A model may raise for either, but answers must agree.
    """
    masked = {name: own for name, own in data.items() if hasattr(own.dtype, "numpy_dtype")}
    data = data.astype({n: own.dtype.numpy_dtype for n, own in masked.items() if not own.hasnans})
    gaps = [name for name in masked if data[name].dtype == "boolean"]
    if not gaps:
        return answer(data)
    with_none = data.copy()
    for name in gaps:
        with_none[name] = data[name].to_numpy(object, na_value=None)
    try:
        other = answer(with_none)
    except Exception:
        return answer(data)
    try:
        own = answer(data)
    except Exception:
        return other
    if not all(pd.Series(own[n].ravel()).equals(pd.Series(other[n].ravel())) for n in own):
        raise ValueError(f"The model tells None from NA in the booleans {gaps}.")
    return own


def within_types(rows: Tensors, inputs: Sequence[TensorSpec]) -> Tensors:
    """Synthetic rows, with each nullable column moved to the nearest value that its type has."""
    ranges = {spec.name: whole_range(spec.nullable) for spec in inputs}
    # Adding zero turns -0.0, which no integer is, into 0.0.
    return rows | {n: np.clip(rows[n].round(), *ends) + 0.0 for n, ends in ranges.items() if ends}


def as_column(values: np.ndarray, spec: TensorSpec) -> pd.Series:
    """Like `as_series`, with strings in the type that pandas gives them unless one is None."""
    if values.dtype != object:
        return as_series(values, spec)
    has_none = any(item is None for item in values.flat)
    return pd.Series(values.ravel(), dtype=object if has_none else pd.Series(["a"]).dtype)
