"""The shapes and types of a model's inputs, from its signature or from data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from mlflow_export.errors import UnsupportedError
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime.session import dtype_name

Data: TypeAlias = pd.DataFrame | np.ndarray | Mapping[str, np.ndarray]
Ignores: TypeAlias = Callable[[str], bool]

UNNAMED_INPUT = "input"
_COLUMN_TYPES = {
    "boolean": "bool",
    "integer": "int32",
    "long": "int64",
    "float": "float32",
    "double": "float64",
    "string": "string",
}


def specs_from_schema(
    schema: Any, ignores: Ignores = lambda column: False
) -> tuple[TensorSpec, ...]:
    """Read an MLflow `Schema`. Each column becomes an input of its own, of shape (-1, 1)."""
    if schema.is_tensor_spec():
        return tuple(
            _tensor(item.name or UNNAMED_INPUT, np.empty(0, item.type), item.shape)
            for item in schema.inputs
        )
    columns = []
    for position, item in enumerate(schema.inputs):
        name = str(position if item.name is None else item.name)
        kind = getattr(item.type, "name", type(item.type).__name__)
        columns.append((name, _COLUMN_TYPES.get(kind), kind))
    return _columns(columns, ignores)


def specs_from_data(data: Data, ignores: Ignores = lambda column: False) -> tuple[TensorSpec, ...]:
    """Describe data whose first axis counts rows."""
    if isinstance(data, pd.DataFrame):
        return _columns(
            [(str(n), _series_type(data[n]), str(data[n].dtype)) for n in data], ignores
        )
    arrays = data if isinstance(data, Mapping) else {UNNAMED_INPUT: data}
    return tuple(
        _tensor(name, array, (DYNAMIC, *array.shape[1:]) if array.ndim else ())
        for name, array in ((name, np.asarray(values)) for name, values in arrays.items())
    )


def _tensor(name: str, like: np.ndarray, shape: tuple[int, ...]) -> TensorSpec:
    if like.dtype.kind not in "biufOUST":
        raise _no_such_type(name, like.dtype.name)
    return TensorSpec(name=name, dtype=dtype_name(like), shape=shape)


def _columns(
    columns: Sequence[tuple[str, str | None, str]], ignores: Ignores
) -> tuple[TensorSpec, ...]:
    """A column that no tensor can hold, such as a date, is left out if the model ignores it."""
    specs = []
    for name, dtype, described in columns:
        if dtype is not None:
            specs.append(TensorSpec(name=name, dtype=dtype, shape=(DYNAMIC, 1), columns=(name,)))
        elif not ignores(name):
            raise _no_such_type(name, described)
    return tuple(specs)


def _series_type(series: pd.Series) -> str | None:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    dtype = getattr(dtype, "numpy_dtype", dtype)
    if dtype.kind in "biu" and series.isna().any():
        return "float64"
    if dtype.kind in "biuf":
        return str(dtype)
    return "string" if dtype.kind in "OUST" else None


def _no_such_type(name: str, described: str) -> UnsupportedError:
    return UnsupportedError(
        f"Input '{name}' has the type {described}, which no target has a tensor for.\n"
        "Turn it into numbers or strings before the model, and log the model again."
    )
