"""Functions that torch's exporters write as in a textbook, which overflows or cancels."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from mlflow_export.sources.torch.formulas.terms import (
    BOOL,
    DOUBLE,
    FLOAT,
    Term,
    polynomial,
    promoted,
    where,
)


def _is_small(x: Term) -> Term:
    """Below this, four terms of a series lose less than adding 1 to x does."""
    return abs(x) < (4e-4 if x.dtype == DOUBLE else 0.03)


def log1p(x: Term) -> Term:
    x = x.floating()
    return where(_is_small(x), x * polynomial(x, [-1 / 4, 1 / 3, -1 / 2, 1]), (x + 1).apply("Log"))


def expm1(x: Term) -> Term:
    x = x.floating()
    return where(_is_small(x), x * polynomial(x, [1 / 24, 1 / 6, 1 / 2, 1]), x.apply("Exp") - 1)


def _bend(x: Term) -> Term:
    """What softplus adds to max(x, 0)."""
    return log1p((-abs(x)).apply("Exp"))


def log_sigmoid(x: Term) -> Term:
    return x.at_most(0) - _bend(x)


def softplus(x: Term, beta: float = 1, threshold: float = 20) -> Term:
    """OpenVINO's own gives 0 below -17, and so spoils a variance that is then divided by."""
    scaled = x * beta
    return where(scaled > threshold, x, (scaled.at_least(0) + _bend(scaled)) / beta)


def logaddexp(x: Term, y: Term) -> Term:
    x, y = promoted(x, y)
    return x.at_least(y) + _bend(where(x.equals(y), 0, x - y))  # infinities may be equal


def logaddexp2(x: Term, y: Term) -> Term:
    x, y = promoted(x, y)
    return x.at_least(y) + _bend(where(x.equals(y), 0, x - y) * math.log(2)) / math.log(2)


@functools.cache
def _erfcx_coefficients() -> list[float]:
    """erfcx(z) / t is smooth in t = 2 / (2 + z), and ten terms fit it to float32's precision."""

    def ratio(centered: Any) -> Any:
        t = (centered + 1) / 2
        return np.asarray(torch.special.erfcx(torch.from_numpy(2 / t - 2))) / t

    series: Any = np.polynomial.chebyshev.chebinterpolate(ratio, 10)
    return list(np.polynomial.chebyshev.cheb2poly(series)[::-1])


def _erfcx_of_size(x: Term) -> Term:
    t = 2 / (abs(x) + 2)
    return t * polynomial(t * 2 - 1, _erfcx_coefficients())


def erfcx(x: Term) -> Term:
    scaled = _erfcx_of_size(x := x.floating())
    return where(x < 0, (x * x).apply("Exp") * 2 - scaled, scaled)


def erfc(x: Term) -> Term:
    tail = _erfcx_of_size(x := x.floating()) * (-x * x).apply("Exp")
    return where(x < 0, 2 - tail, tail)


def log_ndtr(x: Term) -> Term:
    z = x.floating() * math.sqrt(0.5)
    half = _erfcx_of_size(z) / 2
    return where(z < 0, half.apply("Log") - z * z, log1p(-half * (-z * z).apply("Exp")))


def sign(x: Term) -> Term:
    """torch's is 0 for NaN."""
    if x.is_float:
        return where(x.apply("IsNaN", dtype=BOOL), 0, x.apply("Sign"))
    return x.apply("Identity" if x.dtype == BOOL else "Sign")


def heaviside(x: Term, at_zero: Term) -> Term:
    """torch's is 0 for NaN."""
    return where(x.equals(0), at_zero, (x > 0).cast(x.dtype))


def _of_numbers(is_beyond: Callable[[Term, Term], Term], x: Term, y: Term) -> Term:
    """`fmax` or `fmin`, which pass over NaN."""
    x, y = promoted(x, y)
    return where(is_beyond(x, y) | ~y.equals(y), x, y)


def logdet(x: Term) -> Term:
    """Where the determinant itself leaves float32's range, the rows' lengths are taken out."""
    plain = x.apply("Det").apply("Log")
    lengths = x.apply("ReduceL2", [-1], keepdims=1).at_least(float(x.dtype.tiny))
    taken = lengths.apply("Log").apply("ReduceSum", [-2, -1], keepdims=0)
    return where(abs(plain) < 80, plain, (x / lengths).apply("Det").apply("Log") + taken)


def is_infinite(x: Term) -> Term:
    """torch's translation casts to float32 first, in which 1e300 is infinite."""
    return (x if x.dtype == DOUBLE else x.cast(FLOAT)).apply("IsInf", dtype=BOOL)


def _has_minus_sign(x: Term) -> Term:
    """Only division tells -0.0 from 0.0."""
    return (x < 0) | (1 / x < 0) if x.is_float else x.floating() < 0


def copysign(x: Term, model: Term | float) -> Term:
    x, other = promoted(x.floating(), model)
    return where(_has_minus_sign(other), -abs(x), abs(x))


def atan2(y: Term, x: Term) -> Term:
    """torch's translation gives -pi for (0, -1), and 0 wherever the quotient is NaN."""
    y, x = promoted(y.floating(), x)
    diagonal = where(x.equals(0), 0, x.constant(math.pi / 4))
    angle = where(abs(y).equals(abs(x)), diagonal, (abs(y) / abs(x)).apply("Atan"))
    return copysign(where(_has_minus_sign(x), math.pi - angle, angle), y)


FORMULAS: dict[str, Callable[..., Any]] = {
    "atan2": atan2,
    "copysign.Scalar": copysign,
    "copysign.Tensor": copysign,
    "erfc": erfc,
    "expm1": expm1,
    "fmax": functools.partial(_of_numbers, operator.gt),
    "fmin": functools.partial(_of_numbers, operator.lt),
    "heaviside": heaviside,
    "isinf": is_infinite,
    "log1p": log1p,
    "log_sigmoid": log_sigmoid,
    "logaddexp": logaddexp,
    "logaddexp2": logaddexp2,
    "logdet": logdet,
    "sgn": sign,
    "sign": sign,
    "signbit": _has_minus_sign,
    "softplus": softplus,
    "special_erfc": erfc,
    "special_erfcx": erfcx,
    "special_expm1": expm1,
    "special_log_ndtr": log_ndtr,
}
