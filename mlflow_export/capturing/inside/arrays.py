"""Writes a script's arrays, lists, scalars, strings and DataFrames to one HDF5 file."""

from __future__ import annotations

import contextlib
import datetime
import io
import numbers
import os
import re
from collections import deque
from typing import Any

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather

from mlflow_export.capturing.inside.feeds import to_numpy
from mlflow_export.errors import summarize

_SECRET = re.compile(
    r"(^|_)(passw(or)?d|secret|(api|access|private)_?key|(api|access|auth|hf)_?token)($|_)", re.I
)
_SEQUENCES = (list, tuple, range, deque)
_TIMES = datetime.date | datetime.timedelta


class NotStorableError(Exception):
    """A value cannot be stored. The message is the reason, such as "its items differ in length"."""


def store(file: h5py.File, name: str, value: Any) -> str | None:
    """Write `value` under the key `name`, whole or not at all. Return any warning."""
    if isinstance(value, str | bytes) and (_SECRET.search(name) or name == "TOKEN"):
        raise NotStorableError("its name says that it is a secret")
    try:
        if isinstance(value, pd.DataFrame):
            return _store_frame(file.create_group(name, track_order=True), value)
        if hasattr(value, "tocsr"):
            _store_sparse(file.create_group(name), value.tocsr())
        else:
            _store_array(file, name, _to_array(value))
    except Exception as error:
        file.pop(name, None)
        if isinstance(error, NotStorableError):
            raise
        raise NotStorableError(f"HDF5 cannot hold it ({summarize(error, 150)})") from error
    return None


def as_metric(value: Any) -> float | None:
    if _is_tensor(value) and tuple(value.shape) == ():
        value = to_numpy(value)[()]
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, numbers.Real):
        return None
    return float(value)


def _is_tensor(value: Any) -> bool:
    is_ours = type(value).__module__.partition(".")[0] in ("torch", "tensorflow", "keras")
    return isinstance(value, np.ndarray) or (is_ours and hasattr(value, "numpy"))


def _to_array(value: Any) -> np.ndarray:
    if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _column(pd.Series(value))
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, value.data)
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        return _from_items(array.ravel().tolist(), array.shape) if array.dtype == object else array
    if _is_tensor(value):
        return _to_array(to_numpy(value))
    if isinstance(value, _SEQUENCES):
        return _from_sequence(value)
    if isinstance(value, str | bytes | numbers.Number | os.PathLike | _TIMES):
        return _from_items([value], ())
    name = type(value).__name__
    kind = "None" if value is None else f"{'an' if name[0] in 'AEIOUaeiou' else 'a'} {name}"
    raise NotStorableError(f"it is {kind}, not an array, a list, a scalar or a DataFrame")


def _from_sequence(values: Any) -> np.ndarray:
    items = [to_numpy(item) if _is_tensor(item) else item for item in values]
    if not any(isinstance(item, (*_SEQUENCES, np.ndarray)) for item in items):
        return _from_items(items, (len(items),))
    rows = [_to_array(item) for item in items]
    if len({row.shape for row in rows}) > 1:
        raise NotStorableError("its items differ in length")
    if len({row.dtype.kind in "biufc" for row in rows}) > 1:
        raise NotStorableError("it mixes numbers with other values")
    return np.stack(rows)


