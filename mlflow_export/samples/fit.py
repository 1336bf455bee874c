"""Fits samples or an input example to a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mlflow_export.errors import UsageError
from mlflow_export.manifest import TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import cast, shape_fits
from mlflow_export.runtime.tables import to_tensors
from mlflow_export.samples.specs import Data


def has_rows(inputs: Sequence[TensorSpec]) -> bool:
    """Whether all inputs share a first axis, which can then count rows."""
    return all(len(s.shape) > 0 and s.shape[0] == inputs[0].shape[0] for s in inputs)


def fit(data: Data, inputs: Sequence[TensorSpec], what: str) -> Tensors:
    """Return `data` as one tensor an input. `what` names the data in errors."""
    try:
        found = to_tensors(data, [spec.model_dump() for spec in inputs])
    except (TypeError, ValueError) as error:
        raise UsageError(f"Cannot use {what}: {error} It has {_describe(data)}.") from error
    tensors = {}
    for spec in inputs:
        if spec.name not in found:
            raise UsageError(f"Cannot use {what}: no input '{spec.name}' in {_describe(data)}.")
        try:
            array = cast(found[spec.name], spec.dtype)
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"Cannot use {what}: '{spec.name}' must be {spec.dtype}, but {error}."
            ) from error
        if has_rows(inputs) and shape_fits(array.shape, spec.shape[1:], any_batch=False):
            array = array[np.newaxis]
        if not shape_fits(array.shape, spec.shape, any_batch=has_rows(inputs)):
            raise UsageError(
                f"Cannot use {what}: '{spec.name}' has shape {array.shape}, "
                f"and the model takes {spec.shape}."
            )
        tensors[spec.name] = array
    if any(array.size == 0 for array in tensors.values()):
        raise UsageError(f"Cannot use {what}: there are no rows. Give at least one.")
    if has_rows(inputs) and len({len(array) for array in tensors.values()}) > 1:
        raise UsageError(f"Cannot use {what}: the inputs have different numbers of rows.")
    return tensors


def _describe(data: Data) -> str:
    if isinstance(data, pd.DataFrame):
        return f"the columns {list(data.columns)[:20]}"
    if isinstance(data, Mapping):
        return f"the arrays {list(data)[:20]}"
    return f"an array of shape {np.shape(data)}"
