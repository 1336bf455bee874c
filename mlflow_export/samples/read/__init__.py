"""Reads a file of samples, however it was saved. Nothing in it is ever unpickled.

`read_file` needs no model, and raises for what is wrong with the file itself. Its result's
`for_inputs` then chooses and types what a model takes.
"""

from __future__ import annotations

import contextlib
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from mlflow_export.errors import UsageError, summarize
from mlflow_export.records.manifest import DYNAMIC
from mlflow_export.samples.cells import SampleError
from mlflow_export.samples.columns import positions_as_names, wanted_columns
from mlflow_export.samples.fit import has_rows
from mlflow_export.samples.read import binary, delimited, documents, limits, workbook
from mlflow_export.samples.read.content import Content, Inputs
from mlflow_export.samples.specs import Data
from mlflow_export.samples.truth import TruthColumn
from mlflow_export.system.scratch import is_scratch
from mlflow_export.system.textfile import TextFile

_EVERY_ROW = sys.maxsize // 2
_FORMATS = "Save them as .csv, .json, .jsonl, .xlsx, .parquet, .npy or .npz."
_DELIMITED = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ""}
_JSON = {".json", ".jsonl", ".ndjson"}
_BINARY = {".npy", ".npz", ".parquet", ".xlsx"}
_PICKLES = {".pkl", ".pickle", ".joblib", ".pt", ".pth"}
_PICKLE = f"it is a pickle, which can run code when it is read, and so never is. {_FORMATS}"


def read_file(path: Path, every_row: bool = False) -> Content:
    """Holds one row more than is used, where there is one, to show that there are more."""
    with _errors(path):
        return _read(path, _EVERY_ROW if every_row else limits.MAX_ROWS + 1)


def read_samples(
    path: Path,
    inputs: Inputs,
    warnings: list[str] | None = None,
    every_row: bool = False,
    truth: TruthColumn | None = None,
) -> Data:
    """The first rows of the file, for these inputs. `warnings` is told if there are more.

    `truth` is given its column, which is then no part of the rows.
    """
    if inputs and (not has_rows(inputs) or len(wanted_columns(inputs)) > limits.MAX_ROWS):
        every_row = True  # a long list may be something other than rows
    with _errors(path):
        data = read_file(path, every_row).for_inputs(inputs or None, truth)
        if truth is not None:
            truth.require_found()
    if not inputs and isinstance(data, pd.DataFrame):
        unnamed = list(data.columns) == positions_as_names(data.shape[1])
        if unnamed and all(dtype.kind in "iuf" for dtype in data.dtypes):
            data = data.to_numpy()
    parts = data.values() if isinstance(data, Mapping) else [data]
    long = [part for part in parts if part.ndim and len(part) > limits.MAX_ROWS]
    if every_row or not long:
        return data
    if any(_may_be_one_row(part, inputs) for part in long):
        return read_samples(path, inputs, every_row=True, truth=truth)
    if warnings is not None:
        warnings.append(f"Only the first {limits.MAX_ROWS:,} rows of the samples were read.")
    if truth is not None and truth.cells is not None:
        truth.cells = truth.cells[: limits.MAX_ROWS]
    if isinstance(data, Mapping):
        return {name: a[: limits.MAX_ROWS] if a.ndim else a for name, a in data.items()}
    return data[: limits.MAX_ROWS]


def _may_be_one_row(part: np.ndarray | pd.DataFrame, inputs: Inputs) -> bool:
    """A sound of 16,000 values may be saved without a batch axis, and must not be cut."""
    return any(
        len(spec.shape) == part.ndim + 1
        and (spec.shape[1] == DYNAMIC or spec.shape[1] > limits.MAX_ROWS)
        for spec in inputs or ()
    )


@contextlib.contextmanager
def _errors(path: Path) -> Iterator[None]:
    what = "Cannot read the samples" if is_scratch(path) else f"Cannot read the samples in {path}"
    try:
        yield
    except UsageError:
        raise
    except SampleError as error:
        raise UsageError(f"{what}: {error}") from None
    except MemoryError:
        raise UsageError(f"{what}: there is not enough memory. Save a part of it.") from None
    except OSError as error:
        reason = error.strerror or summarize(error, 200)
        raise UsageError(f"{what}: {reason}. Check the file.") from error
    except Exception as error:  # each format's library has errors of its own for a damaged file
        raise UsageError(
            f"{what}: the file is damaged or cut short ({summarize(error, 200)}). Save it again."
        ) from error


def _read(path: Path, most: int) -> Content:
    """Binary formats are known by their first bytes, because files get renamed."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise SampleError(f"it is not a file. {_FORMATS}")
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise SampleError("the file is empty. Save at least one row in it.")
    if start.startswith(b"\x93NUMPY"):
        return binary.read_npy(path, most)
    if start.startswith(b"PAR1") and suffix not in _DELIMITED - {""}:
        return binary.read_parquet(path, most)
    if suffix in _PICKLES or re.match(rb"\x80[\x02-\x05]", start):
        raise SampleError(_PICKLE)
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" in archive.namelist():
                return workbook.read_xlsx(path, archive, most)
            if all(name.endswith(".npy") for name in archive.namelist()):
                return binary.read_npz(path, archive, most)
        raise SampleError(f"it is an archive, but neither a workbook nor arrays. {_FORMATS}")
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise SampleError("it is an old or encrypted workbook. Save it as .xlsx, with no password.")
    if suffix in _BINARY:
        raise SampleError(f"its content is not {suffix}. Give it the extension of what it holds.")
    if suffix not in _DELIMITED | _JSON:
        raise SampleError(f"{suffix} is not a format for samples. {_FORMATS}")
    text = TextFile(path, "the samples")
    if suffix in _JSON or re.match(r'(```\w*)?\s*(\{\s*"|\[\s*[\[{])', text.text(4096)):
        return documents.read_json(text, most)
    return delimited.read_delimited(text, most)
