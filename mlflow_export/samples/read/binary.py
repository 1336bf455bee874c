"""NumPy and Parquet files. What a file says of its size is checked before it is unpacked."""

from __future__ import annotations

import itertools
import math
import os
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mlflow_export.samples.cells import SampleError
from mlflow_export.samples.fit import choose_arrays, select
from mlflow_export.samples.read import limits
from mlflow_export.samples.read.content import Inputs
from mlflow_export.samples.read.limits import require_at_most
from mlflow_export.samples.specs import Data
from mlflow_export.samples.truth import TruthColumn
from mlflow_export.system.textfile import MAX_DEPTH

_UNPACKED = "bytes when unpacked"
_NULLABLE = re.compile(r"boolean|(U?Int|Float)\d+")


@dataclass(frozen=True)
class Stored:
    """Data from a format that has types of its own."""

    data: Data
    index: tuple[str, ...] = ()
    """The columns that pandas wrote for an index."""

    def for_inputs(self, inputs: Inputs, truth: TruthColumn | None = None) -> Data:
        if truth is not None and isinstance(self.data, pd.DataFrame):
            rest = truth.out_of_frame(self.data, inputs)
            return Stored(rest, tuple(n for n in self.index if n in rest)).for_inputs(inputs)
        if truth is not None and isinstance(self.data, Mapping):
            return Stored(truth.out_of_arrays(self.data, inputs)).for_inputs(inputs)
        if isinstance(self.data, pd.DataFrame):
            return select(self.data if inputs else self.data.drop(columns=[*self.index]), inputs)
        if isinstance(self.data, np.ndarray) or inputs is None:
            return self.data
        return choose_arrays(self.data, inputs)


def read_npy(path: Path, most: int) -> Stored:
    with path.open("rb") as file:
        array = _read_array(file, path.stat().st_size, most)
    return Stored(pd.DataFrame(array.ravel()) if array.dtype.names else array)


def read_npz(path: Path, archive: zipfile.ZipFile, most: int) -> Stored:
    members = archive.infolist()
    if not members:
        raise SampleError("it holds no arrays. Save at least one row in it.")
    require_at_most(len(members), limits.MAX_ARRAYS, "arrays")
    require_at_most(sum(member.file_size for member in members), limits.MAX_ARRAY_BYTES, _UNPACKED)
    arrays = {}
    for member in members:
        with archive.open(member) as file:
            name = member.filename.removesuffix(".npy")
            arrays[name] = _read_array(file, member.file_size, most)
    if {"format", "shape", "data"} <= arrays.keys():
        return Stored(_read_sparse(path, arrays, most))
    return Stored(arrays["arr_0"] if list(arrays) == ["arr_0"] else arrays)


def read_parquet(path: Path, most: int) -> Stored:
    metadata = pq.read_metadata(path)
    leaves = [metadata.schema.column(number) for number in range(metadata.num_columns)]
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(len(leaves))]
    require_at_most(len(leaves), limits.MAX_COLUMNS, "columns")
    depth = max((leaf.max_repetition_level for leaf in leaves), default=0)
    require_at_most(depth, MAX_DEPTH, "levels of nesting")
    # A run of equal values takes a few bytes even before compression, so values are counted too.
    size = sum(
        max(c.total_uncompressed_size, c.num_values * max(8, leaves[n % len(leaves)].length))
        for n, c in enumerate(chunks)
    )
    require_at_most(size, limits.MAX_ARRAY_BYTES, _UNPACKED)
    # As dictionaries, so that a long text that is repeated is held once.
    texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
    with pq.ParquetFile(path, read_dictionary=texts, buffer_size=1 << 20, pre_buffer=False) as file:
        batches, rows = [], 0
        # Arrow cannot read lists of such texts in a batch that spans row groups.
        parts = (file.iter_batches(limits.MAX_ROWS + 1, [n]) for n in range(len(groups)))
        for batch in itertools.chain.from_iterable(parts):
            batches.append(batch)
            if (rows := rows + len(batch)) >= most:
                break
        table = pa.Table.from_batches(batches, file.schema_arrow)
    written = table.schema.pandas_metadata or {}
    types = {own.get("field_name"): own.get("numpy_type") for own in written.get("columns", ())}
    series = [
        _to_series(column, types.get(name))
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    index = written.get("index_columns", ())
    frame = pd.concat(series, axis=1).set_axis(table.column_names, axis=1)
    return Stored(frame, tuple(name for name in index if isinstance(name, str)))


def _to_series(column: pa.ChunkedArray, in_pandas: str | None) -> pd.Series:
    if in_pandas is not None and _NULLABLE.fullmatch(in_pandas):
        return column.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(in_pandas))
    if pa.types.is_decimal(column.type) or (pa.types.is_boolean(column.type) and column.null_count):
        column = column.cast(pa.float64())
    series = column.to_pandas()
    return series.astype(object) if pa.types.is_dictionary(column.type) else series


def _read_array(file: IO[bytes], stored_bytes: int, most: int) -> np.ndarray:
    npy = np.lib.format
    version = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    if dtype.hasobject:
        raise SampleError(
            "it holds an array of Python objects, which is stored as a pickle. A pickle can run "
            "code, and so is never read. Save array.astype(float) or array.astype(str), or save a "
            "table as .parquet or .csv."
        )
    require_at_most(math.prod(shape) * max(dtype.itemsize, 1), limits.MAX_ARRAY_BYTES, _UNPACKED)
    if math.prod(shape) * dtype.itemsize > stored_bytes:
        raise SampleError(f"it is too short for its array of shape {shape}. Save it again.")
    if shape and shape[0] > most and version < (3, 0):
        # NumPy can map a file, but not a member of an archive.
        runs, step = (math.prod(shape[1:]), 1) if by_column else (1, math.prod(shape[1:]))
        data = bytearray()
        for run in range(runs):
            file.seek((shape[0] - most) * dtype.itemsize if run else 0, os.SEEK_CUR)
            data += file.read(most * step * dtype.itemsize)
        array = np.frombuffer(data, dtype).reshape(
            most, *shape[1:], order="F" if by_column else "C"
        )
    else:
        file.seek(0)
        array = npy.read_array(file, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _read_sparse(path: Path, parts: dict[str, np.ndarray], most: int) -> np.ndarray:
    import scipy.sparse

    size = math.prod(parts["shape"].tolist()) * parts["data"].itemsize
    require_at_most(size, limits.MAX_ARRAY_BYTES, _UNPACKED)
    matrix = scipy.sparse.load_npz(path)
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # `toarray` trusts the indices
    return np.asarray(matrix.tocsr()[:most].toarray())
