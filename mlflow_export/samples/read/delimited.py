"""CSV and its relatives: finds the separator, and splits the text into rows."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples import columns
from mlflow_export.samples.cells import SampleError, is_blank, is_number
from mlflow_export.samples.read import limits
from mlflow_export.samples.read.header import Row, names_in
from mlflow_export.samples.read.table import read_table
from mlflow_export.system.textfile import MAX_BYTES

_SEPARATORS = ("\t", ";", "|", ",")  # in a tie, the commas are decimal marks or part of a text
_SPACES = " "
_NONE = "\x1f"  # the separator of a file with one column
_SNIFFED_ROWS = 120
_SNIFFED_CHARACTERS = 8 << 20


def read_delimited(text: str, suffix: str, inputs: Sequence[TensorSpec] | None) -> pd.DataFrame:
    one_text = inputs is not None and columns.takes_one_text(inputs)
    if suffix == ".txt" and one_text and "\t" not in text:
        limits.require_at_most(text.count("\n"), limits.MAX_CELLS, "lines")
        lines = [Row(n, [line]) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
        return read_table(lines, inputs, "line {}")
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text, re.IGNORECASE):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = _find_separator(text[:_SNIFFED_CHARACTERS], inputs)
    limits.require_at_most(text.count(separator) + text.count("\n"), limits.MAX_CELLS, "cells")
    try:
        rows = list(_split(text, separator, strict=True))
    except SampleError:
        # Spaces after a closing quote do no harm; a quote that is never closed swallows rows.
        padding = rf'(?<=[^"]") +(?={re.escape(separator)}|\n|\Z)'
        rows = list(_split(re.sub(padding, "", text), separator, strict=True))
    return read_table(rows, inputs, "line {}", point_is_usual=separator != ";")


def _split(text: str, separator: str, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            if separator == _SPACES:
                cells = [cell for cell in cells[cells[:1] == ["#"] :] if cell]
            if not all(map(is_blank, cells)):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise SampleError(
            f'line {line}: a value starts with a quote (") and does not end with one. Close it, '
            'and write a quote inside a quoted value as two ("").'
        ) from None


def _find_separator(text: str, inputs: Sequence[TensorSpec] | None) -> str:
    """The one under which the header has the model's names, else the rows are most alike."""
    tables = {
        separator: list(itertools.islice(_split(text, separator, strict=False), _SNIFFED_ROWS))
        for separator in (*_SEPARATORS, _NONE, _SPACES)
        if separator in text or separator == _NONE
    }
    lines = [row.cells[0] for row in tables[_NONE]]
    if inputs is not None and columns.takes_one_text(inputs):
        tables.pop(_SPACES, None)
    elif lines[1:] and re.fullmatch(r"[^\W\d]\w*", lines[0]) and all(map(is_number, lines[1:])):
        return _NONE  # one named column, whose commas are decimal marks

    def merit(separator: str) -> tuple[int, bool, float, float]:
        rows = tables[separator]
        if not rows:
            return 0, False, 0, 0
        body = rows[len(rows) // 2 :]
        width, alike = Counter(len(row.cells) for row in body).most_common(1)[0]
        cells = [cell for row in body for cell in row.cells[:200]]
        numeric = sum(map(is_number, cells)) / len(cells)
        is_table = width > 1 and (separator != _SPACES or numeric > 0.7)
        names = max(names_in(row, inputs) for row in rows) if separator != _SPACES else 0
        regular = sum(len(row.cells) == width for row in rows) / len(rows)
        if inputs is not None and columns.takes_one_text(inputs):
            is_table = is_table and alike == len(body) and (regular == 1 or names > 0)
            is_table = is_table and (names > 0 or numeric > 0 or separator == "\t")
        if not is_table:
            return names, False, separator == _NONE, 0
        # `1,5;2,5` splits evenly at its commas too, but leaves the semicolons inside cells.
        leftovers = sum(any(s in cell for s in "\t;|") for cell in cells) / len(cells)
        return names, True, round(regular - leftovers, 2), numeric if separator != "," else 0

    return max(tables, key=merit)
