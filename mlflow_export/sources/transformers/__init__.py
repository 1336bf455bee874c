"""Models of MLflow's `transformers` flavor: text and image classification, and embeddings."""

from mlflow_export.sources.transformers.adapter import TransformersAdapter

__all__ = ["TransformersAdapter"]
