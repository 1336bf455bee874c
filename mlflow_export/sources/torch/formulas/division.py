"""Whole quotients and remainders.

torch's exporters divide integers as float32, which is wrong past 2^24, or truncate where torch
floors. For floats they floor a rounded quotient, so that `1 // 0.1` is 10 where torch says 9.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from mlflow_export.sources.torch.formulas.terms import INT64, Term, promoted, where


def fmod(dividend: Any, divisor: Any) -> Term:
    x, y = promoted(dividend, divisor)
    # ONNX Runtime's own goes through float64 for integers.
    return x.apply("Mod", y, fmod=1) if x.is_float else x - x / y * y


def remainder(dividend: Any, divisor: Any) -> Term:
    x, y = promoted(dividend, divisor)
    if not x.is_float:
        return x.apply("Mod", y)
    rest = fmod(x, y)
    return where(_signs_differ(rest, y), rest + y, rest)


def floor_divide(dividend: Any, divisor: Any) -> Term:
    x, y = promoted(dividend, divisor)
    if not x.is_float:
        return (x - remainder(x, y)) / y
    rest = fmod(x, y)
    whole = ((x - rest) / y).apply("Round") - _signs_differ(rest, y).cast(x.dtype)
    return where(y.equals(0), x / y, whole)


def _signs_differ(rest: Term, divisor: Term) -> Term:
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


def divide(dividend: Any, divisor: Any, rounding_mode: str | None = None) -> Term:
    x, y = promoted(dividend, divisor)
    if rounding_mode == "floor":
        return floor_divide(x, y)
    if rounding_mode is None:
        return x.floating() / y
    return truncate(x / y)


def truncate(x: Term) -> Term:
    return abs(x).apply("Floor") * x.apply("Sign") if x.is_float else x.apply("Identity")


def shift_right(x: Term, bits: Any) -> Term:
    """torch's translation goes through unsigned integers, which OpenVINO lacks."""
    result = x.apply("Identity") if isinstance(bits, int) else promoted(x, bits)[0]
    width = 8 * int(result.dtype.itemsize)
    most = min(30, width - 2)  # so that the divisor fits the type
    if isinstance(bits, int):
        for done in range(0, min(bits, width), most):
            result = floor_divide(result, 2 ** min(most, bits - done))
        return result
    powers = result.constant([2**count for count in range(most + 1)])
    counts = where(bits.cast(INT64) < 0, width, bits.cast(INT64))
    for done in range(0, width, most):
        step = (counts.at_least(done) - done).at_most(most)
        result = floor_divide(result, powers.apply("Gather", step, axis=0))
    return result


def _whole(name: str, x: Term) -> Term:
    """ONNX rounds floats only."""
    return x.apply(name if x.is_float else "Identity")


FORMULAS: dict[str, Callable[..., Any]] = {
    "bitwise_right_shift.Tensor": shift_right,
    "bitwise_right_shift.Tensor_Scalar": shift_right,
    **{name.lower(): functools.partial(_whole, name) for name in ("Ceil", "Floor", "Round")},
    "div.Scalar_mode": divide,
    "div.Tensor_mode": divide,
    "floor_divide": floor_divide,
    "fmod.Scalar": fmod,
    "fmod.Tensor": fmod,
    "remainder.Scalar": remainder,
    "remainder.Scalar_Tensor": remainder,
    "remainder.Tensor": remainder,
    "trunc": truncate,
}
