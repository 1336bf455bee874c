"""The graphs that our compiler is given: every layer in fp16 or int8, or a TFLite file's own."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.kernels.models import calibration_rows, model_path, run_module
from mlflow_export.graphs.onnx.quantized import as_integer_graph
from mlflow_export.precision.integer.quantizer import quantize_whole

OPTIONS = {"fp32": {}, "fp16": {"half": True, "winograd": False}, "int8": {}}
"""The arguments of `compile_graph` for each precision."""


def onnx_file(name: str, folder: Path) -> Path:
    """Return the graph of a network's name, of an ONNX file, or of a TFLite file."""
    if name.endswith(".tflite"):
        run_module("from_tflite", name, path := folder / "from_tflite.onnx")
    else:
        path = model_path(name)
    return as_integer_graph(path, folder / "integers.onnx") or path


def in_precision(source: Path, precision: str, folder: Path, bits: int = 8) -> Path:
    if precision == "int8" and not as_integer_graph(source, folder / "integers.onnx"):
        quantize_whole(source, path := folder / "int8.onnx", calibration_rows(source), bits)
        return path
    if precision == "fp16":
        return with_half_weights(source, folder)
    return source


def with_half_weights(source: Path, folder: Path) -> Path:
    model = onnx.load(source)
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and sum(size > 1 for size in weight.dims) > 1:
            rounded = numpy_helper.to_array(weight).astype(np.float16).astype(np.float32)
            weight.CopyFrom(numpy_helper.from_array(rounded, weight.name))
    onnx.save(model, path := folder / "fp16.onnx")
    return path
