"""Finds the operator at which the written `model.onnx` goes wrong."""

from __future__ import annotations

from mlflow_export.graphs.onnx.inner_values import onnx_values
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.jobs.diagnose import Agrees
from mlflow_export.records.manifest import Manifest
from mlflow_export.runtime.features import Features
from mlflow_export.runtime.runner import Tensors


def first_divergence(
    job: ConvertJob, wanted: Tensors, inputs: Tensors, agrees: Agrees
) -> str | None:
    manifest = Manifest.read(job.folder).model_dump()
    inputs = Features(manifest["inputs"], manifest["graph_inputs"]).compute(inputs)
    found = onnx_values(job.folder / "model.onnx", list(wanted), inputs, job.scratch)
    return next((name for name, value in found.items() if not agrees(name, value)), None)
