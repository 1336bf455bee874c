"""Reads a column of dates, as people and spreadsheets spell them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from mlflow_export.runtime.column_types import ticks_of
from mlflow_export.samples.cells import Column, is_missing, is_number

_TIME = r"(?:(?:T|,? +)(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?([AaPp][Mm])?)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[-/.](\d\d?)[-/.](\d\d?){_TIME}", re.ASCII)
_YEAR_LAST = re.compile(rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}){_TIME}", re.ASCII)
_FIX = "Write dates as 2024-12-31 or 2024-12-31T23:59:59, with no time zone."


def read_dates(column: Column, dtype: str) -> np.ndarray:
    """Whether 03/04/2024 starts with the day is settled by the column's other dates."""
    cells = [cell.strip() if isinstance(cell, str) else cell for cell in column.cells]
    matches = [m for cell in cells if isinstance(cell, str) and (m := _YEAR_LAST.fullmatch(cell))]
    day_places = {place for match in matches for place in (1, 2) if int(match[place]) > 12}
    unit, ticks = np.datetime_data(dtype)[0], []
    for row, cell in enumerate(cells):
        if is_number(cell):
            raise column.refuse(
                row, f"is a number, which could count seconds or days from any date. {_FIX}"
            )
        try:
            item = None if is_missing(cell) else _in_iso(cell, day_places, column, row)
            ticks.append(ticks_of(item, unit))
        except ValueError:
            raise column.refuse(row, f"is not a date that {dtype} holds. {_FIX}") from None
    return np.array(ticks, np.int64).view(dtype)


def _in_iso(cell: Any, day_places: set[int], column: Column, row: int) -> Any:
    if not isinstance(cell, str):
        return cell
    if match := _YEAR_FIRST.fullmatch(cell):
        year, month, day = map(int, match.group(1, 2, 3))
    elif match := _YEAR_LAST.fullmatch(cell):
        day, month, year = map(int, match.group(1, 2, 3))
        if len(day_places) != 1 and day != month and max(day, month) <= 12:
            raise column.refuse(
                row,
                f"could be {year}-{month:02}-{day:02} or {year}-{day:02}-{month:02}, and the other "
                f"dates do not show which. {_FIX}",
            )
        day, month = (month, day) if day_places == {2} or month > 12 else (day, month)
    else:
        return cell
    hour, rest, half = int(match[4] or 0), match[5] or ":00", (match[6] or "").lower()
    hour = hour % 12 + 12 * (half == "pm") if half else hour
    return f"{year:04}-{month:02}-{day:02}T{hour:02}{rest}"
