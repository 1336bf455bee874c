"""Reads the samples in the caller, so that a fault in them is reported before a framework loads."""

from __future__ import annotations

from pathlib import Path

from mlflow_export.records.manifest import MANIFEST_FILE, Manifest, TensorSpec
from mlflow_export.routes import flavor_of, source_route


def require_readable(
    samples: Path | None,
    model: Path | None = None,
    truth: str | None = None,
    needs_truth: bool = False,
) -> None:
    """Raise what the worker would. With the `model`'s folder, its signature is applied too."""
    if samples is None:
        return
    # Imported here, so that a call without samples, or one that reuses an export, does not pay.
    from mlflow_export.samples.images import find_images
    from mlflow_export.samples.read import read_file, read_samples
    from mlflow_export.samples.truth import TruthColumn

    column = None if truth is None else TruthColumn(truth, needs_truth)
    if samples.is_dir():
        images = find_images(samples)
        if column is not None:
            column.take_folders(samples, images)
    elif model is not None and (inputs := _written_inputs(model)):
        read_samples(samples, inputs, truth=column)
    else:
        read_file(samples)


def _written_inputs(model: Path) -> tuple[TensorSpec, ...] | None:
    from mlflow.models import Model

    from mlflow_export.samples.specs import specs_from_schema

    try:
        if (model / MANIFEST_FILE).exists():
            return Manifest.read(model).inputs
        logged = Model.load(model)
        keeps_signature = source_route(flavor_of(logged.flavors)).keeps_signature
        schema = logged.get_input_schema() if keeps_signature else None
        inputs = specs_from_schema(schema) if schema else ()
        return None if any(spec.unit for spec in inputs) else inputs  # it may ignore a date
    except Exception:
        return None  # the worker reports it, or finds that the model ignores the column at fault
