"""Log an XGBoost classifier trained on rows with missing values, export it, and use the export."""

import mlflow
import numpy as np
from sklearn.datasets import load_breast_cancer
from xgboost import XGBClassifier

import mlflow_export

scans, benign = load_breast_cancer(return_X_y=True, as_frame=True)
scans = scans.mask(np.random.default_rng(0).random(scans.shape) < 0.1)
model = XGBClassifier(n_estimators=50, max_depth=3).fit(scans, benign)

with mlflow.start_run():
    logged = mlflow.xgboost.log_model(
        model, name="tumours", input_example=scans[:20], pip_requirements=["xgboost"]
    )

result = mlflow_export.export(logged.model_uri, to="onnx", samples=scans)
result.raise_for_status()

exported = mlflow.pyfunc.load_model(result["onnx"].model_uri)
same = exported.predict(scans) == model.predict(scans)
print(f"The export gives the source's answer for {same.sum()} of {len(same)} rows")
