"""The names of a model's classes, from the forms in which people keep them."""

from __future__ import annotations

import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow_export.errors import UsageError
from mlflow_export.system.tables import SEPARATORS, Row, find_separator, read_rows
from mlflow_export.system.textfile import parse_json, read_text

MAX_BYTES = 16 << 20

_CONTAINERS = ("id2label", "labels", "label_names", "classes", "names", "label2id")
_OTHER_FORMATS = (".yaml", ".yml", ".toml", ".xml", ".pbtxt", ".py", ".md", ".jsonl")
_JSON_START = re.compile(r'\s*(\{\s*["\'\d}]|\[\s*["\'\d\[\]{])')
_NUMBERED = re.compile(r"(\d{1,9})(\s*[:,;\t]\s*|[.)]\s+|\s+)(\S.*)")
_NAME_COLUMN = re.compile(r"((display|class|label|category)[ _-]?)?names?|labels?|class(es)?", re.I)
_NUMBER_COLUMN = re.compile(r"((class|label|category)[ _-]?)?(id|idx|index)", re.I)
_HEADER = re.compile(f"{_NAME_COLUMN.pattern}|{_NUMBER_COLUMN.pattern}", re.I)
_WORDNET_ID = re.compile(r"n\d+")
_AS_A_LIST = 'Give a JSON list of the names in order, such as ["cat", "dog"].'


def read_labels(path: Path) -> tuple[str, ...]:
    """Read JSON, a table, or text with one label a line."""
    text, what = read_text(path, "the labels", MAX_BYTES), f"the labels in {path}"
    suffix = path.suffix.lower()
    if suffix == ".json" or _JSON_START.match(text):
        return parse_labels(parse_json(text, what), what)
    if suffix in _OTHER_FORMATS:
        raise UsageError(f"Cannot use {what}: {suffix} files are not read. {_AS_A_LIST}")
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").rstrip("\x1a \t\n")
    lines, is_table = text.split("\n"), suffix in (".csv", ".tsv")
    filled = [line for line in lines if line.strip()]
    separator = _separator(filled, what)
    rows = (
        Row(number, [cell.strip() for cell in cells])
        for number, cells in read_rows((f"{line}\n" for line in lines), separator, what)
    )
    if len(filled) <= 1:
        names = [cell for row in rows for cell in row.cells if cell]
    elif is_table and 2 * sum(separator in line for line in filled) > len(filled):
        return parse_labels(_from_table(list(rows), what), what)
    else:
        names = _without_numbers(_lines(text, what), what)
    while is_table and names and _HEADER.fullmatch(names[0]):
        if _NUMBER_COLUMN.fullmatch(names.pop(0)) and all(map(_is_index, names)):
            names = []
    return parse_labels(names, what)


def _separator(lines: Sequence[str], what: str) -> str:
    """Marks inside the names can mislead the sniffer, so one that parts off a number wins."""
    sniffed = find_separator(lines)
    if len(lines) <= 1:
        return max((",", sniffed), key="".join(lines).count)
    for mark in (sniffed, *SEPARATORS):
        last = read_rows(lines[-2:], mark, what, strict=False)
        if all(len(c) > 1 and any(_is_index(cell.strip()) for cell in c) for _, c in last):
            return mark
    return sniffed


def _lines(text: str, what: str) -> list[str]:
    lines = [line.strip() for line in text.split("\n")]
    first = next((number for number, line in enumerate(lines) if line), 0)
    body = lines[first:]
    if not any(body[1::2]) and all(body[::2]):  # doubled line ends
        body = body[::2]
    for number, line in enumerate(body, first + 1):
        if not line or re.match(r"(#+|//) \S|```", line):
            raise UsageError(
                f"Cannot use {what}: line {number} is {'a comment' if line else 'empty'}, and it "
                "is unclear whether it stands for a class. Remove it, or give that class a name."
            )
    return body


def _from_table(rows: list[Row], what: str) -> list[str]:
    """Take the column of names. One of numbers gives their order, and shows their start."""
    filled = [row for row in rows if row.filled]
    start = next((n for n, (_, row) in enumerate(filled) if any(map(_is_index, row))), None)
    if start is None:
        filled = rows  # nothing tells an empty row from a class without a name
        start = int(any(map(_NAME_COLUMN.fullmatch, rows[0].cells)))
    body = [row for _, row in filled[start:]]
    for number, row in filled[start:]:
        if len(row) != len(body[0]):
            raise UsageError(
                f"Cannot use {what}: row {number} has {len(row)} cells, and those above have "
                f"{len(body[0])}. Remove it, or put quotes around a name that holds the separator."
            )
    columns = dict(enumerate(zip(*body, strict=True)))
    numbers = {cells for cells in columns.values() if all(map(_is_index, cells))}
    texts = {n: cells for n, cells in columns.items() if cells not in numbers and any(cells)}
    if len(texts) > 1:
        # Under a shorter header, the separator may be part of the names: `name`, then `Doe, J`.
        above = [row for _, row in filled[:start] if len(row) > max(texts)]
        headers = [cell for row in above for cell in enumerate(row)]
        texts = {n: texts[n] for n, cell in headers if n in texts and _NAME_COLUMN.fullmatch(cell)}
    if len(texts) != 1 or len(numbers) > 1 or "" in (names := next(iter(texts.values()))):
        raise UsageError(
            f"Cannot use {what}: it is unclear which column has a name for each class. Keep one "
            "column of names and at most one of numbers, or give the names the header 'name'."
        )
    return _by_number(numbers.pop(), names, what) if numbers else list(names)


