"""From a graph's inputs back to the columns that the source is passed."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mlflow_export.records.manifest import TensorSpec


def as_series(values: np.ndarray, spec: TensorSpec) -> pd.Series:
    """One column of numbers, dates or a nullable type. Raises for a value that it cannot hold."""
    values = np.ravel(values)
    if spec.unit is not None:
        return pd.Series(values.astype(np.int64).view(f"datetime64[{spec.unit}]"))
    series = pd.Series(values, dtype=values.dtype)
    return series if spec.nullable is None else series.astype(spec.nullable)