def _from_items(items: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    """Texts stay Python objects. Among them a missing value is empty, and among numbers NaN."""
    items = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    missing = [pd.api.types.is_scalar(item) and bool(pd.isna(item)) for item in items]
    kinds = {type(item) for item, gap in zip(items, missing, strict=True) if not gap}

    def filled(gap_value: Any) -> list[Any]:
        return [gap_value if gap else item for item, gap in zip(items, missing, strict=True)]

    if all(issubclass(kind, numbers.Number | np.bool_) for kind in kinds):
        array = np.array(filled(np.nan))
        if array.dtype == object and any(issubclass(kind, int) for kind in kinds):
            raise NotStorableError("it holds a whole number of more than 64 bits")
        return (array.astype(float) if array.dtype == object else array).reshape(shape)
    if all(issubclass(kind, str) for kind in kinds) or kinds == {bytes}:
        texts = [item if isinstance(item, bytes) else str.__str__(item) for item in filled("")]
        return np.array(texts, dtype=object).reshape(shape)
    if all(issubclass(kind, datetime.date) for kind in kinds):
        return _column(pd.Series(pd.to_datetime(items, utc=True))).reshape(shape)
    if all(issubclass(kind, datetime.timedelta) for kind in kinds):
        return pd.to_timedelta(items).to_numpy().reshape(shape)
    names = ", ".join(sorted(kind.__name__ for kind in kinds)[:5])
    raise NotStorableError(f"its items ({names}) are not all numbers or all texts")


def _column(series: pd.Series) -> np.ndarray:
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        series = series.dt.tz_convert(None)
    if isinstance(series.dtype, np.dtype) and series.dtype != object:
        return series.to_numpy()
    spelled = (pd.Interval, pd.Period)
    items = [str(item) if isinstance(item, spelled) else item for item in series.tolist()]
    return _from_items(items, (len(items),))


def _store_array(group: h5py.Group, name: str, array: np.ndarray) -> None:
    if array.dtype.kind in "mM":
        group.create_dataset(name, data=array.astype(np.int64)).attrs["dtype"] = str(array.dtype)
    elif array.dtype.kind in "OUT":
        group.create_dataset(name, data=array.astype(object), dtype=h5py.string_dtype())
    else:
        group.create_dataset(name, data=array)


def _store_sparse(group: h5py.Group, matrix: Any) -> None:
    group.attrs.update(type="csr_matrix", shape=matrix.shape)
    for part in ("data", "indices", "indptr"):
        group[part] = getattr(matrix, part)


def _store_frame(group: h5py.Group, frame: pd.DataFrame) -> str | None:
    """A dataset for each column, for any HDF5 reader, and the whole frame in Arrow's format.

    HDF5 has no dates, categories or missing values; pandas restores them from the Arrow copy.
    """
    group.attrs["type"] = "DataFrame"
    plain = frame.copy(deep=False)
    categories, objects = group.create_group(".categories"), group.create_group(".objects")
    for position, (name, series) in enumerate(frame.items()):
        if series.dtype == object:  # pandas would read texts back as `str`, with NaN for None
            objects[str(position)] = np.flatnonzero([item is None for item in series])
        elif isinstance(series.dtype, pd.CategoricalDtype) and not _arrow_keeps(series):
            categories[str(position)] = _to_arrow(pd.DataFrame({"v": series.cat.categories}))
            categories[str(position)].attrs["ordered"] = series.cat.ordered
            plain.isetitem(position, series.cat.codes)
        key = re.sub(r"^\.|[/%\0]", lambda match: f"%{ord(match[0]):02X}", str(name)) or "%"
        with contextlib.suppress(NotStorableError, ValueError, TypeError):  # a column of lists, say
            _store_array(group, key, _column(series))
    plain.columns = _plain_labels(plain.columns, are_columns=True)
    plain.index = _plain_labels(plain.index, are_columns=False)
    group[".arrow"] = _to_arrow(plain)
    back = _read_frame(group)
    if not (back.equals(frame) and back.columns.equals(frame.columns)):
        return "it is stored, but reads back with other types than it has"
    return None


def _plain_labels(labels: pd.Index, are_columns: bool) -> pd.Index:
    """`crosstab` and `groupby` label by categories and intervals, not all of which read back."""
    if isinstance(labels, pd.MultiIndex):
        return labels.set_levels([_plain_labels(level, are_columns) for level in labels.levels])
    if isinstance(labels, pd.CategoricalIndex) and (
        are_columns or isinstance(labels.categories, pd.IntervalIndex)
    ):
        labels = pd.Index(labels.tolist(), name=labels.name)
    return labels.astype(str) if are_columns and isinstance(labels, pd.IntervalIndex) else labels


def _arrow_keeps(series: pd.Series) -> bool:
    """Categories that are intervals, as `pd.cut` makes them, do not come back; nor with no rows."""
    return len(series) > 0 and series.cat.categories.dtype in (
        np.dtype("int64"),
        pd.Index([""]).dtype,
    )


def _to_arrow(frame: pd.DataFrame) -> np.ndarray:
    buffer = io.BytesIO()
    try:
        pyarrow.feather.write_feather(pa.Table.from_pandas(frame), buffer, compression="zstd")
    except (pa.ArrowException, ValueError, TypeError) as error:
        reason = str(error.args[-1])[:150] if error.args else type(error).__name__
        raise NotStorableError(
            f"it has repeated column names or a column of mixed values ({reason})"
        ) from error
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def _read_frame(group: h5py.Group) -> pd.DataFrame:
    """Read a frame back, as `read_frame` in docs/capture.md does."""
    frame = pd.read_feather(io.BytesIO(group[".arrow"][()]))
    for position, stored in group[".categories"].items():
        categories = pd.read_feather(io.BytesIO(stored[()]))["v"].array
        codes, ordered = frame.iloc[:, int(position)], bool(stored.attrs["ordered"])
        frame.isetitem(int(position), pd.Categorical.from_codes(codes, categories, ordered))
    for position, nones in group[".objects"].items():
        column = frame.iloc[:, int(position)].astype(object)
        column = column.where(column.notna(), float("nan"))
        column.iloc[nones[()]] = None
        frame.isetitem(int(position), column)
    return frame
