"""Writes one of the Keras networks as ONNX, and as TFLite in float32 and in int8.

python -m benchmarks.kernels.keras_models NAME FILE.onnx
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import applications

from benchmarks.kernels.models import CALIBRATION_SEEDS, random_image


def classifier(application, size=224, **settings):
    """It returns logits: in 8 bits, an untrained softmax over 1,000 classes is all zeros."""
    shape = (size, size, 3)
    model = application(weights=None, input_shape=shape, classifier_activation=None, **settings)
    random = np.random.default_rng(2)
    # With offsets of 0, untrained layers amplify rounding errors until they hide a wrong answer.
    for layer in batch_normalizations(model):
        layer.beta.assign(random.uniform(0.5, 1.5, layer.beta.shape))
    return model


MODELS = {
    "keras_mobilenet_v2_050": lambda: applications.MobileNetV2(alpha=0.5, weights=None),
    "keras_mobilenet_v2": lambda: classifier(applications.MobileNetV2),
    "keras_resnet50": lambda: classifier(applications.ResNet50),
    "keras_mobilenet_v1": lambda: classifier(applications.MobileNet),
    "keras_mobilenet_v3": lambda: classifier(
        applications.MobileNetV3Large, include_preprocessing=False
    ),
    "keras_efficientnet_b0": lambda: classifier(applications.EfficientNetB0),
    "keras_densenet121": lambda: classifier(applications.DenseNet121),
    "keras_inception_v3": lambda: classifier(applications.InceptionV3, 299),
    "keras_resnet50_v2": lambda: classifier(applications.ResNet50V2),
}


def batch_normalizations(model):
    return [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]


def write_tflite(saved_model: str, shape: tuple[int, ...], path: Path) -> None:
    """The int8 file is all integers, with a scale for each channel, between float ends."""
    converter = tf.lite.TFLiteConverter.from_saved_model(saved_model)
    path.with_suffix(".tflite").write_bytes(converter.convert())
    converter = tf.lite.TFLiteConverter.from_saved_model(saved_model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.representative_dataset = lambda: (
        [random_image(np.random.default_rng(seed), shape)] for seed in CALIBRATION_SEEDS
    )
    path.with_suffix(".int8.tflite").write_bytes(converter.convert())


def write_network(name, path):
    keras.utils.set_random_seed(0)
    model = MODELS[name]()
    row = model.input_shape[1:]
    for layer in batch_normalizations(model):
        layer.momentum = 0.0
    model(random_image(np.random.default_rng(1), (2, *row)), training=True)
    with tempfile.TemporaryDirectory() as folder:
        model.export(
            folder, verbose=False, input_signature=[tf.TensorSpec((1, *row), name="image")]
        )
        write_tflite(folder, (1, *row), Path(path))
        options = ["--saved-model", folder, "--opset", "18", "--output", path]
        subprocess.run([sys.executable, "-m", "tf2onnx.convert", *options], check=True)


if __name__ == "__main__":
    write_network(*sys.argv[1:])
