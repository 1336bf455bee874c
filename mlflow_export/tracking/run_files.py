"""The plain files among a run's artifacts."""

from __future__ import annotations

import collections
import posixpath
import re
from collections.abc import Iterator

from mlflow_export.tracking.store import Store, if_visible, store_errors

_RUNS_URI = re.compile(r"runs:/+([^/]+)/*(.*?)/*")
_MOST_FOLDERS = 30  # each costs a request


def is_run_file(store: Store, uri: str) -> bool:
    if (match := _RUNS_URI.fullmatch(uri)) is None:
        return False
    run_id, path = match[1], posixpath.normpath(match[2])
    with store_errors(f"look up {uri}"):
        beside = if_visible(store.client.list_artifacts, run_id, posixpath.dirname(path) or None)
    return any(item.path == path and not item.is_dir for item in beside or ())


def files_near(store: Store, uri: str) -> Iterator[str]:
    """The URIs of the files below a `runs:` URI, or in the whole run if there is no such folder."""
    if (match := _RUNS_URI.fullmatch(uri)) is None:
        return
    run_id, folders = match[1], collections.deque([match[2] or None])
    with store_errors(f"look up {uri}"):
        for count in range(_MOST_FOLDERS):
            if not folders:
                return
            items = if_visible(store.client.list_artifacts, run_id, folders.popleft()) or []
            if not items and count == 0 and match[2]:
                folders.append(None)
            if not any(posixpath.basename(item.path) == "MLmodel" for item in items):
                folders += [item.path for item in items if item.is_dir]
                yield from (f"runs:/{run_id}/{item.path}" for item in items if not item.is_dir)
