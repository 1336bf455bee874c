"""Writes a TFLite file as ONNX, as an export of it does.

python -m benchmarks.kernels.from_tflite FILE.tflite FILE.onnx
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import onnx_ir as ir

from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.sources.tflite.to_onnx import file_to_onnx


def write_onnx(source: Path, path: Path) -> None:
    model = LiteModel(source.read_bytes())
    inputs, outputs = (
        [
            TensorSpec(name=f"{role}_{number}", dtype=model.dtype(index), shape=model.shape(index))
            for number, index in enumerate(indices)
        ]
        for role, indices in (("input", model.graph.inputs), ("output", model.graph.outputs))
    )
    with tempfile.TemporaryDirectory() as folder:
        ir.save(file_to_onnx(model, inputs, outputs, None, Path(folder)), path)


if __name__ == "__main__":
    write_onnx(*map(Path, sys.argv[1:]))
