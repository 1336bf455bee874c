"""A toy source: the flavor `toy`, one dense layer with a leaky ReLU, stored in `weights.npy`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import DYNAMIC, Calling, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.contract import Adapter


class ToyAdapter(Adapter):
    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        self._weights = np.load(folder / "weights.npy")
        self._slope = logged.flavors["toy"]["slope"]

    def declared_inputs(self) -> tuple[TensorSpec, ...]:
        return (TensorSpec(name="x", dtype="float32", shape=(DYNAMIC, len(self._weights))),)

    def predict(self, inputs: Tensors) -> Tensors:
        product = inputs[self.inputs[0].name] @ self._weights
        return {"y": np.where(product < 0, self._slope * product, product)}

    def calling(self) -> Calling:
        return Calling(returns="tensor")

    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        width, height = self._weights.shape
        x = ir.val(self.inputs[0].name, ir.DataType.FLOAT, ["rows", width])
        y = ir.val(outputs[0].name, ir.DataType.FLOAT, ["rows", height])
        weights = ir.val("weights", const_value=ir.tensor(self._weights))
        product = ir.node("MatMul", [x, weights])
        activation = ir.node("LeakyRelu", product.outputs, {"alpha": self._slope}, outputs=[y])
        graph = ir.Graph(
            [x],
            [y],
            nodes=[product, activation],
            initializers=[weights],
            opset_imports={"": opset or 18},
            name="toy",
        )
        return ir.Model(graph, ir_version=10)
