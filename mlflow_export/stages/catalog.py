"""Catalogues: CSV files of `name,url[,sha256]`."""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from mlflow_export.errors import UsageError
from mlflow_export.textfile import read_text

_MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class BareModel:
    """Where a model that MLflow has not logged is to be found."""

    name: str
    location: str
    sha256: str | None = None


def is_uri(text: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", text) is not None


def parse_hash(text: str, where: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise UsageError(f"{where}: '{text[:80]}' is not a SHA-256, which has 64 hex digits.")
    return text.lower()


def read_catalog(path: Path) -> dict[str, BareModel]:
    """A heading, blank lines and `#` lines are skipped. A path counts from the file's folder."""
    entries: dict[str, BareModel] = {}
    for number, line in enumerate(read_text(path, "the catalogue", _MAX_BYTES).split("\n"), 1):
        where = f"{path}, line {number}"
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True), [])]
        except csv.Error as error:
            raise UsageError(f"{where}: {error}.") from None
        heading = [cell.lower() for cell in cells[:2]] == ["name", "url"]
        if heading or not any(cells) or line.lstrip().startswith("#"):
            continue
        name, location, digest, *rest = *cells, "", ""
        if not name or not location or any(rest):
            raise UsageError(f"{where}: write name,url or name,url,sha256.")
        if not is_uri(location):
            location = str(path.parent / Path(location).expanduser())
        entry = BareModel(name, location, parse_hash(digest, where) if digest else None)
        if entries.setdefault(name, entry) != entry:
            raise UsageError(f"{where}: '{name}' is listed twice. Keep one.")
    return entries
