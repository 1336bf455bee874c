"""The workers of `mlflow-export bench`."""
