"""Export a Keras model to TFLite, then take that file as a source and export it to ONNX."""

import keras
import mlflow
import numpy as np

import mlflow_export

rows = np.random.default_rng(0).normal(size=(32, 5, 3)).astype("float32")
model = keras.Sequential(
    [keras.Input((5, 3), name="steps"), keras.layers.LSTM(8), keras.layers.Dense(1)]
)
with mlflow.start_run():
    logged = mlflow.tensorflow.log_model(
        model, name="forecast", input_example=rows[:4], pip_requirements=["tensorflow"]
    )

lite = mlflow_export.export(
    logged.model_uri, to="tflite", options={"tflite": {"precision": "fp16"}}, output_dir="exports"
)
lite.raise_for_status()
print("LiteRT against Keras:", lite["tflite_fp16"].check.max_abs_error)

back = mlflow_export.export("exports/tflite_fp16/model.tflite", to="onnx")
back.raise_for_status()
print("ONNX Runtime against LiteRT:", back["onnx"].check.max_abs_error)
