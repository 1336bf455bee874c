"""Lays a bare SavedModel out as an MLflow model, which takes no framework."""

from __future__ import annotations

import shutil

import yaml

from mlflow_export.errors import UsageError
from mlflow_export.jobs.record import WrapJob
from mlflow_export.records.manifest import Record
from mlflow_export.records.saved_model import GRAPH_FILES

_PARTS = (*GRAPH_FILES, "variables", "assets")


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
