"""Finds out whether this TensorFlow's kernels answer NaN with NaN.

Most do. MaxPool does not, nor does a ReLU that oneDNN fuses with the layer before it. The check
must leave out the rows whose answer hangs on that, but each row that it leaves out could have
shown that a converter lost the model's own guard against NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import tensorflow as tf

_TRIALS: dict[str, Callable[[Any], Any]] = {
    "Relu": tf.nn.relu,
    "Relu6": tf.nn.relu6,
    "LeakyRelu": tf.nn.leaky_relu,
    "Elu": tf.nn.elu,
    "Selu": tf.nn.selu,
    "Tanh": tf.tanh,
    "Sigmoid": tf.sigmoid,
    "Sign": tf.sign,
    "Maximum": lambda x: tf.maximum(x, 0.0),
    "Minimum": lambda x: tf.minimum(x, 1.0),
    "Max": lambda x: tf.reduce_max(x, 1),
    "Min": lambda x: tf.reduce_min(x, 1),
}
# By the start of their names: operators that drop NaN, or that are not tried.
_NOT_TRUSTED = ("MaxPool", "FakeQuant", "Quantize", "ClipByValue", "BlockLSTM", "Cudnn", "_")


def passes_nan_on(operators: Collection[str]) -> bool:
    """Whether all of a graph's `operators` do, also where they are fused with a layer."""
    if any(name.startswith(_NOT_TRUSTED) for name in operators):
        return False
    trials = [trial for name, trial in _TRIALS.items() if name in operators]

    @tf.function(autograph=False)
    def after_layers(rows: Any, images: Any) -> list[Any]:
        results = []
        for number, trial in enumerate(trials):
            weights = tf.fill((8, 8), number + 1.0)  # a layer that is shared is not fused
            layers = rows @ weights, tf.nn.conv2d(images, weights[None, None], 1, "SAME")
            results += [trial(rows), *(trial(tf.nn.bias_add(own, tf.ones(8))) for own in layers)]
        return results

    results = after_layers(tf.fill((3, 8), np.nan), tf.fill((3, 2, 2, 8), np.nan))
    return all(np.isnan(result).all() for result in results)
