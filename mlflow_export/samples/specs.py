"""The shapes and types of a model's inputs, from its signature or from data."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from mlflow_export.errors import UnsupportedError
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime.column_types import whole_range
from mlflow_export.runtime.session import dtype_name

Data: TypeAlias = pd.DataFrame | np.ndarray | Mapping[str, np.ndarray]
Ignores: TypeAlias = Callable[[str], bool]
_Type: TypeAlias = dict[str, str]
"""The fields of a `TensorSpec` that give its type. Empty for a type that no tensor holds."""

UNNAMED_INPUT = "input"
_COLUMN_TYPES = {
    "boolean": "bool",
    "integer": "int32",
    "long": "int64",
    "float": "float32",
    "double": "float64",
    "string": "string",
}
_NULLABLE = {"boolean": "boolean", "integer": "Int32", "long": "Int64"}
_STORED_DATE = re.compile(r"NaT|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{6})?")
_MASKED = (pd.arrays.IntegerArray, pd.arrays.BooleanArray, pd.arrays.FloatingArray)


def specs_from_schema(
    schema: Any, ignores: Ignores = lambda column: False, as_frame: bool = True
) -> tuple[TensorSpec, ...]:
    """Read an MLflow `Schema`. Each column becomes an input of its own, of shape (-1, 1).

    Only a model that is passed a DataFrame, `as_frame`, takes dates and nullable types.
    """
    if schema.is_tensor_spec():
        return tuple(
            _tensor(item.name or UNNAMED_INPUT, np.empty(0, item.type), item.shape)
            for item in schema.inputs
        )
    columns = []
    for position, item in enumerate(schema.inputs):
        name = str(position if item.name is None else item.name)
        kind = getattr(item.type, "name", type(item.type).__name__)
        fields = {"dtype": _COLUMN_TYPES[kind]} if kind in _COLUMN_TYPES else {}
        if as_frame and kind == "datetime":  # MLflow casts every date to nanoseconds
            fields = {"dtype": "int64", "unit": "ns"}
        elif as_frame and kind in _NULLABLE and not item.required:  # as it marks a column with NA
            fields = {"dtype": "float64", "nullable": _NULLABLE[kind]}
        columns.append((name, fields, kind))
    return _columns(columns, ignores)


def specs_from_data(
    data: Data, ignores: Ignores = lambda column: False, as_frame: bool = True
) -> tuple[TensorSpec, ...]:
    """Describe data whose first axis counts rows."""
    if isinstance(data, pd.DataFrame):
        return _columns(
            [(str(n), _series_type(data[n], as_frame), str(data[n].dtype)) for n in data], ignores
        )
    arrays = data if isinstance(data, Mapping) else {UNNAMED_INPUT: data}
    return tuple(
        _tensor(name, array, (DYNAMIC, *array.shape[1:]) if array.ndim else ())
        for name, array in ((name, np.asarray(values)) for name, values in arrays.items())
    )


def with_missing_values(inputs: Sequence[TensorSpec], data: Data) -> tuple[TensorSpec, ...]:
    """Make nullable the columns that have NA in `data`, which a signature's few rows may lack."""
    if not isinstance(data, pd.DataFrame):
        return tuple(inputs)
    gaps = {n for n, own in data.items() if isinstance(own.array, _MASKED) and own.hasnans}
    types = {_COLUMN_TYPES[kind]: nullable for kind, nullable in _NULLABLE.items()}
    return tuple(
        spec.model_copy(update={"dtype": "float64", "nullable": types[spec.dtype]})
        if spec.columns and spec.name in gaps and spec.dtype in types and spec.unit is None
        else spec
        for spec in inputs
    )


def with_stored_dates(example: Data) -> Data:
    """MLflow stores an example's dates as text, which only a signature would turn back."""
    if not isinstance(example, pd.DataFrame):
        return example
    dates = [
        name
        for name, own in example.items()
        if all(isinstance(cell, str) and _STORED_DATE.fullmatch(cell) for cell in own)
    ]
    return example.astype(dict.fromkeys(dates, "datetime64[us]")) if dates else example


def _tensor(name: str, like: np.ndarray, shape: tuple[int, ...]) -> TensorSpec:
    if like.dtype.kind not in "biufOUST":
        raise _no_such_type(name, like.dtype.name)
    return TensorSpec(name=name, dtype=dtype_name(like), shape=shape)


def _columns(columns: Sequence[tuple[str, _Type, str]], ignores: Ignores) -> tuple[TensorSpec, ...]:
    """A column of dates, or one that no tensor can hold, is left out if the model ignores it."""
    specs = []
    for name, fields, described in columns:
        if (not fields or "unit" in fields) and ignores(name):
            continue
        if not fields:
            raise _no_such_type(name, described)
        place = {"name": name, "shape": (DYNAMIC, 1), "columns": (name,)}
        specs.append(TensorSpec.model_validate(place | fields))
    return tuple(specs)


def _series_type(series: pd.Series, as_frame: bool) -> _Type:
    dtype = series.dtype
    if as_frame and isinstance(dtype, np.dtype) and dtype.kind == "M":
        # Microseconds reach the year 9999, and callers may be more precise than these rows are.
        return {"dtype": "int64", "unit": "ns" if series.dt.unit == "ns" else "us"}
    if as_frame and isinstance(series.array, _MASKED):
        ends = whole_range(dtype.name)
        if ends is None:
            return {"dtype": dtype.name.lower(), "nullable": dtype.name}
        if series.hasnans or series.between(*ends).all():  # else ids that need all 64 bits
            return {"dtype": "float64", "nullable": dtype.name}
    if as_frame and series.hasnans and pd.api.types.infer_dtype(series) == "boolean":
        return {"dtype": "float64", "nullable": "boolean"}  # objects, as JSON gives them
    return {"dtype": plain} if (plain := _plain_type(series)) else {}


def _plain_type(series: pd.Series) -> str | None:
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
