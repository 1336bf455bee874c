"""Plain operators for those that ONNX and TFLite both lack, or that both converters get wrong."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from mlflow_export.graphs.tensorflow import formulas, resampling
from mlflow_export.graphs.tensorflow.frozen import FrozenGraph
from mlflow_export.graphs.tensorflow.rewriting import Rule, rewritten, size_of

_MAX_SPAN = 1 << 20
_OPPOSITES = {
    "Greater": tf.less_equal,
    "GreaterEqual": tf.less,
    "Less": tf.greater_equal,
    "LessEqual": tf.greater,
}


def with_stand_ins(frozen: FrozenGraph) -> FrozenGraph:
    rules: dict[str, Rule] = {
        "LookupTableFindV2": functools.partial(_indexing, frozen),
        "DenseBincount": _one_hot_counts,
        "BitwiseAnd": _sign_bit,
        "Cumprod": _running_product,
        "MirrorPad": _symmetric_padding,
        "LogicalNot": _opposite_comparison,
        "Roll": _roll,
        "ResizeBilinear": _bilinear_in_floats,
        "LowerBound": _search_sorted,
        "UpperBound": _search_sorted,
    }
    return rewritten(frozen, rules | formulas.RULES | resampling.RULES)


def _indexing(frozen: FrozenGraph, op: Any, table: Any, wanted: Any, default: Any) -> Any:
    """For IntegerLookup: tf2onnx and TFLite only map to and from strings."""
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


def _one_hot_counts(count: Any, values: Any, width: Any, weights: Any) -> Any:
    """For `multi_hot` and `count` encodings, whose width is written as min(n, max(n, ...))."""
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


def _sign_bit(op: Any, bits: Any, mask: Any) -> Any:
    """For `argmax` and `argmin`, which tell -0 from 0 by a float's bits. So does 1 / x."""
    if bits.op.type != "Bitcast" or not np.array_equal(tf.get_static_value(mask), tf.int32.min):
        return None
    if (x := bits.op.inputs[0]).dtype != tf.float32:
        return None
    return tf.cast((x < 0) | (1 / x < 0), tf.int32) * mask


def _running_product(op: Any, x: Any, axis: Any) -> Any:
    """Each step doubles the run that is multiplied. tf2onnx writes a Loop, and TFLite has none."""
    if (axis := tf.get_static_value(axis)) is None or not x.shape.rank or not x.shape[int(axis)]:
        return None
    axis, backwards = int(axis) % x.shape.rank, op.get_attr("reverse")

    def shifted(values: Any, steps: int) -> Any:
        kept = slice(steps, None) if backwards else slice(0, x.shape[axis] - steps)
        paddings = np.zeros((x.shape.rank, 2), np.int32)
        paddings[axis, int(backwards)] = steps
        return tf.pad(values[(*[slice(None)] * axis, kept)], paddings, constant_values=1)

    result = shifted(x, 1) if op.get_attr("exclusive") else x
    for power in range((x.shape[axis] - 1).bit_length()):
        result *= shifted(result, 1 << power)
    return result


def _symmetric_padding(op: Any, x: Any, paddings: Any) -> Any:
    """tf2onnx's form has sizes that depend on values, which only ONNX Runtime can run."""
    if op.get_attr("mode") != b"SYMMETRIC" or (pairs := tf.get_static_value(paddings)) is None:
        return None
    for axis, (before, after) in enumerate(pairs.tolist()):
        if before or after:
            size = size_of(x, axis)
            places = tf.range(-before, size + after)
            x = tf.gather(
                x, tf.minimum(tf.maximum(places, -1 - places), 2 * size - 1 - places), axis=axis
            )
    return x


def _search_sorted(op: Any, edges: Any, values: Any) -> Any:
    """Count the edges that each value has passed."""
    if not edges.shape.is_fully_defined() or edges.shape.num_elements() > _MAX_SPAN >> 8:
        return None
    edges, values = tf.expand_dims(edges, 1), tf.expand_dims(values, 2)
    passed = edges < values if op.type == "LowerBound" else ~(values < edges)
    return tf.cast(tf.reduce_sum(tf.cast(passed, tf.int32), 2), op.outputs[0].dtype)


def _roll(op: Any, x: Any, shifts: Any, axes: Any) -> Any:
    """tf2onnx's form fails for a list of one shift, which is what Keras gives."""
    if (axes := tf.get_static_value(axes)) is None or not x.shape.rank:
        return None
    for place, axis in enumerate(axes.ravel() % x.shape.rank):
        size = size_of(x, axis)
        cut = size - tf.cast(tf.reshape(shifts, [-1])[place], tf.int32) % size
        whole = [slice(None)] * axis
        x = tf.concat([x[(*whole, slice(cut, None))], x[(*whole, slice(cut))]], axis)
    return x


def _bilinear_in_floats(op: Any, images: Any, size: Any) -> Any:
    """TensorFlow gives floats for uint8 pixels, where the converters keep the type or refuse."""
    if images.dtype == tf.float32:
        return None
    settings = {name: op.get_attr(name) for name in ("align_corners", "half_pixel_centers")}
    return tf.raw_ops.ResizeBilinear(images=tf.cast(images, tf.float32), size=size, **settings)


def _opposite_comparison(op: Any, x: Any) -> Any:
    """TensorFlow runs not(a > b) as a <= b in a graph, which is false where either is NaN."""
    opposite = _OPPOSITES.get(x.op.type)
    return opposite(*x.op.inputs) if opposite and len(x.consumers()) == 1 else None
