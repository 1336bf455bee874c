"""Rewrites from ONNX to ONNX."""

from mlflow_export.graphs.onnx.tensor_graph import TensorGraph, to_tensor_graph

__all__ = ["TensorGraph", "to_tensor_graph"]
