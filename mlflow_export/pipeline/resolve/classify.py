"""Decides what the MODEL argument is. Nothing is downloaded."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from mlflow_export.errors import UsageError, suggest
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.pipeline.resolve import downloads, formats
from mlflow_export.pipeline.resolve.catalog import BareModel, is_uri, parse_hash, read_catalog
from mlflow_export.records.saved_model import GRAPH_FILES
from mlflow_export.routes import SOURCES, SourceRoute
from mlflow_export.tracking.resolve import plain_artifacts
from mlflow_export.tracking.run_files import is_run_file
from mlflow_export.tracking.store import Store

_BY_SUFFIX = {route.suffix: route for route in SOURCES.values() if route.suffix}
_CATALOGUED = ".tflite"  # what a catalogue's entry or a URL is, unless its name says otherwise


@dataclass(frozen=True)
class Named:
    kind: Literal["mlflow", "folder", "file", "url"]
    """A model in a run or the registry; an MLflow model's folder or a SavedModel's, here or in a
    store, or a file whose name tells nothing; a bare file, here or in a store; one on the web."""
    location: str
    name: str = ""
    """For a bare file."""
    sha256: str | None = None
    shown: str | None = None
    """How messages name it, where `location` is a download."""

    @property
    def suffix(self) -> str:
        return _file_name(self.location).suffix.lower()

    @property
    def route(self) -> SourceRoute | None:
        """For a bare file. None for a loose one, whose content decides."""
        is_loose = self.kind == "folder" or formats.has_known_suffix(_file_name(self.location))
        return _BY_SUFFIX.get(self.suffix) or (None if is_loose else _BY_SUFFIX[_CATALOGUED])


def classify(model: str, options: SourceOptions, store: Store) -> Named:
    if (entry := _from_catalog(model, options)) is not None:
        is_web = _is_web_address(entry.location)
        return Named("url" if is_web else "file", entry.location, entry.name, entry.sha256)
    name = _file_name(model)
    if _is_web_address(model):
        address, _, digest = model.partition("#sha256=")
        sha256 = parse_hash(digest, downloads.shown(model)) if digest else None
        return Named("url", address, name.stem or "model", sha256)
    if model.startswith("models:"):
        return Named("mlflow", model)
    is_file = name.suffix.lower() in _BY_SUFFIX or formats.has_known_suffix(name)
    if model.startswith("runs:"):
        inside = plain_artifacts(store, model)
        if inside is None or not (is_file or inside & {*GRAPH_FILES} or is_run_file(store, model)):
            return Named("mlflow", model)
    return Named("file" if is_file else "folder", model, name.stem)


def _from_catalog(model: str, options: SourceOptions) -> BareModel | None:
    if options.catalog is None:
        return None
    entries = read_catalog(Path(options.catalog).expanduser().absolute())
    if model not in entries and not is_uri(model) and not os.path.exists(model):  # noqa: PTH110
        raise UsageError(f"{options.catalog} lists no model '{model}'. {suggest(model, entries)}")
    return entries.get(model)


def _is_web_address(location: str) -> bool:
    """An artifact on an MLflow server is left to MLflow, which has the credentials for it."""
    return location.lower().startswith(("http://", "https://")) and (
        "/mlflow-artifacts/" not in location
    )


def _file_name(location: str) -> Path:
    try:
        return Path(unquote(urlsplit(location).path) if _is_web_address(location) else location)
    except ValueError as error:
        raise UsageError(f"Cannot read the model's URL: {error}.") from None
