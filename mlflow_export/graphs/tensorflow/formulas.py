"""Functions of one value at a time that ONNX and TFLite lack, written to hold over their range.

The textbook forms, which the converters use, overflow or lose every digit near zero.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mlflow_export.graphs.tensorflow.rewriting import Rule, origin, users

# Numerical Recipes' fit of log(erfc(z) / t) + z^2 in t = 2 / (2 + z), which is good to 1.2e-7.
_ERFC = (
    *(-1.26551223, 1.00002368, 0.37409196, 0.09678418, -0.18628806),
    *(0.27886807, -1.13520398, 1.48851587, -0.82215223, 0.17087277),
)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The constant term comes first."""
    result = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = x * result + coefficient
    return result


def near_zero(x: Any, series: Sequence[float], elsewhere: Any) -> Any:
    """`series` has the coefficients of x, x^2 and so on, up to the fourth power at least."""
    reach = 2.0 ** (-11 if x.dtype == tf.float64 else -5)
    return tf.where(tf.abs(x) < reach, x * polynomial(x, series), elsewhere)


def log1p(x: Any) -> Any:
    return near_zero(x, (1, -1 / 2, 1 / 3, -1 / 4), tf.math.log(x + 1))


def expm1(x: Any) -> Any:
    return near_zero(x, (1, 1 / 2, 1 / 6, 1 / 24), tf.exp(x) - 1)


def erfc(x: Any) -> Any:
    t = 2 / (tf.abs(x) + 2)
    tail = t * tf.exp(polynomial(t, _ERFC) - x * x)
    return tf.where(x < 0, 2 - tail, tail)


def is_in_gelu(op: Any) -> bool:
    """Whether an Erf or Erfc is of x / sqrt(2), and is multiplied by x or by half of it."""
    scaled = origin(op.inputs[0])
    factors = [tf.get_static_value(tensor) for tensor in scaled.inputs]
    known = [abs(float(f.item())) for f in factors if f is not None and f.size == 1]
    if scaled.type not in ("Mul", "RealDiv") or len(known) != 1:
        return False
    if not any(math.isclose(known[0], 2**power, rel_tol=1e-3) for power in (0.5, -0.5)):
        return False
    source = _unscaled(scaled.outputs[0])
    after = users(op)
    for _ in range(3):  # the 1 that is added, the half, and x
        if len(after) != 1 or after[0].type not in ("Add", "AddV2", "Mul"):
            return False
        if after[0].type == "Mul" and source in map(_unscaled, after[0].inputs):
            return True
        after = users(after[0])
    return False


def _unscaled(tensor: Any) -> Any:
    op = origin(tensor)
    varying = [value for value in op.inputs if tf.get_static_value(value) is None]
    return (
        _unscaled(varying[0]) if op.type in ("Mul", "RealDiv", "Neg") and len(varying) == 1 else op
    )


def _erfc_outside_gelu(op: Any, x: Any) -> Any:
    """1 - erf(x) is zero from x = 4 on. That does for gelu, which targets have fast kernels for."""
    return None if is_in_gelu(op) or x.dtype == tf.float64 else erfc(x)


def _unless_zero(guard: Any, value: Any) -> Any:
    return tf.where(tf.equal(guard, 0), tf.constant(0, value.dtype), value)


RULES: dict[str, Rule] = {
    "Log1p": lambda op, x: log1p(x),
    "Expm1": lambda op, x: expm1(x),
    "Erfc": _erfc_outside_gelu,
    "Xlogy": lambda op, x, y: _unless_zero(x, x * tf.math.log(y)),
    "Xlog1py": lambda op, x, y: _unless_zero(x, x * log1p(y)),
    "Xdivy": lambda op, x, y: _unless_zero(x, x / y),
    "MulNoNan": lambda op, x, y: _unless_zero(y, x * y),
}
