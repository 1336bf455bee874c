"""The workers of `mlflow-export inspect`."""
