"""Keras's part of the sweep: `keras.ops`, the common layers, and idioms made of them."""

import os

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
