"""Turns a column of cells, as people and spreadsheets spell them, into a typed array."""

from __future__ import annotations

import contextlib
import datetime
import math
import numbers
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.runtime.blanks import RESERVED, spelled

_MISSING = {"", "na", "n/a", "nan", "-nan", "null", "none", "#n/a", "<na>", "\\n"}
_TRUTH = {"true": 1, "false": 0}
_YES_NO = dict.fromkeys(("yes", "y", "t", "wahr", "vrai", "verdadero"), 1)
_YES_NO |= dict.fromkeys(("no", "n", "f", "falsch", "faux", "falso"), 0)
_INFINITY = re.compile(r"[+-]?inf(inity)?")
_LONGEST_NUMBER = 400
# Not NFKC, which would make 102 of ten squared.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TO_ASCII |= {0x2212: ord("-"), 0x2019: ord("'"), 0xA0: 32, 0x2009: 32, 0x202F: 32}
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
        rf"|[1-9]\d{{0,2}}(?P<group>[{other} '])\d{{3}}(?:(?P=group)\d{{3}})*(?:[{mark}]\d*)?)",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


class SampleError(Exception):
    """Why some samples cannot be used, and the fix. Whoever catches it says which samples."""


@dataclass(frozen=True)
class Column:
    name: str
    cells: Sequence[Any]
    place: Callable[[int], str]
    """Names a cell's row as the user sees it, such as `line 7`."""

    def refuse(self, row: int, problem: str) -> SampleError:
        cell = self.cells[row]
        shown = "an empty cell" if is_blank(cell) else quoted(cell)
        return SampleError(f"{self.place(row)}, column {quoted(self.name)}: {shown} {problem}")


def quoted(value: Any) -> str:
    text = str(value).strip()
    return repr(text if len(text) <= 60 else text[:57] + "...")


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() in _MISSING
    return cell is None or cell is pd.NA or (isinstance(cell, float) and math.isnan(cell))


def is_number(cell: Any) -> bool:
    """Whether the cell is a number in some spelling, or true or false."""
    if isinstance(cell, str):
        return bool(_readings(cell))
    return isinstance(cell, numbers.Number | np.bool_) and not is_missing(cell)


def is_word(cell: Any) -> bool:
    return not is_missing(cell) and not is_number(cell)


def tidy(text: str) -> str:
    """Without the spaces and the decomposed accents that editors and macOS bring in."""
    return unicodedata.normalize("NFC", text.strip().replace("\xa0", " "))


def infer_dtype(cells: Sequence[Any]) -> str:
    """The type that pandas would give the column in a clean file."""
    present = [cell for cell in cells if not is_missing(cell)]
    if not all(map(is_number, present)):
        return "string"
    spellings = {str(cell).strip().lower() for cell in present}
    if len(present) < len(cells) or not present:
        return "float64"
    if spellings <= _TRUTH.keys():
        return "bool"
    whole = all(re.fullmatch(r"[+-]?\d{1,18}", spelling) for spelling in spellings)
    return "int64" if whole else "float64"


def to_arrays(
    columns: Sequence[Column], dtypes: Sequence[str], point_is_usual: bool = True
) -> list[np.ndarray]:
    """Type one table's columns.

    Whether `1,234` has a decimal mark is settled by the other numbers of its column, else by those
    of the table. With no such evidence, `1.234` is a fraction only if `point_is_usual`.
    """
    numeric = [column for column, dtype in zip(columns, dtypes, strict=True) if dtype != "string"]
    plain = point_is_usual and not any("," in "".join(_texts(c.cells)) for c in numeric)
    table_marks = set() if plain else _marks(cell for c in numeric for cell in c.cells)
    arrays = []
    for column, dtype in zip(columns, dtypes, strict=True):
        if dtype == "string":
            arrays.append(_as_texts(column.cells))
        elif plain and (array := _plain_numbers(column.cells, dtype)) is not None:
            arrays.append(array)
        else:
            marks = _marks(column.cells) or table_marks
            arrays.append(_numbers(column, dtype, marks, point_is_usual))
    return arrays


def _texts(cells: Iterable[Any]) -> list[str]:
    return [cell for cell in cells if isinstance(cell, str)]


