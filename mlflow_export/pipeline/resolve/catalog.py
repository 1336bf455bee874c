"""Catalogues: CSV files of `name,url[,sha256]`."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from mlflow_export.errors import UsageError
from mlflow_export.system.tables import find_separator, read_rows
from mlflow_export.system.textfile import TextFile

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
    entries: dict[str, BareModel] = {}
    for line, (name, location, digest, *rest) in _rows(TextFile(path, "the catalogue", _MAX_BYTES)):
        where = f"{path}, line {line}"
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


def _rows(file: TextFile) -> list[tuple[int, list[str]]]:
    """Each starts with a name, a location and a hash. A heading may give them another order."""
    lines = ["" if re.fullmatch(r'[\s,;|"]*(#.*\n?)?', line) else line for line in file.lines()]
    # A URL's own commas and semicolons would mislead the sniffer.
    separator = find_separator(re.sub(r'://[^"\n]*', "", line) for line in lines)
    rows = [
        (row.number, [cell.strip() for cell in row.cells])
        for row in read_rows(lines, separator, file.what)
        if row.filled
    ]
    for start, (_, heading) in enumerate(rows):
        if {"name", "url"} <= set(titles := [cell.lower() for cell in heading]):
            return [
                (line, _by_title(titles, cells))
                for line, cells in rows[start:]
                if [cell.lower() for cell in cells] != titles
            ]
    return [(line, [*cells, "", ""]) for line, cells in rows]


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
