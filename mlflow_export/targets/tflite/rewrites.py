"""Rewrites of the TensorFlow graph, for what TFLite's converter gets wrong or has no form for."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf

from mlflow_export.graphs.tensorflow import formulas
from mlflow_export.graphs.tensorflow.formulas import log1p
from mlflow_export.graphs.tensorflow.rewriting import Rule, origin, users

_LARGE_OFFSET = 256  # above any pixel's mean


def _softplus(op: Any, x: Any) -> Any:
    """The converter writes log(1 + exp(x)), which is infinite above 88 and zero below -17."""
    if [user.type for user in users(op)] == ["Tanh"]:  # mish, in which neither tail counts
        return None
    return tf.nn.relu(x) + log1p(tf.exp(-tf.abs(x)))


def _unfused_norm(op: Any, squares: Any, axes: Any) -> Any:
    """An Abs hides x / norm(x) from the converter.

    It would write L2_NORMALIZATION, which has an epsilon of its own in place of the model's.
    """
    if origin(squares).type not in ("Square", "Mul", "Pow") or not squares.dtype.is_floating:
        return None
    factors = origin(squares).inputs
    if origin(squares).type == "Mul" and origin(factors[0]) is not origin(factors[1]):
        return None
    if origin(squares).type == "Pow" and tf.get_static_value(factors[1]) != 2:
        return None
    return tf.abs(tf.reduce_sum(squares, axes, keepdims=op.get_attr("keep_dims")))


def _unfused_shift(op: Any, x: Any, y: Any) -> Any:
    """A Neg keeps a large offset, such as a timestamp's mean, out of the next layer's bias.

    Folded in, it is taken off after the product, when the digits that matter are already lost.
    """
    known = [value for value in map(tf.get_static_value, (x, y)) if value is not None]
    if not x.dtype.is_floating or len(known) != 1 or not (np.abs(known[0]) > _LARGE_OFFSET).any():
        return None
    if op.type == "Sub":
        return -(y - x)
    return -(-known[0] - (x if tf.get_static_value(x) is None else y))


def _erf(op: Any, x: Any) -> Any:
    if formulas.is_in_gelu(op):
        return None
    series = [2 / math.sqrt(math.pi) * term for term in (1, 0, -1 / 3, 0)]
    return formulas.near_zero(x, series, 1 - formulas.erfc(x))


def _with_sign_of(x: Any, size: Any) -> Any:
    return tf.where(x < 0, -size, size)


def _sinh(op: Any, x: Any) -> Any:
    return formulas.near_zero(x, (1, 0, 1 / 6, 0), _half_exp(x) - _half_exp(-x))


def _half_exp(x: Any) -> Any:
    root = tf.exp(x * 0.5)  # exp(x) itself overflows before half of it does
    return tf.abs(root * 0.5) * root


def _asinh(op: Any, x: Any) -> Any:
    size = tf.abs(x)
    moderate = log1p(size + size * size / (1 + tf.sqrt(size * size + 1)))
    return _with_sign_of(x, tf.where(size > 1e8, tf.math.log(size) + math.log(2), moderate))


def _acosh(op: Any, x: Any) -> Any:
    moderate = tf.math.log(x + tf.sqrt((x - 1) * (x + 1)))
    return tf.where(x > 1e8, tf.math.log(x) + math.log(2), moderate)


def _sin(x: Any) -> Any:
    return _with_sign_of(x, tf.sin(_within_a_turn(x)))


def _cos(x: Any) -> Any:
    return tf.cos(_within_a_turn(x))


def _within_a_turn(x: Any) -> Any:
    """|x| less whole turns. XNNPACK's sine of an angle like 1e9 leaves [-1, 1]."""
    turn = float(np.float32(math.tau))
    rest = tf.abs(x) % turn
    return rest + (tf.abs(x) - rest) * (1 - math.tau / turn)


def _is_inf(op: Any, x: Any) -> Any:
    """The converter's own form is false for every value."""
    return tf.abs(x) > x.dtype.max


def _floor_div(op: Any, x: Any, y: Any) -> Any:
    """FLOOR_DIV divides floats in float64, so that 1 // 0.1 is 9, and raises for a zero divisor.

    The divisor is made to look variable, or the converter would multiply by its rounded inverse.
    """
    return tf.floor(x / tf.maximum(y, tf.minimum(x, y))) if x.dtype.is_floating else None


def _truncate_mod(op: Any, x: Any, y: Any) -> Any:
    return _with_sign_of(x, _with_sign_of(x, x) % _with_sign_of(y, y))


def _scatter_update(op: Any, x: Any, indices: Any, updates: Any) -> Any:
    """The converter multiplies by a mask: a replaced NaN stays, and repeated indices add up."""
    if not x.dtype.is_floating:
        return None
    shape = tf.shape(x, indices.dtype)
    counts = tf.scatter_nd(indices, tf.ones_like(updates), shape)
    return tf.where(counts > 0, tf.scatter_nd(indices, updates, shape) / counts, x)


def _other_leg(x: Any) -> Any:
    return tf.sqrt((1 - x) * (1 + x))


RULES: dict[str, Rule] = {
    "Softplus": _softplus,
    "Sum": _unfused_norm,
    **dict.fromkeys(("Add", "AddV2", "Sub"), _unfused_shift),
    "IsInf": _is_inf,
    "FloorDiv": _floor_div,
    "Mod": _truncate_mod,
    "TruncateMod": _truncate_mod,
    "TensorScatterUpdate": _scatter_update,
    "Erf": _erf,
    "Sin": lambda op, x: _sin(x),
    "Cos": lambda op, x: _cos(x),
    "Tan": lambda op, x: _sin(x) / _cos(x),
    "Sinh": _sinh,
    "Cosh": lambda op, x: _half_exp(x) + _half_exp(-x),
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Atanh": lambda op, x: (log1p(x) - log1p(-x)) * 0.5,
    "Atan": lambda op, x: tf.atan2(x, tf.ones_like(x)),
    "Asin": lambda op, x: tf.atan2(x, _other_leg(x)),
    "Acos": lambda op, x: tf.atan2(_other_leg(x), x),
}
