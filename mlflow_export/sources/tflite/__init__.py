"""Bare `.tflite` files, with LiteRT's answers as the reference."""

from mlflow_export.sources.tflite.adapter import TfLiteAdapter, wrap

__all__ = ["TfLiteAdapter", "wrap"]
