"""Opens a loose model file, and lays it out as an MLflow model."""
