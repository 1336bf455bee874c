"""Reads a file of samples, however it was saved. Nothing in it is ever unpickled."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mlflow_export.errors import UsageError, summarize
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples.cells import SampleError
from mlflow_export.samples.columns import positions_as_names
from mlflow_export.samples.read import binary, delimited, documents, workbook
from mlflow_export.samples.specs import Data
from mlflow_export.system.textfile import read_text

_FORMATS = "Save them as .csv, .json, .jsonl, .xlsx, .parquet, .npy or .npz."
_DELIMITED = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ""}
_JSON = {".json", ".jsonl", ".ndjson"}
_BINARY = {".npy", ".npz", ".parquet", ".xlsx"}
_PICKLES = {".pkl", ".pickle", ".joblib", ".pt", ".pth"}
_PICKLE = f"it is a pickle, which can run code when it is read, and so never is. {_FORMATS}"


def read_samples(path: Path, inputs: Sequence[TensorSpec] | None) -> Data:
    """Return the file's content. `inputs`, where they are known, settle how to read it."""
    try:
        data = _read(path, inputs or None)
    except UsageError:
        raise
    except SampleError as error:
        raise UsageError(f"Cannot read the samples in {path}: {error}") from None
    except OSError as error:
        reason = error.strerror or summarize(error, 200)
        raise UsageError(f"Cannot read the samples in {path}: {reason}. Check the file.") from error
    except Exception as error:  # each format's library has errors of its own for a damaged file
        raise UsageError(
            f"Cannot read the samples in {path}: the file is damaged or cut short "
            f"({summarize(error, 200)}). Save it again."
        ) from error
    if not inputs and isinstance(data, pd.DataFrame):
        unnamed = list(data.columns) == positions_as_names(data.shape[1])
        if unnamed and all(dtype.kind in "iuf" for dtype in data.dtypes):
            return data.to_numpy()
    return data


def _read(path: Path, inputs: Sequence[TensorSpec] | None) -> Data:
    """Binary formats are known by their first bytes, because files get renamed."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise SampleError(f"it is not a file. {_FORMATS}")
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise SampleError("the file is empty. Save at least one row in it.")
    if start.startswith(b"\x93NUMPY"):
        return binary.read_npy(path, inputs)
    if start.startswith(b"PAR1") and suffix not in _DELIMITED - {""}:
        return binary.read_parquet(path, inputs)
    if suffix in _PICKLES or re.match(rb"\x80[\x02-\x05]", start):
        raise SampleError(_PICKLE)
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" in archive.namelist():
                return workbook.read_xlsx(path, archive, inputs)
            if all(name.endswith(".npy") for name in archive.namelist()):
                return binary.read_npz(path, archive, inputs)
        raise SampleError(f"it is an archive, but neither a workbook nor arrays. {_FORMATS}")
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise SampleError("it is an old or encrypted workbook. Save it as .xlsx, with no password.")
    if suffix in _BINARY:
        raise SampleError(f"its content is not {suffix}. Give it the extension of what it holds.")
    if suffix not in _DELIMITED | _JSON:
        raise SampleError(f"{suffix} is not a format for samples. {_FORMATS}")
    text = _without_fence(read_text(path, "the samples"))
    if suffix in _JSON or re.match(r'\s*(\{\s*"|\[\s*[\[{])', text):
        return documents.read_json(text, f"the samples in {path}", inputs)
    return delimited.read_delimited(text, suffix, inputs)


def _without_fence(text: str) -> str:
    """Drop a Markdown code fence, keeping the numbers of the lines."""
    if (opening := re.match(r"```\w*(?=\n)", text)) and text.rstrip().endswith("\n```"):
        return text.rstrip()[opening.end() : -3]
    return text
