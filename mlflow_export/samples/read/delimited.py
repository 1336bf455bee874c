"""CSV and its relatives: a table, or one value a line."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from mlflow_export.samples import columns, first_line
from mlflow_export.samples.cells import SampleError, is_number, tidy
from mlflow_export.samples.read import limits
from mlflow_export.samples.read.content import Inputs
from mlflow_export.samples.read.header import SEARCHED_ROWS, names_in
from mlflow_export.samples.read.table import NO_ROWS, Grid, first_rows
from mlflow_export.samples.truth import TruthColumn
from mlflow_export.system.tables import (
    NO_SEPARATOR,
    SEPARATORS,
    Row,
    declared_separator,
    find_separator,
    read_rows,
)
from mlflow_export.system.textfile import TextFile

_SPACES = " "


@dataclass(frozen=True)
class Delimited:
    file: TextFile
    head: Sequence[str]
    """The first lines that are not blank."""
    separator: str
    most: int
    grid: Grid | None
    """Where the file is a table whatever the model."""

    def for_inputs(self, inputs: Inputs, truth: TruthColumn | None = None) -> pd.DataFrame:
        if self.grid is not None:
            return self.grid.for_inputs(inputs, truth)
        one_text = inputs is not None and columns.takes_one_text(inputs)
        if _is_lines(self.file, self.separator):
            lines = (Row(n, [line]) for n, line in enumerate(unfenced(self.file), 1))
            if one_text:
                grid = Grid(first_rows(lines, self.most), "line {}", self.most)
                return grid.for_inputs(inputs, truth)
            if inputs is None and _holds_texts(self.head, self.separator):
                return _as_texts(first_rows(lines, self.most)[: self.most])
        is_texts = one_text and not _is_table(self.head, self.separator)
        # Titles and sentences can mislead the sniffer, so a header with the model's names wins.
        marks = [NO_SEPARATOR if is_texts else self.separator, *SEPARATORS, NO_SEPARATOR]
        separator = max(
            dict.fromkeys(mark for mark in marks if mark in "".join(self.head) + NO_SEPARATOR),
            key=lambda mark: max(names_in(row, inputs) for row in _top(self.head, mark)),
        )
        return _grid(self.file, separator, self.most).for_inputs(inputs, truth)


def read_delimited(file: TextFile, most: int) -> Delimited:
    head: list[str] = []
    for line in filter(str.strip, unfenced(file)):
        head.append(line)
        if len(head) == SEARCHED_ROWS or (len(head) > 3 and len(head) * len(line) > 1 << 20):
            break
    if not head:
        raise SampleError(NO_ROWS)
    declared = declared_separator(head[0])
    lines = [line for line in head if not line.startswith("#")] or head
    separator = declared or _by_numbers(lines, "\t" if _has_tabs(lines) else find_separator(lines))
    limits.require_at_most(file.count(separator + "\n"), limits.MAX_CELLS, "cells")
    if declared:
        return Delimited(file, head, separator, most, _grid(file, separator, most))
    top = _top(lines, separator)
    has_title = len(top[0].cells) != _usual_width(top)
    has_rival = separator == "," and re.search("[\t;|]", "".join(lines[:5]))
    is_plain = not (has_title or has_rival) or _is_headed_numbers(top)
    is_sure = is_plain and not _is_lines(file, separator) and _is_table(lines, separator)
    return Delimited(file, head, separator, most, _grid(file, separator, most) if is_sure else None)


def unfenced(file: TextFile) -> Iterator[str]:
    """The lines, with a Markdown code fence around them blanked."""
    fenced = file.text(3) == "```"
    return ("\n" if fenced and re.fullmatch(r"```\w*\s*", line) else line for line in file.lines())


def _is_lines(file: TextFile, separator: str) -> bool:
    return file.path.suffix.lower() == ".txt" and separator != "\t"


def _holds_texts(lines: Sequence[str], separator: str) -> bool:
    """Whether a `.txt` file is neither numbers nor a table, where no signature tells."""
    if separator == _SPACES or 2 * sum(map(is_number, lines)) >= len(lines):
        return False
    first, *rest = (row.cells for row in _top(lines, separator))
    is_even = len(rest) > 1 and {len(cells) for cells in rest} == {len(first)} != {1}
    is_headed = all(re.fullmatch(r"\s*\w*\s*", cell) for cell in first)
    is_prose = any(len(cell.split()) > 3 for cell in first)
    return not ((is_even and is_headed) or (_is_table(lines, separator) and not is_prose))


def _as_texts(lines: Sequence[Row]) -> pd.DataFrame:
    first, *rest = (tidy(line.cells[0]) for line in lines)
    if not rest and first in columns.TEXT_NAMES:
        raise SampleError(NO_ROWS)
    return first_line.unnamed_in_doubt(pd.DataFrame({first: rest}, dtype=object), is_lines=True)


def _top(lines: Sequence[str], separator: str) -> list[Row]:
    return list(read_rows(lines, separator, "the samples", strict=False))


def _usual_width(rows: Sequence[Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _has_tabs(lines: Sequence[str]) -> bool:
    """Nothing is quoted between tabs, so the sniffer may find the cells' own commas more even."""
    last = lines[min(len(lines) // 2, len(lines) - 2) :]
    return len(last) > 1 and all(re.match(r'[^"]*[^",;|\s]\t+[^,;|\s]', line) for line in last)


def _by_numbers(lines: Sequence[str], separator: str) -> str:
    """What no sniffer knows: spaces part only numbers, and a lone column may have commas."""
    if re.fullmatch(r"[^\W\d]\w*\s*", lines[0]) and all(
        is_number(line) or line.strip() == '""' for line in lines[1:]
    ):
        return NO_SEPARATOR
    words = [line.split(maxsplit=200)[:200] for line in lines[len(lines) // 2 :]]
    found = [is_number(word) and word[-1] != "," for line in words for word in line]
    if separator in (",", NO_SEPARATOR) and 0.7 * len(found) < sum(found) > len(words):
        return _SPACES
    top = _top(lines, separator)  # under any titles, most rows of a table have its separator
    is_split = len(top[0].cells) == _usual_width(top) > 1 or _usual_width(top[len(top) // 2 :]) > 1
    return separator if is_split else NO_SEPARATOR


def _is_headed_numbers(top: Sequence[Row]) -> bool:
    """Rows of numbers under as many names leave no doubt of the separator, whatever is above."""
    width = _usual_width(top)
    full = [row.cells for row in top if len(row.cells) == width]
    numeric = sum(all(map(is_number, cells)) for cells in full)
    return 2 * numeric > len(top) and all(re.fullmatch(r"[^\W\d][^\t;|]*", c) for c in full[0])


def _is_table(lines: Sequence[str], separator: str) -> bool:
    """Sentences have commas too, but unevenly, with a space after each and few numbers between."""
    top = _top(lines, separator)
    body, width = [row.cells for row in top[len(top) // 2 :]], _usual_width(top)
    if separator == _SPACES or width == 1:
        return False
    by_column = itertools.islice(itertools.zip_longest(*body), 300)
    if any(2 * sum(map(is_number, column)) > len(body) for column in by_column):
        return True
    is_tight = all(re.search(rf"{re.escape(separator)}[^ ]", line) for line in lines[-3:])
    return len(top) > 1 and is_tight and all(len(cells) == width for cells in body)


def _grid(file: TextFile, separator: str, most: int) -> Grid:
    rows = read_rows(unfenced(file), separator, file.what)
    if separator == NO_SEPARATOR:  # `""` is how a lone column's empty cell differs from no row
        rows = (Row(n, [math.nan] if cells == [""] else cells) for n, cells in rows)
    if separator == _SPACES:  # numpy.savetxt starts its header with "# "
        rows = (Row(n, [cell for cell in cells[cells[:1] == ["#"] :] if cell]) for n, cells in rows)
    return Grid(first_rows(rows, most), "line {}", most, separator != ";").checked()
