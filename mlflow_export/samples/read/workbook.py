"""Excel workbooks: finds the sheet with the samples."""

from __future__ import annotations

import contextlib
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples.cells import SampleError, is_blank, quoted
from mlflow_export.samples.read import limits
from mlflow_export.samples.read.header import SEARCHED_ROWS, Row, names_in
from mlflow_export.samples.read.table import NO_ROWS, read_table

_LAST_ROW = 1 << 20  # Excel's own limit


def read_xlsx(
    path: Path, archive: zipfile.ZipFile, inputs: Sequence[TensorSpec] | None
) -> pd.DataFrame:
    size = sum(member.file_size for member in archive.infolist())
    limits.require_at_most(size, limits.MAX_WORKBOOK_BYTES, "bytes when unpacked")
    with _opened(path, values=True) as book:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if not sheets:
            raise SampleError(NO_ROWS)
        sheet = max(sheets, key=lambda sheet: _merit(sheet, inputs))
        title, rows = sheet.title, list(_rows(sheet))
    width = max((len(row.cells) for row in rows), default=0)
    limits.require_at_most(width * len(rows), limits.MAX_CELLS, "cells")
    if any(None in row.cells for row in rows):
        _require_computed(path, title, rows)
    filled = [
        Row(row.number, [*row.cells, *[None] * (width - len(row.cells))])
        for row in rows
        if not all(map(is_blank, row.cells))
    ]
    margin = min((_margin(row) for row in filled), default=0)
    place = f"sheet {quoted(title)}".replace("{", "{{").replace("}", "}}") + ", row {}"
    return read_table([Row(row.number, row.cells[margin:]) for row in filled], inputs, place)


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


def _merit(sheet: Any, inputs: Sequence[TensorSpec] | None) -> tuple[int, int]:
    """The first sheet with the model's names is best; with no names, the fullest is."""
    rows = list(_rows(sheet, SEARCHED_ROWS))
    names = max((names_in(row, inputs) for row in rows), default=0)
    return names, min(len(rows), 2) if names else sum(row.filled for row in rows)


def _margin(row: Row) -> int:
    return next(position for position, cell in enumerate(row.cells) if not is_blank(cell))


def _require_computed(path: Path, title: str, rows: Sequence[Row]) -> None:
    """A formula that no spreadsheet has computed would be read as a missing value."""
    with _opened(path, values=True) as computed, _opened(path, values=False) as written:
        for sheet in (computed[title], written[title]):
            sheet.reset_dimensions()
        last = rows[-1].number
        pairs = zip(*(b[title].iter_rows(max_row=last) for b in (computed, written)), strict=False)
        for values, formulas in pairs:
            for value, formula in zip(values, formulas, strict=False):
                if formula.data_type == "f" and value.value is None and value.data_type == "n":
                    raise SampleError(
                        f"sheet {quoted(title)}, cell {formula.coordinate}: the formula "
                        f"{quoted(formula.value)} has no saved result. Open the workbook in a "
                        "spreadsheet and save it, or write the values."
                    )
