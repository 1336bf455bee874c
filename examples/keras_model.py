"""Train a small Keras model with two inputs, log it, and export it to ONNX."""

import keras
import mlflow
import numpy as np

import mlflow_export

rng = np.random.default_rng(0)
rows = {
    "readings": rng.normal(50, 10, (256, 6)).astype("float32"),
    "site": rng.integers(0, 12, (256, 1)),
}
alarms = rows["readings"].mean(axis=1) > 50

readings = keras.Input((6,), name="readings")
site = keras.Input((1,), dtype="int64", name="site")
scale = keras.layers.Normalization()
scale.adapt(rows["readings"])
features = [scale(readings), keras.layers.Flatten()(keras.layers.Embedding(12, 3)(site))]
alarm = keras.layers.Dense(1, activation="sigmoid")(keras.layers.Concatenate()(features))
model = keras.Model({"readings": readings, "site": site}, {"alarm": alarm})
model.compile("adam", "binary_crossentropy")
model.fit(rows, {"alarm": alarms}, epochs=2, verbose=0)

example = {name: values[:5] for name, values in rows.items()}
with mlflow.start_run():
    logged = mlflow.tensorflow.log_model(
        model, name="alarms", input_example=example, pip_requirements=["tensorflow"]
    )

result = mlflow_export.export(logged.model_uri, to=["onnx"])
result.raise_for_status()
print("largest error:", result["onnx"].check.max_abs_error)
print(mlflow.pyfunc.load_model(result["onnx"].model_uri).predict(example))
