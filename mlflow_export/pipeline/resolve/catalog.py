"""Catalogues: CSV files of `name,url[,sha256]`."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mlflow_export.errors import UsageError
from mlflow_export.system.textfile import read_text

_MAX_BYTES = 16 << 20
_HASH = "[0-9a-fA-F]{64}"


@dataclass(frozen=True)
class BareModel:
    """Where a model that MLflow has not logged is to be found."""

    name: str
    location: str
    sha256: str | None = None


def is_uri(text: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", text) is not None


def parse_hash(text: str, where: str) -> str:
    if not re.fullmatch(_HASH, text):
        raise UsageError(f"{where}: '{text[:80]}' is not a SHA-256, which has 64 hex digits.")
    return text.lower()


def read_catalog(path: Path) -> dict[str, BareModel]:
    """Blank lines and `#` lines are skipped. A path counts from the file's folder."""
    text = read_text(path, "the catalogue", _MAX_BYTES)
    lines = {
        f"{path}, line {number}": line.strip(" \N{NO-BREAK SPACE}")
        for number, line in enumerate(text.split("\n"), 1)
        if not re.fullmatch(r'[\s,;|"]*(#.*|sep=.[",;\t]*)?', line)
    }
    entries: dict[str, BareModel] = {}
    for where, (name, location, digest, *rest) in _rows(lines):
        location, _, in_address = location.partition("#sha256=")
        digest = digest or in_address
        if not name or not location or any(rest):
            raise UsageError(f"{where}: write name,url or name,url,sha256.")
        if not is_uri(location):
            location = str(path.parent / Path(location).expanduser())
        entry = BareModel(name, location, parse_hash(digest, where) if digest else None)
        if entries.setdefault(name, entry) != entry:
            raise UsageError(f"{where}: '{name}' is listed twice. Keep one.")
    return entries


def _rows(lines: Mapping[str, str]) -> list[tuple[str, list[str]]]:
    """Each starts with a name, a location and a hash. A heading may give them another order."""
    for start, (where, line) in enumerate(lines.items()):
        separator = _separator(line)
        titles = [cell.lower() for cell in _cells(line, separator, where)]
        if {"name", "url"} <= set(titles):
            body = ((w, _cells(text, separator, w)) for w, text in list(lines.items())[start + 1 :])
            return [
                (where, _by_title(titles, cells))
                for where, cells in body
                if [cell.lower() for cell in cells] != titles
            ]
    separator = _separator(next(iter(lines.values()), ""))
    return [(where, [*_cells(line, separator, where), "", ""]) for where, line in lines.items()]


def _by_title(titles: list[str], cells: list[str]) -> list[str]:
    """Other columns are ignored, unless they hold a hash, which must never go unchecked."""
    pairs = list(itertools.zip_longest(titles, cells, fillvalue=""))
    name, location = (dict(pairs)[title] for title in ("name", "url"))
    others = [(title, cell) for title, cell in pairs if cell and title not in ("name", "url")]
    hashes = [
        c
        for title, c in others
        if not title or re.match(r"sha.?256", title) or re.fullmatch(_HASH, c)
    ]
    return [name, location, *(hashes or [""])]


def _separator(line: str) -> str:
    found = re.search(r"[,;\t|]", re.sub(r'^"(""|[^"])*"', "", line))
    return found[0] if found else ","


def _cells(line: str, separator: str, where: str) -> list[str]:
    try:
        reader = csv.reader([line], delimiter=separator, skipinitialspace=True)
        return [cell.strip() for cell in next(reader)]
    except csv.Error as error:
        raise UsageError(f"{where}: {error}.") from None
