"""Reads the inner values of a graph, by the names that they have in the ONNX graph."""

from __future__ import annotations

import bisect
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mlflow_export.errors import ExportError
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.interface import fed_by_inputs
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.routes import TARGETS
from mlflow_export.runtime.onnx_runner import feed_for, open_session
from mlflow_export.runtime.runner import Tensors
from mlflow_export.system import dotted


def onnx_values(path: Path, names: Sequence[str], inputs: Tensors, scratch: Path) -> Tensors:
    """Return those of `names` that the graph has as tensors, in the order of `names`."""
    model = ir.load(path)
    values = {value.name: value for node in model.graph for value in node.outputs}
    present = [name for name in names if name in values]
    model.graph.outputs[:] = [values[name] for name in present]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        save_working(model, probed := Path(folder, "probed.onnx"))
        session = open_session(probed)
        results = zip(present, session.run(present, feed_for(session, inputs)), strict=True)
    return {name: value for name, value in results if isinstance(value, np.ndarray)}


def openvino_values(path: Path, names: Sequence[str], inputs: Tensors, scratch: Path) -> Tensors:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    ports = {n: port for op in model.get_ops() for port in op.outputs() for n in port.get_names()}
    present = [name for name in names if name in ports]
    model.add_outputs(present)
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    taken = {name for port in compiled.inputs for name in port.get_names()}
    results = compiled({name: array for name, array in inputs.items() if name in taken})
    return {name: results[name] for name in present}


def bisect_compiled(
    job: ConvertJob, wanted: Tensors, inputs: Tensors, agrees: Callable[[str, np.ndarray], bool]
) -> str | None:
    """A compiled library has no inner values, so compile the graph cut short, by halves."""
    assert job.onnx is not None
    fed = {value.name for value in fed_by_inputs(ir.load(job.onnx).graph)}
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
    model = ir.load(job.onnx)
    (value,) = (value for node in model.graph for value in node.outputs if value.name == name)
    value.dtype, value.shape = ir.DataType.from_numpy(like.dtype), ir.Shape(like.shape)
    model.graph.outputs[:] = [value]
    RemoveUnusedNodesPass()(model)
    route = TARGETS["tvm"]
    with tempfile.TemporaryDirectory(dir=job.scratch) as temporary:
        folder, scratch = Path(temporary, "export"), Path(temporary, "scratch")
        folder.mkdir()
        scratch.mkdir()
        save_working(model, path := scratch / "cut.onnx")
        output = TensorSpec(name=name, dtype=like.dtype.name, shape=like.shape)
        changes = {"folder": folder, "scratch": scratch, "onnx": path, "outputs": (output,)}
        converted = dotted.load(route.convert)(job.model_copy(update=changes | {"options": {}}))
        runner = dotted.load(f"mlflow_export.runtime.{route.runner}")
        described = converted.model_dump(mode="json") | {"calling": {"batched": False}}
        answer: np.ndarray = runner(folder, described).run(inputs)[name]
    return answer
