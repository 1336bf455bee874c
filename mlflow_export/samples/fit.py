"""Fits samples or an input example to a model's inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.errors import UsageError
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime import blanks
from mlflow_export.runtime.column_types import require_held
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import cast, shape_fits
from mlflow_export.samples import columns
from mlflow_export.samples.cells import Column, SampleError, is_word, quoted, tidy
from mlflow_export.samples.date_cells import read_dates
from mlflow_export.samples.specs import Data

_MAX_TEXT_BYTES = 2 << 30


def has_rows(inputs: Sequence[TensorSpec]) -> bool:
    """Whether all inputs share a first axis, which can then count rows."""
    return all(len(s.shape) > 0 and s.shape[0] == inputs[0].shape[0] for s in inputs)


def fit(
    data: Data,
    inputs: Sequence[TensorSpec],
    what: str,
    categories: Mapping[str, Sequence[Any]] | None = None,
) -> Tensors:
    """Return `data` as one tensor an input. `what` names the data in errors.

    A text that differs from one of its input's `categories` only in padding, or in how its accents
    are stored, becomes that category.
    """
    try:
        found = _by_input(data, inputs)
        tensors = {
            spec.name: _shaped(_typed(found[spec.name], spec), spec, has_rows(inputs))
            for spec in inputs
        }
        if any(array.size == 0 for array in tensors.values()):
            raise SampleError("there are no rows. Give at least one.")
        if has_rows(inputs) and len({len(array) for array in tensors.values()}) > 1:
            counts = ", ".join(f"{quoted(name)} has {len(a)}" for name, a in tensors.items())
            raise SampleError(f"the inputs have different numbers of rows: {counts}.")
    except SampleError as error:
        raise UsageError(f"Cannot use {what}: {error}") from None
    return {n: _respelled(a, (categories or {}).get(n, ())) for n, a in tensors.items()}


def select(frame: pd.DataFrame, inputs: Sequence[TensorSpec] | None) -> pd.DataFrame:
    """The columns that the model takes, under its names and in its order."""
    if frame.empty:
        raise SampleError("there are no rows. Give at least one.")
    head = frame.head(columns.PEEKED_ROWS)
    chosen = columns.choose_columns(
        [str(name) for name in frame.columns], lambda p: head.iloc[:, p].tolist(), inputs
    )
    return frame.iloc[:, [p for _, p in chosen]].set_axis([name for name, _ in chosen], axis=1)


def choose_arrays(arrays: Mapping[str, Any], inputs: Sequence[TensorSpec]) -> dict[str, Any]:
    """The arrays that the model takes, under its names for them, or else the one that holds all."""
    names = [str(name) for name in arrays]
    values = list(arrays.values())
    for wanted in ([spec.name for spec in inputs], list(columns.wanted_columns(inputs))):
        if wanted and len(found := columns.match_names(names, wanted)) == len(wanted):
            return {name: values[position] for name, position in found.items()}
    if len(inputs) > 1 and names == [f"arr_{number}" for number in range(len(inputs))]:
        return {spec.name: array for spec, array in zip(inputs, values, strict=True)}
    if wanted and (found or not any(spec.columns for spec in inputs)):
        raise columns.lacking("inputs", [name for name in wanted if name not in found], names)
    shape = (DYNAMIC, len(wanted)) if wanted else inputs[0].shape
    left = [p for p, name in enumerate(names) if not columns.is_label_name(name)]
    if len(left) > 1:
        left = [p for p in left if shape_fits(np.shape(values[p]), shape, any_batch=True)]
    if len(left) == 1 or len(names) == 1:
        return {names[p]: values[p] for p in left or [0]}
    if not left and all(np.ndim(array) == 1 for array in values):
        return dict(zip(names, values, strict=True))  # a table, column by column
    raise SampleError(
        f"the model takes one array of shape {shape}, and it is not clear which of "
        f"{columns.listed(names)} that is. Name it {quoted(inputs[0].name)}, or remove the others."
    )


def _by_input(data: Any, inputs: Sequence[TensorSpec]) -> Mapping[str, Any]:
    by_column = any(spec.columns for spec in inputs)
    if isinstance(data, Mapping):
        data = choose_arrays(data, inputs)
        if list(data) == [spec.name for spec in inputs]:
            return data
        if len(data) == 1:
            (data,) = data.values()
        elif len({np.size(values) for values in data.values()}) > 1:
            raise SampleError(f"the columns {columns.listed(data)} differ in length.")
        else:
            data = pd.DataFrame({name: np.ravel(values) for name, values in data.items()})
    if not isinstance(data, pd.DataFrame):
        array = data.toarray() if hasattr(data, "toarray") else np.asarray(data)
        if not by_column and len(inputs) == 1:
            return {inputs[0].name: array}
        if not by_column or array.ndim > 2:
            raise SampleError(
                f"the model takes {columns.listed(columns.wanted_columns(inputs))}, and this is "
                f"one array of shape {array.shape}. Give each under its name, as in an .npz file."
            )
        one_column = len(columns.wanted_columns(inputs)) == 1 and array.ndim < 2
        data = pd.DataFrame(array.reshape(-1, 1) if one_column else np.atleast_2d(array))
    frame = select(data, inputs)
    if not by_column and len(inputs) == 1:
        return {inputs[0].name: _cells(frame, inputs[0])}
    return {s.name: _cells(frame[list(s.columns or (s.name,))], s) for s in inputs}


def _cells(frame: pd.DataFrame, spec: TensorSpec) -> np.ndarray:
    """A table's cells as one array. A cell may hold a whole row."""
    array = frame.to_numpy()
    if frame.shape[1] == 1 and isinstance(array[0, 0], list | tuple | np.ndarray):
        try:
            return np.array([_nested_lists(cell) for cell in array[:, 0]])
        except ValueError:
            raise SampleError(
                f"the rows of {quoted(spec.name)} differ in length. Pad them to one length."
            ) from None
    return array


