"""Bare SavedModels, and the choice of a signature. This module imports no framework."""

from __future__ import annotations

import shutil
from collections.abc import Collection
from pathlib import Path

import yaml

from mlflow_export.errors import UsageError
from mlflow_export.manifest import Record
from mlflow_export.sources.jobs import WrapJob

SERVE = "serve"
SERVING_DEFAULT = "serving_default"
GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
_PARTS = (*GRAPH_FILES, "variables", "assets")


def is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in GRAPH_FILES)


def choose_signature(known: Collection[str], wanted: str | None) -> str:
    if not known:
        raise UsageError(
            "The SavedModel has no signature, so nothing says what to call.\n"
            "Save it with tf.saved_model.save(model, path, signatures=...)."
        )
    if wanted is None and len(known) == 1:
        return next(iter(known))
    if (key := wanted or SERVING_DEFAULT) in known:
        return key
    raise UsageError(
        f"The model has no signature '{key}'.\n"
        f"Set source.signature_key to one of: {', '.join(known)}."
    )


def wrap(job: WrapJob) -> Record:
    """Lay a SavedModel out as an MLflow model, leaving out whatever else is in its folder."""
    (inner := job.folder / "saved_model").mkdir()
    try:
        for part in (job.path / name for name in _PARTS):
            if part.is_dir():
                shutil.copytree(part, inner / part.name, copy_function=shutil.copyfile)
            elif part.exists():
                shutil.copyfile(part, inner / part.name)
    except OSError as error:
        raise UsageError(f"Cannot read the SavedModel in {job.path}: {error}.") from error
    flavor = {"model_type": "tf2-module", "saved_model_dir": inner.name}
    (job.folder / "MLmodel").write_text(yaml.safe_dump({"flavors": {"tensorflow": flavor}}))
    (job.folder / "requirements.txt").write_text("mlflow\ntensorflow\n")
    return Record()
