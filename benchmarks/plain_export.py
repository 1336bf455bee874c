"""The peer of export_speed.py: a hand script that converts and logs a model, and checks nothing."""

import sys
import tempfile
from pathlib import Path

import mlflow
import openvino
import torch

model = mlflow.pytorch.load_model(sys.argv[1])
with tempfile.TemporaryDirectory() as folder, mlflow.start_run():
    path = Path(folder, "model.onnx")
    batch = ({0: torch.export.Dim.DYNAMIC},)
    torch.onnx.export(model, (torch.randn(2, 3, 224, 224),), path, dynamic_shapes=batch)
    openvino.save_model(openvino.convert_model(path), path.with_suffix(".xml"), False)
    mlflow.log_artifacts(folder)
