"""From the rows of a CSV file or a sheet to a typed table of the columns that a model takes."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.samples import cells, columns, first_line
from mlflow_export.samples.cells import Column, SampleError, is_blank, quoted
from mlflow_export.samples.date_cells import read_dates
from mlflow_export.samples.read import limits
from mlflow_export.samples.read.content import Inputs
from mlflow_export.samples.read.header import SEARCHED_ROWS, Start, find_start, sure_start
from mlflow_export.samples.truth import TruthColumn
from mlflow_export.system.tables import Row

NO_ROWS = "there are no rows of data. Save at least one."
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt"}


@dataclass(frozen=True)
class Grid:
    """The cells of a CSV file or a sheet, as they are spelled."""

    rows: Sequence[Row]
    place: str
    """Names a row by its number: `line {}`."""
    most: int
    """How many rows of data are wanted."""
    point_is_usual: bool = True

    def checked(self) -> Grid:
        """Raise for the faults that are faults whatever the model."""
        if not self.rows:
            raise SampleError(NO_ROWS)
        limits.require_at_most(max(len(r.cells) for r in self.rows), limits.MAX_COLUMNS, "columns")
        if (start := sure_start(self.rows)) is not None:
            _into_columns(*self._split(start), self.place)
        return self

    def for_inputs(self, inputs: Inputs, truth: TruthColumn | None = None) -> pd.DataFrame:
        header, body = self._split(find_start(self.rows, inputs, self.place))
        names, by_column = _into_columns(header, body, self.place)
        if truth is not None:
            names, by_column = truth.take(names, by_column, inputs)
        frame = to_frame(
            names,
            by_column,
            lambda row: self.place.format(body[row].number),
            inputs,
            self.point_is_usual,
            empty_is_missing=True,
        )
        if inputs is None:
            _refuse_units(names, by_column, self.place.format(body[0].number))
            if header is not None and (truth is None or truth.cells is None):
                return first_line.unnamed_in_doubt(frame)
        return frame

    def _split(self, start: Start) -> tuple[Row | None, list[Row]]:
        header = self.rows[start.row] if start.is_header else None
        body = _data_rows(self.rows[start.row + start.is_header :], header)
        if len(body) <= self.most:
            _refuse_totals(body, self.place)
        return header, body[: self.most]


def first_rows(rows: Iterable[Row], most: int) -> list[Row]:
    """Those that are not blank: `most` of data, and room for what is not data among them."""
    kept: list[Row] = []
    headers: list[Sequence[Any]] = []
    spare = 0
    for row in rows:
        if all(map(is_blank, row.cells)):
            continue
        kept.append(row)
        if len(kept) <= SEARCHED_ROWS and len(headers) < 5 and not _all_numbers(row):
            headers.append(row.cells)
        spare += _is_comment(row) or row.cells in headers
        if len(kept) > most + SEARCHED_ROWS + min(spare, most):
            break
    return kept


def to_frame(
    names: Sequence[str],
    by_column: Sequence[Sequence[Any]],
    place: Callable[[int], str],
    inputs: Inputs,
    point_is_usual: bool = True,
    infer: Callable[[Sequence[Any]], str] = cells.infer_dtype,
    empty_is_missing: bool = False,
) -> pd.DataFrame:
    """Choose the model's columns, and give them its types, or else those that `infer` finds."""
    if not by_column or not by_column[0]:
        raise SampleError(NO_ROWS)
    chosen = columns.choose_columns(names, lambda p: by_column[p][: columns.PEEKED_ROWS], inputs)
    if inputs is None and (twice := Counter(n for n, _ in chosen).most_common(1)[0])[1] > 1:
        raise SampleError(f"several columns are named {quoted(twice[0])}. Rename or remove some.")
    wanted = columns.wanted_columns(inputs or ())
    dtypes = {name: wanted.get(name, inputs[0].dtype) for name, _ in chosen} if inputs else {}
    flat = {}
    arrays: dict[int, Any] = {}
    for number, (name, position) in enumerate(chosen):
        column = Column(names[position], by_column[position], place)
        if dtypes.get(name, "").startswith("datetime64"):
            arrays[number] = read_dates(column, dtypes[name])
        elif (rows := _rows_in_cells(column, dtypes.get(name))) is not None:
            arrays[number] = pd.Series(list(rows), dtype=object)
        else:
            flat[number] = column, dtypes.get(name) or infer(column.cells)
    typed = cells.to_arrays(
        [column for column, _ in flat.values()], [t for _, t in flat.values()], point_is_usual
    )
    for number, array in zip(flat, typed, strict=True):
        if array.dtype.kind == "O" and empty_is_missing:  # NaN, as pandas reads it
            array[list(map(is_blank, array))] = math.nan
        arrays[number] = pd.Series(array, dtype=object) if array.dtype.kind == "O" else array
    frame = pd.DataFrame(dict(sorted(arrays.items())))
    return frame.set_axis([name for name, _ in chosen], axis=1)


