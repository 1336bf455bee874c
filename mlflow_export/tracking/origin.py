"""Finds the very model that an export was made from, whatever has its name by now."""

from __future__ import annotations

import contextlib
from pathlib import Path

import yaml

from mlflow_export.errors import UsageError
from mlflow_export.records.manifest import Manifest
from mlflow_export.tracking import tags
from mlflow_export.tracking.lookup import Published
from mlflow_export.tracking.resolve import Source, resolve
from mlflow_export.tracking.store import Store, if_visible, store_errors


def source_of(store: Store, folder: Path, manifest: Manifest, work: Path) -> Source:
    info = manifest.source
    advice = "Set MLFLOW_TRACKING_URI to the store that it was published in."
    if info.model_id is not None:
        with contextlib.suppress(UsageError):
            return resolve(store, f"models:/{info.model_id}", work)
        if store.service.copies_files:
            with contextlib.suppress(UsageError):
                return require_same(resolve(store, info.uri, work), info.uri, info.model_id)
        raise UsageError(
            f"The export's source, models:/{info.model_id} ({info.uri}), is deleted or not in "
            f"this store.\n{advice}"
        )
    # It is known by its content. The first release put that hash in the export's tags alone.
    if (identity := info.identity) is None:
        if (published := as_published(store, folder, manifest)) is None:
            raise UsageError(
                f"Only the published export tells whether {info.uri} is still its source, and that "
                f"is deleted or not in this store.\n{advice}"
            )
        identity = published.model.tags.get(tags.IDENTITY)
    try:
        source = resolve(store, info.uri, work)
    except UsageError as error:
        raise UsageError(f"The export's source, {info.uri}, cannot be had. {error}") from error
    return require_same(source, info.uri, identity)


def require_same(source: Source, uri: str, identity: str | None) -> Source:
    if source.identity != identity:
        raise UsageError(
            f"{uri} is no longer the model that the export was made from: it was replaced, "
            "or its files have changed.\nConvert it to get an export of what it is now."
        )
    return source


def id_of(folder: Path) -> str | None:
    """The id under which the export in `folder` was published, if it was."""
    try:
        return str(yaml.safe_load((folder / "MLmodel").read_text("utf-8"))["model_id"])
    except (OSError, ValueError, yaml.YAMLError, KeyError, TypeError):
        return None


def as_published(store: Store, folder: Path, manifest: Manifest) -> Published | None:
    """The logged model that the export in `folder` is a copy of."""
    if (model_id := id_of(folder)) is None:
        return None
    with store_errors(f"look up models:/{model_id}"):
        model = if_visible(store.client.get_logged_model, model_id)
    return Published(model) if model and model.tags.get(tags.KEY) == manifest.key else None
