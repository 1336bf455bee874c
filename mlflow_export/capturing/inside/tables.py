"""The input of a captured model that takes a table: its rows, and the signature that they show."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import ModelSignature, infer_signature

from mlflow_export.capturing.inside.feeds import feed_of

Answer = Callable[[Any], Any]


def find_input(
    model: Any, answer: Answer, names: Sequence[str] | None, count: int | None
) -> tuple[Any, ModelSignature | None]:
    """The rows that `model` received and their signature, or else one from its feature names."""
    rows = _without_unused_columns(_as_samples(feed_of(model).rows), answer)
    if rows is not None and (signature := _signature(rows, answer)) is not None:
        return rows, signature
    if names is not None:
        return None, _signature(pd.DataFrame(0.0, range(2), list(names)), answer)
    return None, None if count is None else _signature(np.zeros((2, count)), answer)


def _as_samples(rows: Any) -> Any:
    """Convert the rows to types that both a signature and a samples file can hold."""
    if isinstance(rows, pd.DataFrame) and not all(isinstance(name, str) for name in rows.columns):
        rows = rows.to_numpy()
    if isinstance(rows, pd.DataFrame):
        return pd.DataFrame({name: _plain(rows[name].reset_index(drop=True)) for name in rows})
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
    # MLflow's pyfunc refuses NA in a column of integers, even in an optional one.
    if hasattr(column.dtype, "numpy_dtype") and column.dtype.kind in "biuf":
        return column.astype("float64" if column.hasnans else column.dtype.numpy_dtype)
    return column.infer_objects() if column.dtype == object else column


def _without_unused_columns(rows: Any, answer: Answer) -> Any:
    """Scripts pass a whole table to a pipeline that picks from it, with dates or lists unused."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    odd = [name for name in rows if not _has_tensor(rows[name])]
    with contextlib.suppress(Exception):
        if odd:
            fewer = rows.drop(columns=odd)
            np.testing.assert_array_equal(_dense(answer(fewer.copy())), _dense(answer(rows.copy())))
            return fewer
    return rows


def _has_tensor(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf" or all(isinstance(cell, str) for cell in column.dropna())


def _dense(answer: Any) -> np.ndarray:
    return np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer)


def _signature(rows: Any, answer: Answer) -> ModelSignature | None:
    try:
        answered = answer(rows.copy())
        if isinstance(rows, pd.DataFrame):
            rows = rows.astype({n: object for n in rows if rows[n].dtype == "category"})
        inputs = infer_signature(rows).inputs
    except Exception as error:
        print(f"No signature from rows of shape {rows.shape}: {type(error).__name__}: {error}")
        return None
    with contextlib.suppress(Exception):
        return ModelSignature(inputs, infer_signature(answered).inputs)
    return ModelSignature(inputs)
