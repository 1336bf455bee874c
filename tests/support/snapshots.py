"""All that a local store holds, to show that a call wrote nothing."""

import contextlib
import sqlite3
from pathlib import Path


def everything_stored(client):
    database = Path(client.tracking_uri.removeprefix("sqlite:///"))
    with contextlib.closing(sqlite3.connect(database)) as connection:
        rows = list(connection.iterdump())
    files = (database.parent / "artifacts").rglob("*")
    return rows, {path: path.is_file() and path.read_bytes() for path in files}
