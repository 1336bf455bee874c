"""Log a scikit-learn pipeline that takes a DataFrame, export it to ONNX, and use the export."""

import mlflow
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mlflow_export

rng = np.random.default_rng(0)
customers = pd.DataFrame(
    {
        "months": rng.uniform(1, 60, 300).round(),
        "monthly bill": rng.normal(60, 20, 300).round(2),
        "plan": rng.choice(["basic", "plus", "family"], 300),
    }
)
risk = customers["monthly bill"] - customers["months"] + 20 * (customers["plan"] == "basic")
outcome = np.where(risk + rng.normal(0, 10, 300) > 40, "leaves", "stays")

features = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), ["months", "monthly bill"]),
    (OneHotEncoder(handle_unknown="ignore"), ["plan"]),
)
pipeline = make_pipeline(features, LogisticRegression()).fit(customers, outcome)

with mlflow.start_run():
    logged = mlflow.sklearn.log_model(
        pipeline,
        name="churn",
        input_example=customers[:5],
        skops_trusted_types=["numpy.dtype"],
        pip_requirements=["scikit-learn"],
    )

result = mlflow_export.export(logged.model_uri, to="onnx", samples=customers)
result.raise_for_status()

export = result["onnx"]
print(f"{export.model_uri} agrees with the pipeline on {export.check.rows} rows")
print(mlflow.pyfunc.load_model(export.model_uri).predict(customers[:3]))
