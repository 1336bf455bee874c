"""Finds a table's header among titles, notes and data, or finds that it has none."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples import columns
from mlflow_export.samples.cells import SampleError, is_blank, is_number, is_word, quoted
from mlflow_export.system.tables import Row

SEARCHED_ROWS = 100
_PROFILED_COLUMNS = 300
_SURELY_POSITIONS = 32  # so many cells that count up from 0 are not data


class Start(NamedTuple):
    """Where a table starts among its file's rows."""

    row: int
    is_header: bool


def names_in(row: Row, inputs: Sequence[TensorSpec] | None) -> int:
    """How many of the names that the model has for its inputs are in `row`."""
    if inputs is None:
        return 0
    names = list(columns.wanted_columns(inputs))
    if names == columns.positions_as_names(len(names)):
        names = []
    if columns.takes_one_text(inputs):
        own = [name for name in names or [inputs[0].name] if not is_number(name)]
        wanted = {*map(columns.fold, own), *columns.TEXT_NAMES}
        return min(1, len(wanted.intersection(map(columns.fold, row.cells))))
    if not names:
        return 0
    exact = set(map(columns.fold, names))
    loose = {columns.bare(name) for name in names if not is_number(name)}
    # Loosely, a whole line `a;b` would be taken for the name `a_b`.
    texts = {str(cell) for cell in row.cells if not is_blank(cell)}
    return sum(
        columns.fold(text) in exact or (columns.bare(text) in loose and not re.search("[;,]", text))
        for text in texts
    )


def find_start(rows: Sequence[Row], inputs: Sequence[TensorSpec] | None, place: str) -> Start:
    top = rows[:SEARCHED_ROWS]
    one_text = inputs is not None and columns.takes_one_text(inputs)
    counts = [names_in(row, inputs) for row in top[: 10 if one_text else None]]
    if max(counts) > 0:
        # A title may repeat a name, but has fewer cells than the header.
        best = [index for index, count in enumerate(counts) if count == max(counts)]
        return Start(max(best, key=lambda index: top[index].filled), True)
    numeric = _numeric_columns(rows)
    first = next((i for i, row in enumerate(top) if _is_data(row, numeric)), None)
    if first is None or not numeric:
        return _start_of_texts(top, inputs, place)
    for index, row in enumerate(top[: first + 1]):
        if _is_positions(row, rows[index + 1 : index + SEARCHED_ROWS], place):
            return Start(index, True)
    headers = [i for i, row in enumerate(top[:first]) if _is_header(row, numeric)]
    if not headers:
        is_title = [row.filled == 1 and is_word(row.cells[0]) for row in top[:first]]
        return Start([*is_title, False].index(False), False)
    headers = list({tuple(top[index].cells): index for index in reversed(headers)}.values())[::-1]
    fullest = max(top[index].filled for index in headers)
    *others, last = [index for index in headers if top[index].filled == fullest]
    if inputs is None and others and top[others[-1]].number + 1 == top[last].number:
        raise _two_headers(top[others[-1]], top[last], place)
    return Start(last, True)


def sure_start(rows: Sequence[Row]) -> Start | None:
    """Where a table with numbers starts, if no model's names could show another place."""
    if not (numeric := _numeric_columns(rows)):
        return None
    try:
        start = find_start(rows, None, "{}")
    except SampleError:
        return None
    first, *others = rows[start.row : SEARCHED_ROWS]
    above = [row for row in rows[: start.row] if len(row.cells) == len(first.cells)]
    if any(row.filled > 1 or is_blank(row.cells[0]) for row in above):  # more than a title
        return None
    # A row that is wider than all others is a typo: as a header, it would have no complete row.
    room = sorted(len(row.cells) for row in rows)[-2:][0]
    rivals = [r for r in others if r.cells != first.cells and len(r.cells) > 1 and r.filled <= room]
    return None if any(_is_header(row, numeric) for row in rivals) else start


