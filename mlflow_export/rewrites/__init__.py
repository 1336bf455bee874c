"""Rewrites from ONNX to ONNX."""

from mlflow_export.rewrites.tensor_graph import TensorGraph, to_tensor_graph

__all__ = ["TensorGraph", "to_tensor_graph"]