def _is_index(cell: str) -> bool:
    return cell.isdecimal() and len(cell) < 10


def _without_numbers(lines: Sequence[str], what: str) -> list[str]:
    """A number and a space are part of the name, as in "2 stars", unless they count from 0."""
    for body in (lines, lines[1:]):  # numbered lines may have a header
        found = [match for line in body if (match := _NUMBERED.fullmatch(line))]
        if len(found) == len(body) > 1:
            indices, marks, names = zip(*(match.groups() for match in found), strict=True)
            if all(mark.strip(" ") for mark in marks) or _counts_from(0, indices):
                return _by_number(indices, [_unquoted(name) for name in names], what)
    return [_unquoted(line) for line in lines]


def _counts_from(start: int, indices: Sequence[str]) -> bool:
    return sorted(map(int, indices)) == list(range(start, start + len(indices)))


def _by_number(indices: Sequence[str], names: Sequence[str], what: str) -> list[str]:
    if not (_counts_from(0, indices) or _counts_from(1, indices)):
        raise UsageError(
            f"Cannot use {what}: the classes' numbers do not count from 0 or 1 without a gap or "
            f"a repeat. {_AS_A_LIST}"
        )
    return [name for _, name in sorted(zip(map(int, indices), names, strict=True))]


def _unquoted(line: str) -> str:
    """Spreadsheets quote a cell that holds a comma."""
    return line[1:-1].replace('""', '"').strip() if re.fullmatch(r'"(?:[^"]|"")*+"', line) else line


def parse_labels(content: Any, what: str) -> tuple[str, ...]:
    """Take a list, a mapping from index to name or back, or an object that holds one of them."""
    key = None
    if isinstance(content, Mapping):
        key = next((k for k in _CONTAINERS if isinstance(content.get(k), Mapping | list)), None)
        content = content[key] if key else content
    if isinstance(content, Mapping):
        content = _in_order(content, key, what)
    if isinstance(content, str | bytes | set | frozenset) or not isinstance(content, Iterable):
        raise UsageError(f"Cannot use {what}: 'labels' is not a list. Give the names in order.")
    labels = tuple(_name(item, index, what) for index, item in enumerate(content))
    if not labels:
        raise UsageError(f"Cannot use {what}: there are no labels. Give one for each class.")
    return labels


def _in_order(mapping: Mapping[Any, Any], container: str | None, what: str) -> list[Any]:
    """Where the names are numbers too, as folders' often are, both directions can fit."""
    wanted, readings = [str(index) for index in range(len(mapping))], {}
    directions = {"id2label": (mapping, mapping.values()), "label2id": (mapping.values(), mapping)}
    for direction, (indices, names) in directions.items():
        by_index = dict(zip((str(index).strip() for index in indices), names, strict=True))
        if by_index.keys() == set(wanted):
            readings[direction] = [by_index[index] for index in wanted]
    if not readings:
        raise UsageError(
            f"Cannot use {what}: 'labels' must be numbered from 0 to {len(mapping) - 1} without a "
            'gap. Give a list of names, or an object such as {"0": "cat", "1": "dog"}.'
        )
    if container in readings:
        return readings[container]
    first, *others = readings.values()
    numbers_as_values = not any(isinstance(value, str) for value in mapping.values())
    if others and numbers_as_values and [*map(str, first)] != [*map(str, others[0])]:
        raise UsageError(
            f"Cannot use {what}: both its keys and its values could be the classes' numbers. "
            'Put it under "id2label" or "label2id", or give a list of names.'
        )
    return first


def _name(item: Any, index: int, what: str) -> str:
    item = item.item() if getattr(item, "shape", None) == () else item
    if isinstance(item, list | tuple) and len(item) == 2:
        # Keras's imagenet_class_index.json has [WordNet id, name].
        item = item[1] if item[0] == index or _WORDNET_ID.fullmatch(str(item[0])) else item
    if not isinstance(item, str | numbers.Real) or item != item:
        raise UsageError(f"Cannot use {what}: label {index} is {item!r:.60}. Give it a name.")
    return str(item).encode(errors="replace").decode()  # JSON can spell half a character