def to_tensor(column: Column, dtype: str | None) -> np.ndarray:
    """An array of cells that are lists of one shape, or single values."""
    array = np.array(column.cells, dtype=object)
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if list in kinds:
        shapes = [np.array(cell, dtype=object).shape for cell in column.cells]
        row = next((n for n, shape in enumerate(shapes) if shape != shapes[0]), 0)
        raise column.refuse(row, "has lists of another length than the rest. Pad them to one.")
    each = max(1, len(items) // max(1, len(column.cells)))
    flat = Column(column.name, items, lambda position: column.place(position // each))
    if dict in kinds:
        position = next(n for n, item in enumerate(items) if isinstance(item, dict))
        raise flat.refuse(position, "is an object, not a value. Give each field a key of its own.")
    dtype = dtype or infer_json_dtype(items)
    if dtype.startswith("datetime64"):
        return read_dates(flat, dtype).reshape(array.shape)
    if dtype.startswith("float") and kinds <= {float}:
        return array.astype(np.float64)
    return cells.to_arrays([flat], [dtype])[0].reshape(array.shape)


def infer_json_dtype(values: Sequence[Any]) -> str:
    """JSON has types of its own: `"12"` is a text."""
    kinds = set(map(type, values))
    if str in kinds:
        return "string"
    return "bool" if kinds == {bool} else "int64" if kinds == {int} else "float64"


def _rows_in_cells(column: Column, dtype: str | None) -> np.ndarray | None:
    """The tensor whose rows are the column's cells, if they are lists or the JSON text of lists."""
    first = column.cells[0]
    if not {list, dict}.isdisjoint(map(type, column.cells)):
        return to_tensor(column, dtype)
    if dtype in (None, "string") or not isinstance(first, str) or not first.startswith("["):
        return None
    lists = []
    for row, cell in enumerate(column.cells):
        try:
            lists.append(json.loads(cell))
        except (ValueError, TypeError, RecursionError):
            raise column.refuse(row, "is not a list such as [1, 2.5]. Correct it.") from None
    return to_tensor(Column(column.name, lists, column.place), dtype)


def _data_rows(rows: Sequence[Row], header: Row | None) -> list[Row]:
    """Without comments, and without the header that joined files repeat."""
    wide = any(len(row.cells) > 1 for row in rows)
    body = [
        row
        for row in rows
        if not (wide and _is_comment(row))
        and not (wide and header and row.cells == header.cells and not _all_numbers(row))
    ]
    if not body:
        raise SampleError(NO_ROWS)
    return body


def _is_comment(row: Row) -> bool:
    return len(row.cells) == 1 and str(row.cells[0]).startswith("#")


def _refuse_totals(body: Sequence[Row], place: str) -> None:
    word = next(str(cell) for cell in body[-1].cells if not is_blank(cell))
    is_total = any(len(row.cells) > 1 for row in body) and columns.fold(word).rstrip(":") in _TOTALS
    if is_total and not any(word in row.cells for row in body[:-1]):
        raise SampleError(
            f"{place.format(body[-1].number)} starts with {quoted(word)}, so it looks like a row "
            "of totals. Remove it; or, if it is data, move it up."
        )


def _all_numbers(row: Row) -> bool:
    return not any(map(cells.is_word, row.cells))


def _into_columns(
    header: Row | None, body: Sequence[Row], place: str
) -> tuple[list[str], list[Sequence[Any]]]:
    """Return the names and cells of the columns, less those that have neither."""
    first = header or body[0]
    titles = ["" if cell is None else cells.tidy(str(cell)) for cell in first.cells]
    if header is not None:
        titles[0] = titles[0].removeprefix("# ")  # as numpy.savetxt writes it
        numbered = all(row.cells[0] == str(number) for number, row in enumerate(body, 1))
        if numbered and len(body) > 2 and {len(row.cells) for row in body} == {len(titles) + 1}:
            titles.insert(0, "")  # R's write.table has no cell above its row names
    width = max(position for position, title in enumerate(titles) if title) + 1
    for row in body:
        if len(row.cells) < width or not all(map(is_blank, row.cells[len(titles) :])):
            more = len(row.cells) > width
            fix = "Put quotes around a value with the separator in it, such as a decimal comma."
            raise SampleError(
                f"{place.format(row.number)} has {len(row.cells)} values "
                f"({columns.listed(row.cells)}), and {place.format(first.number)} has {width}. "
                + (fix if more else "Complete it, or remove it if it is not data.")
            )
    padding = [None] * len(titles)
    padded = (r.cells if len(r.cells) >= len(titles) else [*r.cells, *padding] for r in body)
    pairs = list(zip(titles, zip(*padded, strict=False), strict=False))
    used = [bool(title) or not all(map(is_blank, column)) for title, column in pairs]
    if header is None:  # an empty column between others is one of missing values
        pairs = pairs[used.index(True) : len(used) - used[::-1].index(True)]
        return columns.positions_as_names(len(pairs)), [column for _, column in pairs]
    pairs = [pair for pair, is_used in zip(pairs, used, strict=True) if is_used]
    return [title for title, _ in pairs], [column for _, column in pairs]


def _refuse_units(names: Sequence[str], by_column: Sequence[Sequence[Any]], place: str) -> None:
    """With no signature, a row of units would turn columns of numbers into texts."""
    numeric = [
        (name, column[0])
        for name, column in zip(names, by_column, strict=True)
        if len(column) > 2 and not any(map(cells.is_word, column[1:]))
    ]
    if numeric and not any(cells.is_number(first) for _, first in numeric):
        for name, first in numeric:
            if cells.is_word(first):
                raise SampleError(
                    f"{place}, column {quoted(name)}: {quoted(first)} is above numbers, so the row "
                    "looks like units or a second header. Remove it."
                )
