"""Writes the source's graph as `model.onnx`."""

from __future__ import annotations

import onnx_ir as ir

from mlflow_export.rewrites.files import save_final
from mlflow_export.targets.contract import Converted, ConvertJob


def convert(job: ConvertJob) -> Converted:
    assert job.onnx is not None
    model = ir.load(job.onnx)
    save_final(model, job.folder / "model.onnx")
    details = {"opset": model.opset_imports.get("")}
    return Converted(inputs=job.inputs, outputs=job.outputs, details=details)
