"""Finds the operator at which a compiled library goes wrong."""

from __future__ import annotations

import bisect
import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mlflow_export.errors import ExportError
from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.interface import fed_by_inputs
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.jobs.diagnose import Agrees
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.routes import TARGETS
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.tvm_runner import TvmRunner
from mlflow_export.system import dotted


def first_divergence(
    job: ConvertJob, wanted: Tensors, inputs: Tensors, agrees: Agrees
) -> str | None:
    """A compiled library has no inner values, so compile the graph cut short, by halves."""
    if job.precision != "fp32":
        return None  # A part of the graph would not be rounded as the whole was.
    assert job.onnx is not None
    guards.detach((model := ir.load(job.onnx)).graph)
    RemoveUnusedNodesPass()(model)
    fed = {value.name for value in fed_by_inputs(model.graph)}
    names = [n for n, value in wanted.items() if n in fed and value.dtype.kind in "biuf"]

    def diverges(name: str) -> bool:
        try:
            return not agrees(name, _compiled_value(job, name, wanted[name], inputs))
        except ExportError as error:
            print(f"The graph up to '{name}' does not compile alone: {error}")
            return False

    first = bisect.bisect_left(names, True, key=diverges)
    return names[first] if first < len(names) else None


def _compiled_value(job: ConvertJob, name: str, like: np.ndarray, inputs: Tensors) -> np.ndarray:
    assert job.onnx is not None
    guards.detach((model := ir.load(job.onnx)).graph)
    (value,) = (value for node in model.graph for value in node.outputs if value.name == name)
    value.dtype, value.shape = ir.DataType.from_numpy(like.dtype), ir.Shape(like.shape)
    model.graph.outputs[:] = [value]
    RemoveUnusedNodesPass()(model)
    with tempfile.TemporaryDirectory(dir=job.scratch) as temporary:
        folder, scratch = Path(temporary, "export"), Path(temporary, "scratch")
        folder.mkdir()
        scratch.mkdir()
        save_working(model, path := scratch / "cut.onnx")
        output = TensorSpec(name=name, dtype=like.dtype.name, shape=like.shape)
        changes = {"folder": folder, "scratch": scratch, "onnx": path, "outputs": (output,)}
        whole = job.calling.model_copy(update={"batched": False})
        converted = dotted.load(TARGETS["tvm"].convert)(
            job.model_copy(update=changes | {"options": {}, "rejected": (), "calling": whole})
        )
        described = converted.model_dump(mode="json") | {"calling": {"batched": False}}
        answer: np.ndarray = TvmRunner(folder, described).run(inputs)[name]
    return answer
