"""The names of a model's classes, from the forms in which people keep them."""

from __future__ import annotations

import csv
import numbers
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow_export.errors import UsageError
from mlflow_export.textfile import parse_json, read_text

_CONTAINERS = ("id2label", "labels", "label_names", "classes", "names", "label2id")
_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;\t]\s*|\s+)(\S.*)")
_JSON_START = re.compile(r'\s*(\{\s*["\'\d}]|\[\s*["\'\d\[\]{])')


def read_labels(path: Path) -> tuple[str, ...]:
    """Read JSON, or text with one label a line."""
    text, what = read_text(path, "the labels"), f"the labels in {path}"
    if path.suffix.lower() == ".json" or _JSON_START.match(text):
        return parse_labels(parse_json(text, what), what)
    lines = [line.strip() for line in text.rstrip("\x1a \t\n").strip().split("\n")]
    if "" in lines[1::2] and not any(lines[1::2]):  # doubled line ends
        lines = lines[::2]
    if len(lines) == 1:
        separator = max(",;\t", key=lines[0].count)
        return parse_labels([cell.strip() for cell in lines[0].split(separator) if cell], what)
    if "" in lines:
        raise UsageError(
            f"Cannot use {what}: line {lines.index('') + 1} is empty, and it is unclear whether it "
            "stands for a class. Remove it, or give that class a name."
        )
    for body in (lines, lines[1:]):  # numbered lines may have a header
        found = [match for line in body if (match := _NUMBERED.fullmatch(line))]
        if len(body) > 1 and sorted(int(match[1]) for match in found) == list(range(len(body))):
            lines = [match[2] for match in sorted(found, key=lambda match: int(match[1]))]
            break
    return parse_labels([_unquoted(line) for line in lines], what)


def _unquoted(line: str) -> str:
    """Spreadsheets quote a cell that holds a comma."""
    quoted = re.fullmatch(r'"(?:[^"]|"")*"', line)
    return next(csv.reader([line]))[0] if quoted else line


def parse_labels(content: Any, what: str) -> tuple[str, ...]:
    """Take a list, a mapping from index to name or back, or an object that holds one of them."""
    if isinstance(content, Mapping):
        for key in _CONTAINERS:
            if isinstance(content.get(key), Mapping | list):
                return parse_labels(content[key], what)
        content = _in_order(content, what)
    if isinstance(content, str | bytes | set | frozenset) or not isinstance(content, Iterable):
        raise UsageError(f"Cannot use {what}: 'labels' is not a list. Give the names in order.")
    labels = tuple(_name(item, index, what) for index, item in enumerate(content))
    if not labels:
        raise UsageError(f"Cannot use {what}: there are no labels. Give one for each class.")
    return labels


def _in_order(mapping: Mapping[Any, Any], what: str) -> list[Any]:
    for indices, names in ((mapping, mapping.values()), (mapping.values(), mapping)):
        by_index = dict(zip((str(index).strip() for index in indices), names, strict=True))
        if set(by_index) == {str(index) for index in range(len(mapping))}:
            return [by_index[str(index)] for index in range(len(mapping))]
    raise UsageError(
        f"Cannot use {what}: 'labels' must be numbered from 0 to {len(mapping) - 1} without a gap. "
        'Give a list of names, or an object such as {"0": "cat", "1": "dog"}.'
    )


def _name(item: Any, index: int, what: str) -> str:
    item = item.item() if getattr(item, "shape", None) == () else item
    if isinstance(item, list) and len(item) == 2:
        item = item[1]  # Keras's imagenet_class_index.json has [WordNet id, name]
    if not isinstance(item, str | numbers.Real):
        raise UsageError(f"Cannot use {what}: label {index} is {item!r:.60}. Give it a name.")
    return str(item).encode(errors="replace").decode()  # JSON can spell half a character
