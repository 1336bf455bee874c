"""ONNX for the TensorFlow and TFLite operators that tf2onnx gets right on ordinary values only.

Each docstring says what goes wrong with tf2onnx's own translation.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mlflow_export.graphs.onnx.builder import ML_DOMAIN, STRING, Tensor, onnx_type
from mlflow_export.graphs.tf2onnx import indexing
from mlflow_export.graphs.tf2onnx.private import Operator, Translation

_LITERT_S_GREATEST_LOG = 88.37627
_ADDS_EPSILON = ("Add", "AddV2", "Maximum", "Minimum", "Identity")
# Operators, and the input of each, for which a small error is a large one in the result.
_MAGNIFIES = {
    **dict.fromkeys(("Log", "Pow", "Sqrt", "Rsqrt", "Reciprocal"), 0),
    **dict.fromkeys(("Div", "RealDiv", "DivNoNan"), 1),
}


def _select(op: Operator, condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor | None:
    """It is two products and a sum, so a NaN or an infinity on the side not taken gets through."""
    if op.kind == "Select" and len(op.shape(0) or ()) == 1:  # one condition for each row
        if (shape := op.shape(1) or op.shape(2)) is None:
            return None
        for _ in shape[1:]:
            condition = condition.unsqueeze(-1)
    if chosen.dtype == bool:
        return (condition & chosen) | (~condition & other)
    return _widened(other).replace(condition, chosen).cast(chosen.dtype)


def _floor_div(op: Operator, x: Tensor, y: Tensor) -> Tensor | None:
    """Whole numbers are rounded towards zero: -10 // 7 is -1."""
    if x.dtype.kind not in "iu":
        return None
    x, y = _widened(x), _widened(y)
    quotient = x / y
    return (quotient - _has_wrong_sign(x - quotient * y, y)).cast(op.result_types[0])


def _floor_mod(op: Operator, x: Tensor, y: Tensor) -> Tensor:
    """It is x - x / y * y: negative for whole numbers below zero, and noise for large floats."""
    if x.dtype.kind in "iu":
        return _widened(x).apply("Mod", y).cast(x.dtype)
    rest = x.apply("Mod", y, fmod=1)
    return rest.replace(_has_wrong_sign(rest, y), rest + y)


def _truncate_div(op: Operator, x: Tensor, y: Tensor) -> Tensor | None:
    """Floats are divided and not truncated."""
    if x.dtype.kind != "f":
        return None
    quotient = x / y
    return quotient.apply("Floor").replace(quotient < 0, quotient.apply("Ceil"))


def _truncate_mod(op: Operator, x: Tensor, y: Tensor) -> Tensor:
    """It has none."""
    if x.dtype.kind == "f":
        return x.apply("Mod", y, fmod=1)
    wide = _widened(x)
    return (wide - wide / y * y).cast(x.dtype)


def _compare(op: Operator, x: Tensor, y: Tensor) -> Tensor | None:
    """Whole numbers are compared as float32, in which those past 2^24 run together."""
    if x.dtype.kind not in "iu" or x.dtype == np.uint64:
        return None
    if not op.shape(0) and not op.shape(1):  # it may be a loop's counter, which becomes int64 later
        x, y = (v.apply("Cast", dtype=np.int64, to=int(onnx_type(np.int64))) for v in (x, y))
    return _widened(x).apply(op.kind.replace("Equal", "OrEqual"), y, dtype=bool)


def _equal(op: Operator, x: Tensor, y: Tensor) -> Tensor | None:
    """Strings are parsed as numbers and then compared, so "01" equals "1" and "a" raises."""
    if x.dtype != STRING:
        return None
    for place, other in ((1, x), (0, y)):
        if (text := op.constant(place)) is not None and text.ndim == 0:
            table = {"keys_strings": [text.item()], "values_int64s": [1], "default_int64": 0}
            (hit,) = op.builder.node("LabelEncoder", [other], [np.int64], ML_DOMAIN, **table)
            return hit.equals(int(op.kind == "Equal"))
    return None


def _top_k(op: Operator, x: Tensor, count: Tensor) -> Sequence[Tensor] | None:
    """Every type is sorted as float32, which changes the values and the order of large ids."""
    if x.dtype not in (np.int32, np.int64, np.float64):
        return None
    inputs = [x, count.cast(np.int64).reshape(1)]
    values, places = op.builder.node("TopK", inputs, [x.dtype, np.int64], axis=-1)
    return values, places.cast(op.result_types[1])


