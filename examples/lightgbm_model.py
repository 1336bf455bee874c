"""Log a LightGBM booster, export it to ONNX, and use the export."""

import lightgbm
import mlflow
import numpy as np
from sklearn.datasets import load_diabetes

import mlflow_export

patients, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
settings = {"objective": "poisson", "num_leaves": 8, "verbose": -1}
booster = lightgbm.train(settings, lightgbm.Dataset(patients, progression), num_boost_round=50)

with mlflow.start_run():
    logged = mlflow.lightgbm.log_model(
        booster, name="diabetes", input_example=patients[:5], pip_requirements=["lightgbm"]
    )

result = mlflow_export.export(logged.model_uri, to="onnx", samples=patients)
result.raise_for_status()

exported = mlflow.pyfunc.load_model(result["onnx"].model_uri)
same = np.isclose(exported.predict(patients), booster.predict(patients), rtol=1e-5)
print(f"The export gives the source's answer for {same.sum()} of {len(same)} rows")
