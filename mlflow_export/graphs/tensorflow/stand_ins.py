"""Plain operators for those in Keras's layers that ONNX and TFLite lack."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from mlflow_export.graphs.tensorflow.frozen import FrozenGraph

_MAX_SPAN = 1 << 20
_REPLACED = {"LookupTableFindV2", "DenseBincount", "BitwiseAnd"}


def with_stand_ins(frozen: FrozenGraph) -> FrozenGraph:
    if not any(node.op in _REPLACED for node in frozen.graph.node):
        return frozen
    replacements = {}
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen.graph, name="")
        for op in graph.get_operations():
            match op.type:
                case "LookupTableFindV2":
                    replacements[op.name] = _indexing(op, frozen)
                case "DenseBincount":
                    replacements[op.name] = _one_hot_counts(op)
                case "BitwiseAnd":
                    replacements[op.name] = _sign_bit(op)
    edited = graph.as_graph_def()
    for node in edited.node:
        if (tensor := replacements.get(node.name)) is not None:
            node.op, node.input[:] = "Identity", [tensor.name]
            node.ClearField("attr")
            node.attr["T"].type = tensor.dtype.as_datatype_enum
    return replace(frozen, graph=edited).pruned()


def _indexing(find: Any, frozen: FrozenGraph) -> Any:
    """For IntegerLookup: tf2onnx and TFLite only map to and from strings."""
    table, wanted, default = find.inputs
    if table.op.type != "HashTableV2":
        return None
    keys, values = frozen.tables[table.op.get_attr("shared_name").decode()]
    fallback = tf.get_static_value(default)
    if fallback is None or keys.dtype.kind != "i" or values.dtype == object or not len(keys):
        return None
    low, high = int(keys.min()) - 1, int(keys.max()) + 1  # both ends hold the default
    if high - low > _MAX_SPAN or max(-low, high) >= 2**31 - 1:
        return None
    dense = np.full(high - low + 1, fallback, values.dtype)
    dense[keys - low] = values
    return tf.gather(dense, tf.maximum(tf.minimum(wanted, high), low) - low)


def _one_hot_counts(count: Any) -> Any:
    """For `multi_hot` and `count` encodings, whose width is written as min(n, max(n, ...))."""
    values, width, weights = count.inputs
    if width.op.type != "Minimum" or (inner := width.op.inputs[1].op).type != "Maximum":
        return None
    depth, least = (tf.get_static_value(op.inputs[0]) for op in (width.op, inner))
    if depth is None or depth != least or weights.shape != (0,):
        return None
    if depth * ((values.shape.rank and values.shape[-1]) or 256) > _MAX_SPAN:
        return None
    hits = tf.cast(tf.equal(tf.expand_dims(values, -1), np.arange(depth)), tf.float32)
    reduce = tf.reduce_max if count.get_attr("binary_output") else tf.reduce_sum
    return tf.cast(reduce(hits, -2), count.outputs[0].dtype)


def _sign_bit(masking: Any) -> Any:
    """For `argmax` and `argmin`, which tell -0 from 0 by a float's bits. So does 1 / x."""
    bits, mask = masking.inputs
    if bits.op.type != "Bitcast" or not np.array_equal(tf.get_static_value(mask), tf.int32.min):
        return None
    if (x := bits.op.inputs[0]).dtype != tf.float32:
        return None
    return tf.cast((x < 0) | (1 / x < 0), tf.int32) * mask
