"""Whether a published export is still whole, from listings and its two small descriptions."""

from __future__ import annotations

import hashlib
import json
import posixpath
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from mlflow_export.records.manifest import MANIFEST_FILE
from mlflow_export.system.hashes import file_hash
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tracking import private
from mlflow_export.tracking.store import Store, if_visible, store_errors

_EMPTY = hashlib.sha256().hexdigest()
_MOST_NAMED = 3


def damage_of(store: Store, model: Any) -> str | None:
    """Why the export whose LoggedModel this is can no longer be relied on, as a clause, or None.

    Raises `StoreError` if the store does not answer, which says nothing against the export.
    """
    with store_errors(f"look up the experiment of models:/{model.model_id}"):
        experiment = if_visible(store.client.get_experiment, model.experiment_id)
    if experiment is not None and experiment.lifecycle_stage != "active":
        return f"its experiment '{experiment.name}' was deleted"
    return lost_files(store, model)


def lost_files(store: Store, model: Any) -> str | None:
    """Like `damage_of`, for the files alone. A change that leaves a file as long is not seen."""
    with store_errors(f"list the files of models:/{model.model_id}"), scratch_folder() as work:
        files = get_artifact_repository(model.artifact_location, tracking_uri=store.tracking_uri)

        def read(name: str) -> Path:
            return private.download_file(files, name, work / "file")

        if not (sizes := _sizes(files, None)):
            return "its files are gone"
        if absent := _absent((MANIFEST_FILE, "MLmodel"), sizes):
            return absent
        try:
            manifest = json.loads(read(MANIFEST_FILE).read_bytes())
            hashes = dict(manifest["files"])
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            return f"its file {MANIFEST_FILE} is damaged"
        for folder in {posixpath.dirname(name) for name in hashes} - {""}:
            sizes |= _sizes(files, folder)
        if absent := _absent(hashes, sizes):
            return absent
        for name, expected in hashes.items():
            if sizes[name] == 0 and expected != _EMPTY:
                return f"its file {name} is empty"
        if (shortfall := _shortfall(read("MLmodel"), manifest, sizes)) is None:
            return "its file MLmodel is damaged"
        if shortfall > len(json.dumps(manifest, indent=2)):
            return f"its files are {shortfall:,} bytes short"
        if shortfall > 0:  # as little as an edit to the manifest explains, so the hashes decide
            for name in sorted(hashes, key=lambda name: sizes[name] or 0):
                if file_hash(read(name)) != hashes[name]:
                    return f"its file {name} has changed since it was checked"
    return None


def _sizes(files: Any, folder: str | None) -> dict[str, int | None]:
    return {item.path: item.file_size for item in files.list_artifacts(folder) if not item.is_dir}


def _absent(names: Collection[str], present: Collection[str]) -> str | None:
    absent = sorted(set(names) - set(present), key=lambda name: ("/" in name, name))
    if len(absent) < 2:
        return f"its file {absent[0]} is gone" if absent else None
    more = f" and {len(absent) - _MOST_NAMED} more" if absent[_MOST_NAMED:] else ""
    return f"its files {', '.join(absent[:_MOST_NAMED])}{more} are gone"


def _shortfall(
    mlmodel: Path, manifest: dict[str, Any], sizes: Mapping[str, int | None]
) -> int | None:
    """How many bytes are missing at least. None if the MLmodel file no longer tells.

    Every release's `model_size_bytes` counts the other files, and the manifest as it was before
    the check.
    """
    try:
        stored = int(yaml.safe_load(mlmodel.read_bytes())["model_size_bytes"])
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        return None
    found = [sizes[name] for name in manifest["files"] if name != "MLmodel"]
    if None in found:  # a store need not report sizes
        return 0
    draft = json.dumps(manifest | {"check": None, "files": {}}, indent=2) + "\n"
    return stored - len(draft) - sum(size or 0 for size in found)
