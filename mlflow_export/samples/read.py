"""Reads a file of samples."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.errors import UsageError, summarize
from mlflow_export.manifest import TensorSpec
from mlflow_export.samples.cases import read_npz
from mlflow_export.samples.specs import Data


def read_samples(path: Path, inputs: Sequence[TensorSpec] | None) -> Data:
    """Return the file's content. `inputs`, where they are known, settle how to read it."""
    texts = {c: str for s in inputs or () if s.dtype == "string" for c in s.columns or ()}
    try:
        match path.suffix.lower():
            case ".npy":
                return np.load(path, allow_pickle=False)
            case ".npz":
                return read_npz(path)
            case ".parquet":
                return pd.read_parquet(path)
            case ".csv":
                return pd.read_csv(path, dtype=texts, float_precision="round_trip")
            case ".json":
                return _from_json(json.loads(path.read_text("utf-8")))
    except Exception as error:
        raise UsageError(f"Cannot read the samples in {path}: {summarize(error)}") from error
    raise UsageError(f"Cannot read {path}: samples are .npy, .npz, .csv, .json or .parquet files.")


def _from_json(content: Any) -> Data:
    if isinstance(content, dict):
        return {name: np.asarray(values) for name, values in content.items()}
    if content and isinstance(content[0], dict):
        return pd.DataFrame(content)
    return np.asarray(content)
