"""Captures train.py from Python. The customers in customers.csv are made up."""

from pathlib import Path

import mlflow_export

here = Path(__file__).parent
result = mlflow_export.capture(
    here / "train.py",
    args=["--strength", "0.5"],
    path_map={"/mnt/shared/churn": here},
    register="churn",
    output_dir="exported",
)
result.raise_for_status()
print(f"{result['model'].source.uri} is exported as {result['model']['onnx'].model_uri}")
print(f"exported/arrays.h5 holds {', '.join(result.arrays)}")
