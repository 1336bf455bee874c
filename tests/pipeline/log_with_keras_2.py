"""Run by an old environment's Python: saves a Keras 2 model and its answers in the folder given."""

import sys
from pathlib import Path

import mlflow.tensorflow
import numpy as np
import tensorflow as tf

folder = Path(sys.argv[1])
rows = np.random.default_rng(0).normal(size=(20, 5, 4)).astype(np.float32)
layers = tf.keras.layers
model = tf.keras.Sequential([layers.Input((5, 4)), layers.LSTM(4), layers.Dense(2)])
pins = [f"tensorflow-cpu=={tf.__version__}", f"numpy=={np.__version__}"]
mlflow.tensorflow.save_model(model, folder / "lstm", input_example=rows[:3], pip_requirements=pins)
np.savez(folder / "lstm.npz", rows=rows[3:], answers=model(rows[3:]))