def _numeric_columns(rows: Sequence[Row]) -> list[int]:
    """The positions of the columns that hold numbers, judged by rows that are surely data."""
    sample = rows[: 2 * SEARCHED_ROWS]
    cells = (row.cells[:_PROFILED_COLUMNS] for row in sample[len(sample) // 2 :])
    return [
        position
        for position, column in enumerate(itertools.zip_longest(*cells))
        if sum(map(is_number, column)) >= max(1, sum(map(is_word, column)))
    ]


def _at(row: Row, positions: Sequence[int]) -> list[Any]:
    return [row.cells[p] if p < len(row.cells) else None for p in positions]


def _is_data(row: Row, numeric: Sequence[int]) -> bool:
    cells = _at(row, numeric)
    numbers, words = sum(map(is_number, cells)), sum(map(is_word, cells))
    return numbers > words and (2 * numbers >= len(cells) or row.filled == numbers)


def _is_header(row: Row, numeric: Sequence[int]) -> bool:
    cells = _at(row, numeric)
    words = sum(map(is_word, cells))
    if cells and is_blank(cells[0]) and words == 0:  # the only numbers are an unnamed index
        return len(cells) == 1 and row.filled > 0
    return 2 * words >= len(cells) and words > sum(map(is_number, cells))


def _is_positions(row: Row, below: Sequence[Row], place: str) -> bool:
    """Whether `row` is the header `0,1,2` that pandas writes for an array."""
    cells = ["" if cell is None else str(cell).strip() for cell in row.cells]
    indexed = cells[0] == ""
    digits = [cell for cell in cells[indexed:] if is_number(cell)]
    if not digits or sorted(digits) != sorted(columns.positions_as_names(len(digits))):
        return False
    under = [[r.cells[p] for r in below if p < len(r.cells)] for p in range(len(cells))]
    for cell, column in zip(cells, under, strict=True):
        if is_word(cell) and not columns.is_label_name(cell) and any(map(is_word, column)):
            return False
    if indexed and not all(column and is_number(column[0]) for column in under[:1]):
        return False
    values = [c for cell, col in zip(cells, under, strict=True) if cell in digits for c in col]
    whole = all(re.fullmatch(r"\s*-?\d*\s*", str(value)) for value in values if value is not None)
    if indexed or not whole or any(map(is_word, cells)) or len(digits) >= _SURELY_POSITIONS:
        return digits == columns.positions_as_names(len(digits)) or len(digits) > 2
    if digits != columns.positions_as_names(len(digits)):
        return False
    raise SampleError(
        f"{place.format(row.number)}, {quoted(','.join(cells))}, could be a header or a row of "
        "data. Start the file with a header of words, such as x0,x1."
    )


def _start_of_texts(top: Sequence[Row], inputs: Sequence[TensorSpec] | None, place: str) -> Start:
    """With no numbers below it, a header looks much like data."""
    fullest = max(row.filled for row in top)
    index = next(i for i, row in enumerate(top) if row.filled >= min(fullest, 2))
    if inputs is None or not columns.takes_one_text(inputs):
        return Start(index, True)
    row = top[index]
    words = [len(str(cell).split()) for cell in row.cells if not is_blank(cell)]
    is_name = all(re.fullmatch(r"[\w ]*", str(cell or "")) for cell in row.cells)
    if max(words) > 2 or not is_name:
        return Start(index, False)
    below = [max(len(str(cell).split()) for cell in r.cells) for r in top[index + 1 :]]
    prose = max(words) == 1 and len(below) > 1 and min(below) > 1
    if prose or "0" in row.cells or any(columns.is_label_name(str(c)) for c in row.cells):
        return Start(index, True)
    raise SampleError(
        f"{place.format(row.number)} could be a header or a text. Make the header 'text'."
    )


def _two_headers(first: Row, second: Row, place: str) -> SampleError:
    return SampleError(
        f"{place.format(first.number)} ({columns.listed(first.cells)}) and "
        f"{place.format(second.number)} ({columns.listed(second.cells)}) could each be the header. "
        "Remove the other."
    )
