"""Models of MLflow's `sklearn` flavor."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mlflow.sklearn
import onnx_ir as ir
import pandas as pd
import skl2onnx
from sklearn.base import is_classifier

from mlflow_export.manifest import Calling, TensorSpec
from mlflow_export.rewrites.interface import rename_interface
from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.contract import DEFAULT_OPSET, Adapter
from mlflow_export.sources.options import SourceOptions


class SklearnAdapter(Adapter):
    tabular = True
    packages = ("scikit-learn", "skl2onnx")

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        self._model = mlflow.sklearn.load_model(str(folder))

    def predict(self, inputs: Tensors) -> Tensors:
        data: Any = next(iter(inputs.values()))
        if self.inputs[0].columns:
            data = pd.DataFrame({name: array[:, 0] for name, array in inputs.items()})
        if is_classifier(self._model):
            return {
                "label": self._model.predict(data),
                "probabilities": self._model.predict_proba(data),
            }
        return {"output": self._model.predict(data)}

    def calling(self) -> Calling:
        return Calling(returned=("label",) if is_classifier(self._model) else ())

    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        proto = skl2onnx.to_onnx(
            self._model,
            next(iter(trace.values())),
            target_opset=opset or DEFAULT_OPSET,
            options={"zipmap": False} if is_classifier(self._model) else None,
            black_op={"LinearClassifier", "LinearRegressor", "Scaler", "Normalizer"},
        )
        model = ir.from_proto(proto)
        rename_interface(model, [s.name for s in self.inputs], [s.name for s in outputs])
        return model