def _log(op: Operator, x: Tensor) -> Tensor | None:
    """float64 is computed in float32."""
    return x.apply("Log") if x.dtype == np.float64 else None


def _sigmoid(op: Operator, x: Tensor) -> Tensor | None:
    """Runtimes approximate Sigmoid so that it is 0 from about -17 on, which is fast.

    That is wrong where a log, a power or a division follows, with or without an epsilon.
    """
    uses = op.uses()
    uses += [use for user, _ in uses if user.kind in _ADDS_EPSILON for use in user.uses()]
    if not any(_MAGNIFIES.get(user.kind) == place for user, place in uses):
        return None
    small = (-abs(x)).apply("Exp")
    return small.replace(x >= 0, 1) / (small + 1)


def _floor_div_in_tflite(op: Operator, x: Tensor, y: Tensor) -> Tensor | None:
    """LiteRT does not round a quotient of floats before the floor: 1 // 0.1 is 9."""
    if x.dtype.kind != "f":
        return _floor_div(op, x, y)
    return ((x - _floor_mod(op, x, y)) / y).apply("Round")


def _log_in_tflite(op: Operator, x: Tensor) -> Tensor:
    """LiteRT's logarithm of infinity is finite, and so is a file's softplus that overflows."""
    return x.apply("Log").apply("Min", _LITERT_S_GREATEST_LOG)


def _atan2(op: Operator, y: Tensor, x: Tensor) -> Tensor:
    """It gives NaN for infinities, and the wrong half turn for a zero with a minus sign."""
    rise, run = abs(y), abs(x)
    slope = (rise / run).replace(rise.equals(run), (rise > 0).cast(y.dtype))
    angle = slope.cast(np.float32).apply("Atan").cast(y.dtype)  # ONNX Runtime has no other
    angle = angle.replace(_has_minus_sign(x), np.pi - angle)
    return angle.replace(_has_minus_sign(y), -angle)


def _clip(op: Operator, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Clip takes single numbers only, and gives the upper bound where the bounds cross."""
    return _widened(x).apply("Min", high).apply("Max", low).cast(x.dtype)


def _l2_normalization(op: Operator, x: Tensor) -> Tensor:
    """LiteRT divides by at least 1e-6, and LpNormalization by any norm above zero."""
    return x / (x * x).reduce("Sum", -1, keep=True).apply("Sqrt").apply("Max", 1e-6)


def _ctc_greedy_decoder(op: Operator, *inputs: Tensor) -> None:
    """The last class is taken for the blank, whichever the model names."""
    if op.attribute("blank_index", -1) not in (-1, (op.shape(0) or [0])[-1] - 1):
        raise ValueError("CTCGreedyDecoder converts only with the last class as its blank")


def _has_wrong_sign(rest: Tensor, divisor: Tensor) -> Tensor:
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


def _has_minus_sign(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


def _widened(x: Tensor) -> Tensor:
    """ONNX Runtime lacks many kernels for the other types of whole number."""
    if x.dtype.kind not in "iu":
        return x
    return x.cast(np.int32 if np.can_cast(x.dtype, np.int32) else np.int64)


CORRECTIONS: dict[str, Translation] = {
    **dict.fromkeys(("Select", "SelectV2"), _select),
    **dict.fromkeys(("Greater", "GreaterEqual", "Less", "LessEqual"), _compare),
    **dict.fromkeys(("Equal", "NotEqual"), _equal),
    **dict.fromkeys(("Mod", "TruncateMod"), _truncate_mod),
    "FloorDiv": _floor_div,
    "FloorMod": _floor_mod,
    "TruncateDiv": _truncate_div,
    "TopKV2": _top_k,
    "Log": _log,
    "Sigmoid": _sigmoid,
    "CTCGreedyDecoder": _ctc_greedy_decoder,
    "Atan2": _atan2,
    "ClipByValue": _clip,
    **indexing.CORRECTIONS,
}
FOR_TFLITE: dict[str, Translation] = {
    **CORRECTIONS,
    "FloorDiv": _floor_div_in_tflite,
    "Log": _log_in_tflite,
    "L2Normalization": _l2_normalization,
}
