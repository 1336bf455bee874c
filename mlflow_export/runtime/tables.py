"""From what a pyfunc is given (DataFrames, dicts, arrays, lists) to named tensors, and back."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .blanks import spelled
from .column_types import as_ticks
from .runner import Tensors
from .session import Spec

INDEX_KINDS = {"rising": "rises", "from_zero": "counts from 0"}


def require_index(data: Any, kind: str) -> None:
    if kind == "any" or not isinstance(data, pd.DataFrame):
        return
    index = data.index
    rises = index.is_monotonic_increasing and index.is_unique
    if not (rises if kind == "rising" else index.equals(pd.RangeIndex(len(index)))):
        raise ValueError(
            f"The source's code mixes rows up unless the frame's index {INDEX_KINDS[kind]}. "
            "Call reset_index(drop=True) first."
        )


def from_sparse(matrix: Any, gaps: str) -> np.ndarray:
    """A SciPy sparse matrix as an array. XGBoost takes what it leaves out for missing, not zero."""
    if gaps == "refused":
        raise ValueError(
            "The source answers a sparse matrix in a way that this export cannot. Pass an array."
        )
    if gaps == "zero":
        return np.asarray(matrix.toarray())
    stored = matrix.tocsr().tocoo()
    array = np.full(matrix.shape, np.nan)
    array[stored.row, stored.col] = stored.data
    return array


def to_tensors(data: Any, inputs: Sequence[Spec]) -> dict[str, Any]:
    tensors = _by_input(data, inputs)
    for spec in inputs:
        if spec.get("blanks") and spec["name"] in tensors:
            tensors[spec["name"]] = spelled(tensors[spec["name"]], spec["blanks"])
        if spec.get("unit") and spec["name"] in tensors:
            try:
                tensors[spec["name"]] = as_ticks(tensors[spec["name"]], spec["unit"])
            except ValueError as error:
                raise ValueError(f"Input '{spec['name']}' takes dates: {error}.") from None
    return tensors


def _by_input(data: Any, inputs: Sequence[Spec]) -> dict[str, Any]:
    if any(spec.get("columns") for spec in inputs):
        return _from_columns(data, inputs)
    if isinstance(data, Mapping):
        if len(inputs) == len(data) == 1:
            return {inputs[0]["name"]: next(iter(data.values()))}
        return dict(data)
    if isinstance(data, pd.DataFrame):
        if len(inputs) == 1:
            name = inputs[0]["name"]
            frame = data[[name]] if name in data.columns else data
            return {name: _stack(frame, inputs[0])}
        return {s["name"]: _stack(data[[s["name"]]], s) for s in inputs if s["name"] in data}
    if len(inputs) == 1:
        return {inputs[0]["name"]: data}
    if isinstance(data, list | tuple) and len(data) == len(inputs):
        return {spec["name"]: item for spec, item in zip(inputs, data, strict=True)}
    raise ValueError(f"Pass a dict with the inputs {[spec['name'] for spec in inputs]}.")


def _from_columns(data: Any, inputs: Sequence[Spec]) -> dict[str, Any]:
    wanted = list(dict.fromkeys(column for spec in inputs for column in spec["columns"]))
    if (plain := _from_plain_columns(data, wanted, inputs)) is not None:
        return plain
    if isinstance(data, Mapping):
        data = {name: np.ravel(values) for name, values in data.items()}
    frame = pd.DataFrame(data)
    unnamed = list(frame.columns) == list(range(len(wanted)))
    frame = frame.set_axis([str(column) for column in frame.columns], axis=1)
    # LightGBM remembers a name with underscores for its spaces.
    respelled = {c: c.replace(" ", "_") for c in frame.columns if c not in wanted}
    frame = frame.rename(columns={c: own for c, own in respelled.items() if own not in frame})
    if missing := [column for column in wanted if column not in frame.columns]:
        if not unnamed:
            raise ValueError(f"The input lacks the columns {missing}.")
        frame = frame.set_axis(wanted, axis=1)
    return {spec["name"]: _stack(frame[list(spec["columns"])], spec) for spec in inputs}


def _from_plain_columns(
    data: Any, wanted: Sequence[str], inputs: Sequence[Spec]
) -> dict[str, Any] | None:
    """The same for a frame with the right names. Selecting frames costs more than a model's run."""
    if type(data) is not pd.DataFrame:
        return None
    places = {name: place for place, name in enumerate(data.columns.tolist())}
    if len(places) < data.shape[1] or any(type(name) is not str for name in places):
        return None
    if any(column not in places for column in wanted):
        return None
    dtypes = data.dtypes.tolist()
    is_numpy = [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes]
    matrix = data.to_numpy() if all(is_numpy) and len(set(dtypes)) == 1 else None

    def cells(columns: Sequence[str]) -> np.ndarray:
        own = [places[column] for column in columns]
        if matrix is not None and own:
            is_run = own == list(range(own[0], own[0] + len(own)))
            return np.asarray(matrix[:, own[0] : own[-1] + 1] if is_run else matrix[:, own])
        if len(own) == 1 and is_numpy[own[0]]:
            return np.asarray(data[columns[0]].to_numpy()[:, None])
        return np.asarray(data[list(columns)].to_numpy())

    return {spec["name"]: _in_rows(cells(spec["columns"]), spec) for spec in inputs}


def _stack(frame: pd.DataFrame, spec: Spec) -> np.ndarray:
    return _in_rows(frame.to_numpy(), spec)


def _in_rows(array: np.ndarray, spec: Spec) -> np.ndarray:
    """Lay a table's cells out as rows of the input's shape. A cell may hold a whole row."""
    if array.shape[1] == 1 and len(array) and isinstance(array[0, 0], list | tuple | np.ndarray):
        array = np.array(array[:, 0].tolist())
    row_shape = list(spec["shape"][1:])
    if -1 not in row_shape and math.prod(array.shape[1:]) == math.prod(row_shape):
        return array.reshape(len(array), *row_shape)
    return array


def from_tensors(outputs: Tensors, calling: Mapping[str, Any], data: Any) -> Any:
    """Return `outputs` in the form in which the source's pyfunc answers `data`."""
    chosen = {name: outputs[name] for name in calling["returned"] or outputs}
    if calling.get("object_strings", True):
        chosen = {n: a.astype(object) if a.dtype.kind == "U" else a for n, a in chosen.items()}
    if calling["log"]:
        with np.errstate(divide="ignore"):
            chosen = {name: np.log(array) for name, array in chosen.items()}
    form = calling["returns"]
    given_frame = isinstance(data, pd.DataFrame)
    if form == "frame" or (given_frame and calling["frame_for_frame"]):
        index = data.index if given_frame and calling["batched"] else None
        first = next(iter(chosen.values()))
        if calling["frame_columns"] is not None:
            return pd.DataFrame(first, index=index, columns=list(calling["frame_columns"]))
        if form == "tensor":
            return pd.DataFrame(first, index=index) if first.ndim <= 2 else first
        return pd.DataFrame({name: _as_column(array) for name, array in chosen.items()}, index)
    if form == "dict":
        return chosen
    return list(chosen.values()) if form == "list" else next(iter(chosen.values()))


def _as_column(array: np.ndarray) -> Any:
    return array.ravel() if array.ndim < 2 or array.size == len(array) else array.tolist()
