"""The ways of resizing an image that ONNX and TFLite lack, as a matrix product for each axis.

tf2onnx turns `area` into `nearest`, and its `bicubic` is not TensorFlow's, which reads its
weights from a table.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from mlflow_export.graphs.tensorflow.rewriting import Rule, size_of

_TABLE_SIZE = 1024


def _area(op: Any, images: Any, size: Any) -> Any:
    def weights(axis: int, old: Any, new: Any) -> Any:
        scale, pixels, results = _scale(op, old, new), tf.range(old), tf.range(new)[:, None]
        ends = tf.where(pixels < old - 1, pixels + 1, 2 * old + scale)  # the last goes on
        covered = tf.minimum((results + 1) * scale, ends) - tf.maximum(results * scale, pixels)
        return tf.maximum(covered, 0) / scale

    return _resampled(images, size, weights)


def _bicubic(op: Any, images: Any, size: Any) -> Any:
    centers = op.get_attr("half_pixel_centers")

    def weights(axis: int, old: Any, new: Any) -> Any:
        scale, pixels, results = _scale(op, old, new), tf.range(old), tf.range(new)[:, None]
        places = (results + 0.5) * scale - 0.5 if centers else results * scale
        first = tf.floor(places)
        offset = tf.round((places - first) * _TABLE_SIZE) / _TABLE_SIZE
        if centers:
            return _normalized(_cubic(tf.abs(pixels - first - offset), -0.5))
        return sum(  # pixels past an edge repeat the last one
            _cubic(tf.abs(offset - step), -0.75)
            * tf.cast(tf.equal(tf.clip_by_value(first + step, 0, old - 1), pixels), tf.float32)
            for step in (-1, 0, 1, 2)
        )

    return _resampled(images, size, weights)


def _scale_and_translate(op: Any, images: Any, size: Any, scales: Any, shifts: Any) -> Any:
    """For `antialias=True`, and the Lanczos filters."""
    if (kernel := _KERNELS.get(op.get_attr("kernel_type").decode())) is None:
        return None

    def weights(axis: int, old: Any, new: Any) -> Any:
        step = 1 / scales[axis]
        places = (tf.range(new)[:, None] + 0.5) * step - step * shifts[axis]
        width = tf.maximum(step, 1) if op.get_attr("antialias") else 1
        inside = tf.cast((places >= 0) & (places <= old), tf.float32)
        return _normalized(kernel(tf.abs((tf.range(old) + 0.5 - places) / width))) * inside

    return _resampled(images, size, weights)


def _resampled(images: Any, size: Any, weights: Callable[..., Any]) -> Any:
    """`weights` gives a row for each new pixel, and a column for each old one."""
    planes = tf.transpose(tf.cast(images, tf.float32), [0, 3, 1, 2])
    known = tf.get_static_value(size)
    for axis in (1, 0):
        old, new = size_of(images, axis + 1), (size if known is None else known)[axis]
        matrix = weights(axis, tf.cast(old, tf.float32), tf.cast(new, tf.float32))
        planes = tf.transpose(tf.matmul(planes, tf.transpose(matrix)), [0, 1, 3, 2])
    return tf.transpose(planes, [0, 2, 3, 1])


def _scale(op: Any, old: Any, new: Any) -> Any:
    return (
        tf.where(new > 1, (old - 1) / (new - 1), old) if op.get_attr("align_corners") else old / new
    )


def _normalized(weights: Any) -> Any:
    total = tf.reduce_sum(weights, 1, keepdims=True)
    return weights / tf.where(tf.equal(total, 0), 1.0, total)


def _cubic(x: Any, a: float) -> Any:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return tf.where(x < 1, near, tf.where(x < 2, far, 0.0))


def _lanczos(x: Any, radius: int) -> Any:
    turn = math.pi * x
    wave = radius * tf.sin(turn) * tf.sin(turn / radius) / (turn * turn)
    return tf.where(x > radius, 0.0, tf.where(x <= 1e-3, 1.0, wave))


_KERNELS: dict[str, Callable[[Any], Any]] = {
    "triangle": lambda x: tf.maximum(1 - x, 0),
    "keyscubic": lambda x: _cubic(x, -0.5),
    "lanczos3": lambda x: _lanczos(x, 3),
    "lanczos5": lambda x: _lanczos(x, 5),
    "gaussian": lambda x: tf.where(x < 1.5, tf.exp(-2 * x * x), 0.0),
}

RULES: dict[str, Rule] = {
    "ResizeArea": _area,
    "ResizeBicubic": _bicubic,
    "ScaleAndTranslate": _scale_and_translate,
}
