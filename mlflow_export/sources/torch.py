"""Models of MLflow's `pytorch` flavor."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mlflow.pytorch
import onnx_ir as ir
import torch

from mlflow_export.manifest import DYNAMIC, Calling, TensorSpec
from mlflow_export.rewrites.interface import rename_interface
from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.contract import DEFAULT_OPSET, Adapter
from mlflow_export.sources.options import SourceOptions


class TorchAdapter(Adapter):
    packages = ("torch", "onnxscript")

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        self._module = mlflow.pytorch.load_model(str(folder))

    def predict(self, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            answer = self._module(*map(torch.from_numpy, inputs.values()))
        return {self.output_names(1)[0]: answer.numpy()}

    def calling(self) -> Calling:
        return Calling(frame_for_frame=True)

    def state(self) -> dict[str, Any]:
        return dict(self._module.state_dict())

    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        dynamic = tuple(
            {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(s.shape) if size == DYNAMIC}
            for s in self.inputs
        )
        arguments = tuple(map(torch.from_numpy, trace.values()))
        program = torch.export.export(self._module, arguments, dynamic_shapes=dynamic)
        model: ir.Model = torch.onnx.export(program, opset_version=opset or DEFAULT_OPSET).model
        rename_interface(model, [s.name for s in self.inputs], [s.name for s in outputs])
        return model