def _as_texts(cells: Sequence[Any]) -> np.ndarray:
    """JSON with NaN among its texts was written by Python, which tells that from null."""
    texts = np.array([_text(cell) for cell in cells], dtype=object)
    has_nan = any(isinstance(text, float) for text in texts)
    return spelled(texts, {**RESERVED, "empty": ""}) if has_nan else texts


def _text(cell: Any) -> Any:
    if isinstance(cell, str):
        return tidy(cell.rstrip("\0")) or cell
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date().isoformat()
    return cell if is_missing(cell) else str(cell)


def _readings(text: str) -> dict[str, str]:
    """Python's spelling of the number, for each decimal mark under which `text` is one."""
    text = text.strip().lower() if text.isascii() else text.translate(_TO_ASCII).strip().lower()
    if text in _TRUTH or _INFINITY.fullmatch(text):
        return dict.fromkeys(_SPELLINGS, str(_TRUTH.get(text, text)))
    found = {}
    for mark, spelling in _SPELLINGS.items():
        if len(text) <= _LONGEST_NUMBER and (match := spelling.fullmatch(text)):
            found[mark] = text.replace(match["group"] or " ", "").replace(mark, ".")
    return found


def _marks(cells: Iterable[Any]) -> set[str]:
    """The decimal marks of those numbers that can be read in one way only."""
    readings = (_readings(text) for text in set(_texts(cells)) if "." in text or "," in text)
    return {mark for found in readings if len(found) == 1 for mark in found}


def _plain_numbers(cells: Sequence[Any], dtype: str) -> np.ndarray | None:
    """The fast way, for a column with nothing unusual in it."""
    kind = "b" if dtype == "boolean" else np.dtype(dtype).kind
    if kind == "b" or set(map(type, cells)) != {str} or "_" in "".join(cells):
        return None
    with contextlib.suppress(ValueError, OverflowError):
        return np.array(cells, dtype=np.float64 if kind == "f" else dtype)
    return None


def _numbers(column: Column, dtype: str, marks: set[str], point_is_usual: bool) -> np.ndarray:
    kind = "b" if dtype == "boolean" else np.dtype(dtype).kind
    has_nan = kind == "f" or dtype == "boolean"
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if kind in "iu" else (0, 1)
    values: list[Any] = []
    for row, cell in enumerate(column.cells):
        if is_missing(cell):
            if not has_nan:
                raise column.refuse(
                    row, f"is a missing value, which {dtype} cannot hold. Fill it in or remove it."
                )
            values.append(math.nan)
            continue
        value: Any
        if kind == "b" and isinstance(cell, str) and cell.strip().lower() in _YES_NO:
            value = _YES_NO[cell.strip().lower()]
        elif isinstance(cell, str) and (found := _readings(cell)):
            spelling = _choose(found, marks, point_is_usual, column, row)
            value = int(spelling) if spelling.lstrip("+-").isdigit() else float(spelling)
        elif is_number(cell):
            value = cell
        else:
            wanted = "true or false" if kind == "b" else "a number"
            raise column.refuse(
                row,
                f"is not {wanted}. Correct it, leave the cell empty for a missing value, or "
                "remove the row if it is not data.",
            )
        if kind != "f" and not (low <= value <= high and value == int(value)):
            raise column.refuse(row, f"does not fit the input's type, {dtype}. Correct it.")
        if isinstance(value, int) and value.bit_length() > 1023:
            raise column.refuse(row, "is too large for any type. Correct it.")
        values.append(value)
    return np.array(values, dtype=np.float64 if has_nan else dtype)


def _choose(
    found: dict[str, str], marks: set[str], point_is_usual: bool, column: Column, row: int
) -> str:
    if len(set(found.values())) == 1:
        return next(iter(found.values()))
    if len(marks) == 1:
        return found[next(iter(marks))]
    if not marks and point_is_usual and "." in found["."]:
        return found["."]
    fraction, whole = sorted(found.values(), key=lambda spelling: "." not in spelling)
    raise column.refuse(
        row,
        f"could be {fraction} or {whole}, and the other numbers do not show which. "
        f"Write {fraction}0 or {whole}.",
    )
