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

from mlflow_export.graphs.tensorflow.frozen import FrozenGraph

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
_SELECTS = {"Select", "SelectV2"}
# What these make of NaN and infinity is specified.
_EXACT = {
    *_SELECTS,
    *("IsNan", "IsInf", "IsFinite", "Equal", "NotEqual", "Less", "LessEqual", "Greater"),
    *("GreaterEqual", "Shape", "Add", "AddV2", "Sub", "Mul", "RealDiv", "Neg", "Abs", "Square"),
    *("ZerosLike", "OnesLike", "Identity", "Reshape", "ExpandDims", "Squeeze", "Transpose", "Tile"),
    *("BroadcastTo", "GatherV2", "Slice", "StridedSlice", "Split", "SplitV", "ConcatV2", "Pack"),
    "Unpack",
}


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


def first_operands(frozen: FrozenGraph) -> Callable[..., list[Any]] | None:
    """Computes the floats with which the inputs first reach a kernel that might drop NaN.

    None if the graph replaces no value before that.
    """
    if not any(node.op in _SELECTS for node in frozen.graph.node):
        return None
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(frozen.graph, name=""), [])
    inputs = [whole.graph.get_tensor_by_name(name) for name in frozen.inputs.values()]
    operands: dict[str, Any] = {}
    waiting, seen = list(inputs), set()
    while waiting:
        for reader in (tensor := waiting.pop()).consumers():
            if reader.type not in _EXACT:
                operands |= {tensor.name: tensor} if tensor.dtype.is_floating else {}
            elif reader not in seen:
                seen.add(reader)
                waiting += reader.outputs
    if not any(reader.type in _SELECTS for reader in seen):
        return None
    return whole.prune(inputs, list(operands.values())) if operands else lambda *_: []
