"""Splits CSV and its relatives into rows, for samples, labels and catalogues alike."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from mlflow_export.errors import UsageError

NO_SEPARATOR = "\x1f"
SEPARATORS = "\t;|,"  # in a tie, the commas are decimal marks or part of a text

_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)  # Excel's first line
_SNIFFED_LINES = 120
_SNIFFED_CHARACTERS = 20_000
_LONGEST_CELL = 32 << 20


class Row(NamedTuple):
    number: int
    """The line on which it starts."""
    cells: Sequence[Any]

    @property
    def filled(self) -> int:
        return sum(cell is not None and bool(str(cell).strip()) for cell in self.cells)


def declared_separator(first_line: str) -> str | None:
    return found[1] if (found := _DECLARED.fullmatch(first_line)) else None


def find_separator(lines: Iterable[str]) -> str:
    """The one that the text declares, or else the one that gives the most consistent table."""
    sample = ""
    for line in itertools.islice(filter(str.strip, lines), _SNIFFED_LINES):
        if not sample and (declared := declared_separator(line)):
            return declared
        if len(sample) < _SNIFFED_CHARACTERS:
            sample += line[:_SNIFFED_CHARACTERS].strip(" \n") + "\n"
    if len(marks := [mark for mark in SEPARATORS if mark in sample]) < 2:
        return marks[0] if marks else NO_SEPARATOR

    from clevercsv.consistency import ConsistencyDetector  # slow to import, and seldom needed
    from clevercsv.dialect import SimpleDialect

    dialects = [SimpleDialect(mark, '"', "") for mark in marks]
    scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


def read_rows(
    lines: Iterable[str], separator: str, what: str, strict: bool = True
) -> Iterator[Row]:
    """Every row, blank ones too. If `strict`, a quote that is left open is an error."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    parsed, spelled = itertools.tee(lines)
    reader = csv.reader(parsed, delimiter=separator, skipinitialspace=True)
    # The parser's own strict mode also refuses spaces after a closing quote, which do no harm.
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)')
    line, has_begun = 1, False
    try:
        for cells in reader:
            text = "".join(itertools.islice(spelled, reader.line_num + 1 - line))
            if strict and '"' in text:
                next(csv.reader([padding.sub('"', text)], reader.dialect, strict=True))
            if has_begun or not declared_separator(text):
                yield Row(line, cells if text.strip() else [])
            line, has_begun = reader.line_num + 1, has_begun or bool(text.strip())
    except csv.Error:
        raise UsageError(
            f'Cannot read {what}: line {line}: a value starts with a quote (") and does not end '
            'with one. Close it, and write a quote inside a quoted value as two ("").'
        ) from None
