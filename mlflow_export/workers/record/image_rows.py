"""Samples that are images: a folder of files, or a uint8 array, prepared by the metadata."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlflow_export.errors import UsageError, summarize
from mlflow_export.graphs.onnx.find_normalization import preprocessing_in
from mlflow_export.normalization.fitting import check_preprocess
from mlflow_export.normalization.preprocess import Preprocess, pixel_scale, resolve
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import dtype_name
from mlflow_export.samples.images import read_images
from mlflow_export.samples.specs import UNNAMED_INPUT
from mlflow_export.samples.truth import TruthColumn
from mlflow_export.sources.contract import Adapter


def inputs_from_metadata(metadata: Mapping[str, Any]) -> tuple[TensorSpec, ...] | None:
    """For a model without a signature: the input that `preprocess` describes, if it is whole."""
    given = metadata.get("preprocess", {})
    if not {"size", "layout"} <= set(given):
        return None
    channels = 1 if given.get("color") == "GRAY" else 3
    row = (channels, *given["size"]) if given["layout"] == "NCHW" else (*given["size"], channels)
    return (TensorSpec(name=UNNAMED_INPUT, dtype="float32", shape=(DYNAMIC, *row)),)


def from_folder(
    folder: Path, adapter: Adapter, metadata: Mapping[str, Any], truth: TruthColumn | None
) -> Tensors:
    if (plan := _plan(adapter, metadata)) is None:
        shapes = ", ".join(f"'{spec.name}' {spec.shape}" for spec in adapter.inputs)
        raise UsageError(
            f"The samples {folder} are a folder, which is for a model with one input of images, "
            f"and this one takes {shapes}.\nPass a file of rows."
        )
    if pixel_scale(metadata.get("preprocess", {})) is None and plan.spec.dtype.startswith("float"):
        adapter.warnings.append(
            "There is no `preprocess` metadata, so the images were scaled to between 0 and 1. "
            "If the model takes something else, say so with --normalization."
        )
    rows, warnings = read_images(folder, plan, truth)
    adapter.warnings += warnings
    return {plan.spec.name: rows}


def from_pixels(data: Any, adapter: Adapter, metadata: Mapping[str, Any]) -> Tensors | None:
    """Prepare uint8 images for a model that takes something else. None for any other data."""
    if isinstance(data, Mapping) and len(data) == 1:
        (data,) = data.values()
    if not (isinstance(data, np.ndarray) and data.dtype == np.uint8 and data.ndim in (3, 4)):
        return None
    if pixel_scale(metadata.get("preprocess", {})) is None or not data.size:
        return None
    if (plan := _plan(adapter, metadata)) is None or plan.spec.dtype == "uint8":
        return None
    if data.ndim == 3:  # grey images, or one in colour
        data = data[..., None] if plan.channels == 1 else data[None]
    images = data if data.shape[3] == plan.channels else data.transpose(0, 2, 3, 1)
    if images.shape[3] != plan.channels:
        return None
    return {plan.spec.name: np.concatenate([plan.apply(image[None]) for image in images])}


def _plan(adapter: Adapter, metadata: Mapping[str, Any]) -> Preprocess | None:
    if len(adapter.inputs) > 1 or (plan := resolve(metadata, adapter.inputs)) is None:
        return None
    check_preprocess(metadata, adapter.inputs)
    if pixel_scale(metadata.get("preprocess", {})) is None or plan.spec.dtype[0] != "f":
        return plan
    return resolve(
        {**metadata, "in_graph": _done_by_model(adapter, plan, metadata)}, adapter.inputs
    )


def _done_by_model(
    adapter: Adapter, plan: Preprocess, metadata: Mapping[str, Any]
) -> Sequence[str]:
    """Only its graph shows whether the model scales images itself, so convert it on trial."""
    rows = plan.spec.shape[0] if plan.spec.shape[0] > 0 else 2
    shape = (rows, *(plan.size or (224, 224)), plan.channels)
    trace = {plan.spec.name: plan.apply(np.random.default_rng(0).integers(256, size=shape))}
    try:
        answers = {name: np.asarray(values) for name, values in adapter.predict(trace).items()}
        outputs = [
            TensorSpec(name=name, dtype=dtype_name(array), shape=(DYNAMIC,) * array.ndim)
            for name, array in answers.items()
        ]
        with tempfile.TemporaryDirectory() as scratch:
            model = adapter.to_onnx(outputs, trace, None, Path(scratch))
            return preprocessing_in(model, metadata, adapter.inputs)[0]
    except Exception as error:  # the real conversion reports it, where a target needs one
        print(f"No trial conversion: {summarize(error)}")
        return ()
