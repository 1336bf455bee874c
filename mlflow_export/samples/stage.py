"""Turns the `samples` argument into a file that a worker can read, and fingerprints it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.errors import UsageError, suggest, summarize
from mlflow_export.runtime.blanks import RESERVED, spelled
from mlflow_export.runtime.session import cast
from mlflow_export.samples.cases import write_npz
from mlflow_export.system.hashes import file_hash, folder_hashes


def stage_samples(samples: Any, work: Path) -> Path:
    """Return the path that `samples` is, or write its data to a file in `work`."""
    if isinstance(samples, str | os.PathLike):
        path = Path(samples).expanduser().absolute()
        if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on an overlong name
            siblings = [p.name for p in path.parent.glob("*")] if path.parent.is_dir() else []
            hint = suggest(path.name, siblings) if siblings else "Check the path."
            raise UsageError(f"The samples {path} do not exist. {hint}")
        return path
    try:
        return _write(samples, work)
    except Exception as error:
        raise UsageError(
            f"Cannot use this {type(samples).__name__} as samples ({summarize(error, 200)}). "
            "Pass a DataFrame, an array, a dict of arrays, or a file's path."
        ) from error


def fingerprint(path: Path) -> str:
    try:
        if path.is_dir():
            return hashlib.sha256(json.dumps(folder_hashes(path)).encode()).hexdigest()
        return file_hash(path)
    except OSError as error:
        raise UsageError(f"Cannot read the samples {path}: {error.strerror}.") from error


def _write(samples: Any, work: Path) -> Path:
    if isinstance(samples, list) and samples and isinstance(samples[0], Mapping):
        samples = _from_records(samples)
    if isinstance(samples, pd.DataFrame):
        frame = samples.set_axis([str(column) for column in samples.columns], axis=1)
        frame = pd.concat([_storable(column) for _, column in frame.items()], axis=1)
        frame.to_parquet(path := work / "samples.parquet", index=False)
    elif isinstance(samples, Mapping):
        write_npz(path := work / "samples.npz", {str(k): _plain(v) for k, v in samples.items()})
    else:
        np.save(path := work / "samples.npy", _plain(samples), allow_pickle=False)
    return path


def _from_records(records: list[Mapping[Any, Any]]) -> pd.DataFrame:
    """Left to infer a type, pandas makes NaN of a None among texts."""
    frame = pd.DataFrame(records)
    for name, cells in pd.DataFrame(records, dtype=object).items():
        if {str, type(None)} <= set(map(type, cells)):
            frame[name] = cells
    return frame


def _storable(column: pd.Series) -> pd.Series:
    """Parquet holds no column that mixes text with other values, so that one becomes text."""
    if column.dtype == object and any(isinstance(cell, str) for cell in column):
        return pd.Series(_as_texts(column), column.index, object, column.name)
    return column


def _plain(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # a torch tensor
        values = values.detach().cpu()
    array = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        array = np.array(values, dtype=object)  # or a NaN among texts would be "nan"
    if array.dtype.kind not in "OT":
        return array
    is_text = any(isinstance(item, str) for item in array.flat)
    return _as_texts(array).astype(str) if is_text else cast(array, "float64")


def _as_texts(values: Any) -> np.ndarray:
    """No file tells None from NaN, as a pipeline does, so they are spelled out for `fit`."""
    return np.vectorize(str, "O")(spelled(values, {**RESERVED, "empty": ""}))