def _nested_lists(cell: Any) -> Any:
    """Parquet gives a matrix as an array of arrays, which NumPy does not stack."""
    if isinstance(cell, np.ndarray) and cell.dtype.kind == "O":
        return [_nested_lists(item) for item in cell]
    return cell


def _in_graphs_spelling(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """A file has one kind of null, which is the model's missing value, whichever that is.

    Rows that were given in Python come with their None and NaN in the reserved spellings.
    """
    if array.dtype.kind not in "OU":
        return array
    own = spec.blanks.model_dump() if spec.blanks else {}
    changes = {text: own.get(kind) for kind, text in blanks.RESERVED.items()}
    changes |= {"": own["empty"]} if own else {}
    items = array.ravel().tolist()
    if not any(isinstance(item, str) and item in changes for item in items):
        return array
    result = np.empty(len(items), object)
    result[:] = [changes.get(item, item) if isinstance(item, str) else item for item in items]
    return result.reshape(array.shape)


def _typed(values: Any, spec: TensorSpec) -> np.ndarray:
    array = _in_graphs_spelling(np.asarray(values), spec)
    name = quoted(spec.name)
    if spec.unit is not None:
        return _as_dates(array, spec.name, spec.unit)
    if array.dtype.kind in "cmMV" and spec.dtype != "string":
        raise SampleError(f"{name} must be {spec.dtype}, and is {array.dtype}. Convert it first.")
    if array.dtype.kind == "O":
        longest = max((len(item) for item in array.flat if isinstance(item, str)), default=0)
        if 4 * longest * array.size > _MAX_TEXT_BYTES:
            raise SampleError(
                f"{array.size:,} texts of up to {longest:,} characters in {name} are more than the "
                f"limit of {_MAX_TEXT_BYTES >> 30} GB. Use fewer rows."
            )
    if spec.dtype != "string" and array.dtype.kind in "OUS":
        for position, item in enumerate(array.flat):
            if isinstance(item, str) and (is_word(item) or spec.dtype == "bool"):
                row = position // (array.size // len(array)) if array.ndim else 0
                raise SampleError(
                    f"{name} must be {spec.dtype}, and row {row} holds the text {quoted(item)}. "
                    "Correct it."
                )
    try:
        with np.errstate(over="raise"):
            array = cast(array, spec.dtype)
        require_held(array, spec.nullable)
    except (TypeError, ValueError, ArithmeticError) as error:
        wanted = spec.nullable or spec.dtype
        raise SampleError(f"{name} must be {wanted}, but: {error}. Correct it.") from None
    return array


def _as_dates(array: np.ndarray, name: str, unit: str) -> np.ndarray:
    cells = list(array.flat) if array.dtype.kind in "mM" else array.ravel().tolist()
    dates = read_dates(Column(name, cells, "row {}".format), f"datetime64[{unit}]")
    return dates.view(np.int64).reshape(array.shape)


def _shaped(array: np.ndarray, spec: TensorSpec, rows: bool) -> np.ndarray:
    """Add an axis that goes without saying, or fold flat rows. No axis is ever transposed."""
    row = spec.shape[1:]
    if shape_fits(array.shape, spec.shape, any_batch=rows):
        return array
    if rows and shape_fits(array.shape, row, any_batch=False):
        return array[np.newaxis]
    if rows and array.ndim and DYNAMIC not in row and math.prod(array.shape[1:]) == math.prod(row):
        sizes = [size for size in array.shape[1:] if size != 1]
        if array.ndim <= 2 or sizes == [size for size in row if size != 1]:
            return array.reshape(len(array), *row)
    if not spec.shape and array.size == 1:
        return array.reshape(())
    permuted = array.ndim > 2 and sorted(array.shape[1:]) == sorted(row)
    raise SampleError(
        f"{quoted(spec.name)} has shape {array.shape}, and the model takes {spec.shape}. "
        + ("Put the axes in the model's order." if permuted else "Give rows of that shape.")
    )


def _respelled(array: np.ndarray, categories: Sequence[Any]) -> np.ndarray:
    if array.dtype.kind != "U" or not len(categories):
        return array
    known = {str(category) for category in categories if isinstance(category, str)}
    by_tidy = {tidy(category): category for category in sorted(known) if tidy(category)}
    texts = [t if t in known else by_tidy.get(tidy(t), t) for t in array.ravel().tolist()]
    return np.array(texts, dtype=str).reshape(array.shape)
