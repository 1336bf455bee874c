"""Writes one of the Keras networks as ONNX: `python -m ... NAME FILE`."""

from __future__ import annotations

import subprocess
import sys
import tempfile

import keras
import numpy as np

MODELS = {
    "keras_mobilenet_v2_050": lambda: keras.applications.MobileNetV2(alpha=0.5, weights=None),
}


def write_network(name, path):
    keras.utils.set_random_seed(0)
    model = MODELS[name]()
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(np.random.default_rng(1).standard_normal((2, 224, 224, 3), np.float32), training=True)
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, verbose=False)
        options = ["--saved-model", folder, "--opset", "18", "--output", path]
        subprocess.run([sys.executable, "-m", "tf2onnx.convert", *options], check=True)


if __name__ == "__main__":
    write_network(*sys.argv[1:])
