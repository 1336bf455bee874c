"""Excel workbooks: finds the sheet with the samples."""

from __future__ import annotations

import contextlib
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mlflow_export.samples.cells import SampleError, is_blank, quoted
from mlflow_export.samples.read import limits
from mlflow_export.samples.read.content import Content, Inputs
from mlflow_export.samples.read.header import SEARCHED_ROWS, names_in
from mlflow_export.samples.read.table import NO_ROWS, Grid, first_rows
from mlflow_export.samples.truth import TruthColumn
from mlflow_export.system.tables import Row

_LAST_ROW = 1 << 20  # Excel's own limit


@dataclass(frozen=True)
class Sheets:
    """Several sheets, among which a model's names choose."""

    path: Path
    tops: Mapping[str, Sequence[Row]]
    most: int

    def for_inputs(self, inputs: Inputs, truth: TruthColumn | None = None) -> pd.DataFrame:
        title = max(self.tops, key=lambda title: _merit(self.tops[title], inputs))
        return _read_sheet(self.path, title, self.most).for_inputs(inputs, truth)


def read_xlsx(path: Path, archive: zipfile.ZipFile, most: int) -> Content:
    size = sum(member.file_size for member in archive.infolist())
    limits.require_at_most(size, limits.MAX_WORKBOOK_BYTES, "bytes when unpacked")
    with _opened(path, values=True) as book:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        tops = {sheet.title: list(_rows(sheet, SEARCHED_ROWS)) for sheet in sheets}
    if not tops:
        raise SampleError(NO_ROWS)
    filled = [title for title, top in tops.items() if any(row.filled for row in top)] or [*tops]
    return Sheets(path, tops, most) if len(filled) > 1 else _read_sheet(path, filled[0], most)


def _read_sheet(path: Path, title: str, most: int) -> Grid:
    gaps: list[int] = []

    def noting_gaps(rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            gaps.extend([row.number] if None in row.cells else [])
            yield row

    with _opened(path, values=True) as book:
        rows = first_rows(noting_gaps(_rows(book[title])), most)
    width = max((len(row.cells) for row in rows), default=0)
    limits.require_at_most(width * len(rows), limits.MAX_CELLS, "cells")
    if gaps:
        _require_computed(path, title, gaps[-1])
    margin = min(map(_margin, rows), default=0)
    rows = [Row(n, [*cells, *[None] * (width - len(cells))][margin:]) for n, cells in rows]
    place = f"sheet {quoted(title)}".replace("{", "{{").replace("}", "}}") + ", row {}"
    return Grid(rows, place, most).checked()


@contextlib.contextmanager
def _opened(path: Path, values: bool) -> Iterator[Any]:
    import openpyxl

    # From a file object, because openpyxl refuses a path with another extension.
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and features that it does not keep
        yield openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)


def _rows(sheet: Any, last: int = _LAST_ROW) -> Iterator[Row]:
    sheet.reset_dimensions()  # the size that a sheet declares is often wrong
    count = 0
    for number, cells in zip(range(1, last + 1), sheet.iter_rows(values_only=True), strict=False):
        count += len(cells)
        limits.require_at_most(count, limits.MAX_CELLS, "cells or more")
        if cells:
            yield Row(number, cells)


def _merit(rows: Sequence[Row], inputs: Inputs) -> tuple[int, int]:
    """The first sheet with the model's names is best; with no names, the fullest is."""
    names = max((names_in(row, inputs) for row in rows), default=0)
    return names, min(len(rows), 2) if names else sum(row.filled for row in rows)


def _margin(row: Row) -> int:
    return next(position for position, cell in enumerate(row.cells) if not is_blank(cell))


def _require_computed(path: Path, title: str, last: int) -> None:
    """A formula that no spreadsheet has computed would be read as a missing value."""
    with _opened(path, values=True) as computed, _opened(path, values=False) as written:
        for sheet in (computed[title], written[title]):
            sheet.reset_dimensions()
        pairs = zip(*(b[title].iter_rows(max_row=last) for b in (computed, written)), strict=False)
        for values, formulas in pairs:
            for value, formula in zip(values, formulas, strict=False):
                if formula.data_type == "f" and value.value is None and value.data_type == "n":
                    raise SampleError(
                        f"sheet {quoted(title)}, cell {formula.coordinate}: the formula "
                        f"{quoted(formula.value)} has no saved result. Open the workbook in a "
                        "spreadsheet and save it, or write the values."
                    )
