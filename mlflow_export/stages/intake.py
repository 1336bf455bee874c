"""Turns the MODEL argument into a source. A bare file becomes an MLflow model on the way."""

from __future__ import annotations

import os
from pathlib import Path

from mlflow_export.manifest import Record
from mlflow_export.sources.jobs import WrapJob
from mlflow_export.sources.options import SourceOptions
from mlflow_export.tracking.resolve import Source, fetch, local_path, resolve, resolve_folder
from mlflow_export.tracking.store import Store
from mlflow_export.worker import Crew

_WRAPPERS = {".onnx": "mlflow_export.sources.onnx:wrap"}


def find_source(
    model: str | os.PathLike[str], options: SourceOptions, store: Store, crew: Crew, work: Path
) -> Source:
    """Resolve `model`. Nothing is written to MLflow; `tracking.publish.log_source` does that."""
    model = os.fspath(model)
    if (suffix := Path(model).suffix.lower()) not in _WRAPPERS or model.startswith("models:"):
        return resolve(store, model, work)
    path = local_path(model) or fetch(store, model, work / "bare")
    if path.is_dir():
        return resolve(store, model, work)
    (folder := work / "wrapped").mkdir()
    crew.start(_WRAPPERS[suffix], "source").run(WrapJob(path=path, folder=folder), Record)
    return resolve_folder(store, folder, name=path.stem, origin=model)
