"""Keeps an export that is no longer whole from being reused, listed as verified, or downloaded."""

from __future__ import annotations

import logging

from mlflow_export.errors import ExportError, StoreError
from mlflow_export.pipeline.recheck import Earlier
from mlflow_export.records.results import Export
from mlflow_export.tracking.damage import damage_of, lost_files
from mlflow_export.tracking.lookup import Published, find_all, find_by_key
from mlflow_export.tracking.resolve import Source
from mlflow_export.tracking.store import Store

_REBUILD = "To rebuild it, repeat the `convert` call that made it."

_log = logging.getLogger("mlflow_export")


def find_earlier(
    store: Store, source: Source, label: str, key: str, force: bool = False
) -> Earlier:
    """What is published under the key. The first export that stands is whole, if that can be told.

    Damage is not recorded, because files and experiments can be restored.
    """
    earlier = Earlier()
    damaged: set[str] = set()
    for thorough in (False, True):
        standing, earlier.failed = find_by_key(store, source, label, key, thorough)
        earlier.standing = [] if force else [f for f in standing if f.uri not in damaged]
        while earlier.standing:
            found = earlier.standing[0]
            if (damage := _damage(store, found, earlier.warnings)) is None:
                return earlier
            earlier.warnings.append(f"{found.uri} is not reused, because {damage}.")
            damaged.add(earlier.standing.pop(0).uri)
        if not damaged:
            break
    return earlier


def entry_as_it_stands(store: Store, found: Published) -> Export:
    entry = found.entry()
    warnings = list(entry.warnings)
    if (damage := _damage(store, found, warnings)) is None:
        return entry.model_copy(update={"warnings": tuple(warnings)})
    error = f"{found.label}: {found.uri} is lost: {damage}. {_REBUILD}"
    return entry.model_copy(update={"status": "failed", "error": error})


def whole_instead(store: Store, source: Source, found: Published) -> Published:
    """`found` if it is whole, or else another export that was made in the same way."""
    if (damage := _damage(store, found, [])) is None:
        return found
    for other in find_all(store, source):
        if other.key == found.key and other.uri != found.uri and not damage_of(store, other.model):
            _log.warning("%s is lost: %s. Taking %s instead.", found.uri, damage, other.uri)
            return other
    if (lost := lost_files(store, found.model)) is not None:
        raise ExportError(f"The export {found.uri} is not whole: {lost}. {_REBUILD}")
    _log.warning("%s will not last: %s. %s", found.uri, damage, _REBUILD)
    return found


def has_its_files(store: Store, found: Published) -> bool:
    if lost := lost_files(store, found.model):
        _log.warning("%s is left out, because %s. %s", found.uri, lost, _REBUILD)
    return lost is None


def _damage(store: Store, found: Published, warnings: list[str]) -> str | None:
    try:
        return damage_of(store, found.model)
    except StoreError as error:
        warnings.append(f"{found.uri} is taken to be whole. {str(error).splitlines()[0]}")
        return None
