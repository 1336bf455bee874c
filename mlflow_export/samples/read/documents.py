"""JSON and JSON Lines: arrays, records, the layouts of pandas, and MLflow's serving requests."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_export.errors import UsageError
from mlflow_export.samples import columns
from mlflow_export.samples.cells import Column, SampleError, quoted
from mlflow_export.samples.fit import choose_arrays
from mlflow_export.samples.read import limits
from mlflow_export.samples.read.content import Inputs
from mlflow_export.samples.read.delimited import unfenced
from mlflow_export.samples.read.json_rows import FirstRowsDecoder
from mlflow_export.samples.read.table import NO_ROWS, infer_json_dtype, to_frame, to_tensor
from mlflow_export.samples.specs import Data
from mlflow_export.samples.truth import TruthColumn
from mlflow_export.system.textfile import TextFile, parse_json

Place = Callable[[int], str]

_ENVELOPES = ("dataframe_split", "dataframe_records", "instances", "inputs", "data")
_BESIDE_ENVELOPES = {"params", "schema", "signature_name", "index"}
_COMMENT = r"[ \t]*//.*"


@dataclass(frozen=True)
class Document:
    content: Any
    place: Place

    def for_inputs(self, inputs: Inputs, truth: TruthColumn | None = None) -> Data:
        return _interpret(self.content, inputs, self.place, truth)


def read_json(file: TextFile, most: int) -> Document:
    most += 1  # the first row may hold the names
    numbered = enumerate(unfenced(file), 1)
    lines = ((n, line) for n, line in numbered if not (line.isspace() or re.match(_COMMENT, line)))
    if not (head := list(itertools.islice(lines, 2))):
        raise SampleError(NO_ROWS)
    is_lines = len(head) > 1 and _is_json(head[0][1])
    limits.require_at_most(file.count(",\n" if is_lines else ","), limits.MAX_CELLS, "values")
    if is_lines:
        kept = list(itertools.islice(itertools.chain(head, lines), most))
        content = [parse_json(line.rstrip(), file.what, number) for number, line in kept]
        numbers = [number for number, _ in kept]
        return Document(content, lambda row: f"line {numbers[row]}")
    number, text = head[0] if len(head) == 1 else (1, file.text())
    # Comments and fences are blanked, not removed, so that lines keep their numbers.
    text = re.sub(rf"(?m)^({_COMMENT}|```\w*)$", "", text) if len(head) > 1 else text
    content = parse_json(text, file.what, number, cls=FirstRowsDecoder, most=most)
    return Document(content, lambda row: f"row {row + 1}")


def _is_json(line: str) -> bool:
    try:
        parse_json(line, "a line")
    except UsageError:
        return False
    return True


def _interpret(content: Any, inputs: Inputs, place: Place, truth: TruthColumn | None) -> Data:
    names = {*columns.wanted_columns(inputs or ()), *(spec.name for spec in inputs or ())}
    while isinstance(content, dict) and (key := _envelope(content)):
        if key in names and not isinstance(content[key], dict):
            break
        content = content[key]
    if isinstance(content, dict):
        return _from_object(content, inputs, place, truth)
    rows = content if isinstance(content, list) else [content]
    if not rows:
        raise SampleError(NO_ROWS)
    if isinstance(rows[0], dict):
        return _from_records(rows, inputs, place, truth)
    wanted = columns.wanted_columns(inputs or ())
    if len(wanted) > 1 and inputs is not None and any(spec.columns for spec in inputs):
        rows = rows if isinstance(rows[0], list) else [rows]
        texts = [cell for cell in rows[0] if isinstance(cell, str)]
        if columns.match_names(texts, wanted).keys() == wanted.keys():
            return _from_rows(rows[0], rows[1:], inputs, lambda row: place(row + 1), truth)
        return _from_rows(None, rows, inputs, place, truth)
    if inputs is not None and len(inputs) > 1:
        raise SampleError(f"give each input under its name: {columns.listed(wanted)}.")
    name, dtype = (inputs[0].name, inputs[0].dtype) if inputs else ("input", None)
    return to_tensor(Column(name, rows, place), wanted.get(name, dtype))


def _envelope(content: Mapping[str, Any]) -> str | None:
    keys = content.keys() - _BESIDE_ENVELOPES
    return next((key for key in _ENVELOPES if keys == {key}), None)


def _from_object(
    content: dict[str, Any], inputs: Inputs, place: Place, truth: TruthColumn | None
) -> Data:
    if not content:
        raise SampleError(NO_ROWS)
    if content.keys() - {"index"} == {"columns", "data"} and isinstance(content["columns"], list):
        return _from_rows(content["columns"], content["data"], inputs, place, truth)
    values = list(content.values())
    if all(isinstance(value, dict) for value in values):
        return _from_records(_records_in(content, inputs), inputs, place, truth)
    if truth is not None:
        content = truth.out_of_arrays(content, inputs)
        values = list(content.values())
    by_column = inputs is not None and any(spec.columns for spec in inputs)
    lists = [value for value in values if isinstance(value, list)]
    if not lists or (by_column and _scalars_suffice(content, inputs)):
        return _from_records([content], inputs, place, None)
    flat = len(lists) == len(values) and not any(v and isinstance(v[0], list) for v in lists)
    if flat and len({len(value) for value in lists}) == 1:
        named = inputs is not None and columns.match_names(list(content), [inputs[0].name])
        if by_column or (len(lists) > 1 and not named):
            return to_frame(list(content), lists, place, inputs, infer=infer_json_dtype)
    if inputs is not None:
        content = choose_arrays({k: np.array(v, object) for k, v in content.items()}, inputs)
        content = {name: array.tolist() for name, array in content.items()}
    dtypes = {spec.name: spec.dtype for spec in inputs or ()} | columns.wanted_columns(inputs or ())
    return {
        name: to_tensor(Column(name, value, place), dtypes.get(name))
        if isinstance(value, list)
        else to_tensor(Column(name, [value], place), dtypes.get(name)).reshape(())
        for name, value in content.items()
    }


def _scalars_suffice(content: Mapping[str, Any], inputs: Inputs) -> bool:
    wanted = columns.wanted_columns(inputs or ())
    scalars = [name for name, value in content.items() if not isinstance(value, list)]
    return len(columns.match_names(scalars, wanted)) == len(wanted)


def _records_in(content: Mapping[str, dict[str, Any]], inputs: Inputs) -> list[dict[str, Any]]:
    """pandas writes `{column: {index: value}}`, or on request `{index: {column: value}}`."""
    inner = list(dict.fromkeys(key for value in content.values() for key in value))
    wanted = columns.wanted_columns(inputs or ())
    outer_merit, inner_merit = (
        (len(columns.match_names(keys, wanted)), not all(key.isdigit() for key in keys))
        for keys in (list(content), inner)
    )
    if inner_merit > outer_merit:
        return list(content.values())
    limits.require_at_most(len(inner) * len(content), limits.MAX_CELLS, "cells")
    return [{name: column.get(index) for name, column in content.items()} for index in inner]


def _from_rows(
    names: Sequence[Any] | None, rows: Any, inputs: Inputs, place: Place, truth: TruthColumn | None
) -> Data:
    if not isinstance(rows, list) or not rows:
        raise SampleError(NO_ROWS)
    rows = [row if isinstance(row, list) else [row] for row in rows]
    names = columns.positions_as_names(len(rows[0])) if names is None else names
    for number, row in enumerate(rows):
        if len(row) != len(names):
            raise SampleError(
                f"{place(number)} has {len(row)} values ({columns.listed(row)}), and there are "
                f"{len(names)} columns. Correct it; write null for a missing value."
            )
    return _finish(
        [str(name) for name in names], list(zip(*rows, strict=True)), inputs, place, truth
    )


def _from_records(
    records: Sequence[Any], inputs: Inputs, place: Place, truth: TruthColumn | None
) -> Data:
    """A key that a record lacks is a missing value, unless the record has it in another case."""
    for number, record in enumerate(records):
        if not isinstance(record, dict):
            raise SampleError(
                f"{place(number)}, {quoted(record)}, is not an object like the first. Remove it."
            )
    keys = list(dict.fromkeys(key for record in records for key in record))
    limits.require_at_most(len(keys) * len(records), limits.MAX_CELLS, "cells")
    spellings: dict[str, list[str]] = {}
    for key in keys:
        spellings.setdefault(columns.fold(key), []).append(key)
    table: dict[str, list[Any]] = {}
    for alike in spellings.values():
        if len(alike) == 1 or any(len(record.keys() & alike) > 1 for record in records):
            table |= {key: [record.get(key) for record in records] for key in alike}
        else:
            table[alike[0]] = [next((r[k] for k in alike if k in r), None) for r in records]
    return _finish(list(table), list(table.values()), inputs, place, truth)


def _finish(
    names: Sequence[str],
    by_column: Sequence[Sequence[Any]],
    inputs: Inputs,
    place: Place,
    truth: TruthColumn | None,
) -> Data:
    limits.require_at_most(len(names), limits.MAX_COLUMNS, "columns")
    if truth is not None:
        names, by_column = truth.take(names, by_column, inputs)
    frame = to_frame(names, by_column, place, inputs, infer=infer_json_dtype)
    if inputs is None and any(isinstance(cell, np.ndarray) for cell in frame.iloc[0]):
        return {name: np.array(frame[name].tolist()) for name in frame}
    return frame
