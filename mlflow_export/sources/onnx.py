"""Models of MLflow's `onnx` flavor, and bare `.onnx` files."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import yaml

from mlflow_export.errors import UnsupportedError, UsageError, summarize
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.interface import GIVEN_AS_ONNX
from mlflow_export.graphs.onnx.quantized import QUANTIZED
from mlflow_export.graphs.onnx.zipmaps import load_without_zipmaps
from mlflow_export.jobs.record import WrapJob
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import DYNAMIC, Calling, Record, TensorSpec
from mlflow_export.runtime.onnx_runner import open_session, run_session
from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.contract import Adapter, merge_columns


class OnnxAdapter(Adapter):
    takes_frames = False
    fixes_params = False  # MLflow's pyfunc ignores them
    passes_nan_on = False

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        self._path = folder / logged.flavors["onnx"]["data"]
        model = self._load()
        self._declared = tuple(
            _describe(value) for value in model.graph.inputs if not value.is_initializer()
        )
        for value in model.graph.outputs:
            _describe(value, needs_shape=False)
        self.tabular = any(node.domain == "ai.onnx.ml" for node in model.graph)
        graphs = (model.graph, *(function.graph for function in model.functions.values()))
        nodes = (node for graph in graphs for node in graph.all_nodes())
        self.quantized = any(QUANTIZED.search(node.op_type) for node in nodes)
        with tempfile.TemporaryDirectory() as scratch:
            if self._has_zipmap:
                save_working(model, path := Path(scratch, "without_zipmap.onnx"))
            self._session = open_session(path if self._has_zipmap else self._path)

    def declared_inputs(self) -> tuple[TensorSpec, ...]:
        return self._declared

    def bind(self, inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        """The graph has the last word on names, shapes and types; a signature adds the columns."""
        if not any(spec.columns for spec in inputs):
            return self._declared
        if len(self._declared) > 1:
            return tuple(s.model_copy(update={"columns": (s.name,)}) for s in self._declared)
        (only,) = self._declared
        columns = merge_columns(inputs, only.name, only.dtype).columns
        return (only.model_copy(update={"columns": columns}),)

    def predict(self, inputs: Tensors) -> Tensors:
        return run_session(self._session, inputs)

    def calling(self) -> Calling:
        return Calling(returns="dict", frame_for_frame=True)

    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        model = self._load()
        model.metadata_props[GIVEN_AS_ONNX] = "yes"
        return model

    def _load(self) -> ir.Model:
        model, self._has_zipmap = load_without_zipmaps(self._path)
        graph = model.graph
        if model.ir_version >= 4:  # before that, every weight had to be listed as an input
            for value in [value for value in graph.inputs if value.is_initializer()]:
                graph.inputs.remove(value)
        return model


def _describe(value: ir.Value, needs_shape: bool = True) -> TensorSpec:
    if not isinstance(value.type, ir.TensorType) or (needs_shape and value.shape is None):
        raise UnsupportedError(
            f"'{value.name}' has the type {value.type} and the shape {value.shape}; only tensors "
            "of known rank can be checked.\nWrite the graph with plain tensor inputs and outputs."
        )
    dtype = value.type.dtype
    return TensorSpec(
        name=value.name or "",
        dtype="string" if dtype == ir.DataType.STRING else np.dtype(dtype.numpy()).name,
        shape=tuple(n if isinstance(n, int) and n > 0 else DYNAMIC for n in value.shape or ()),
    )


def wrap(job: WrapJob) -> Record:
    """Lay a bare file, and the files of weights that it names, out as an MLflow model."""
    try:
        model, _ = load_without_zipmaps(job.path)
        if not model.graph.outputs:
            raise ValueError("it has no outputs")
        for location in _external_files(model):
            if Path(location).is_absolute() or ".." in Path(location).parts:
                raise ValueError(f"its weights are said to be outside its folder, in {location}")
            (job.folder / location).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(job.path.parent / location, job.folder / location)
    except Exception as error:
        raise UsageError(
            f"{job.path.name} is not a complete ONNX model ({summarize(error, 200)}).\n"
            "Check that the file is whole, and that any file of weights is beside it."
        ) from error
    shutil.copyfile(job.path, job.folder / (data := "model.onnx"))
    flavors = {
        "onnx": {"data": data, "providers": ["CPUExecutionProvider"]},
        "python_function": {"data": data, "loader_module": "mlflow.onnx"},
    }
    (job.folder / "MLmodel").write_text(yaml.safe_dump({"flavors": flavors}))
    (job.folder / "requirements.txt").write_text("mlflow\nonnx\nonnxruntime\n")
    return Record()


def _external_files(model: ir.Model) -> set[str]:
    tensors = [v.const_value for graph in model.graphs() for v in graph.initializers.values()]
    tensors += [
        attribute.value
        for node in model.graph.all_nodes()
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.TENSOR
    ]
    return {str(tensor.location) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
