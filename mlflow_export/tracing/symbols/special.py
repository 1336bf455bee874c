"""SciPy's special functions as formulas, since runtimes lack them or have them in float32 only."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import scipy.special

from mlflow_export.tracing.symbols.expressions import Expr, where

_DEGREE = 26  # which leaves an error of about 1e-14


def _fitted(function: Callable[[np.ndarray], np.ndarray], x: Expr, low: float, high: float) -> Expr:
    """A smooth function as a polynomial, for `x` from `low` to `high`."""
    series = np.polynomial.Chebyshev.interpolate(function, _DEGREE, (low, high))
    *others, last = np.polynomial.chebyshev.cheb2poly(series.coef)
    scaled, total = (x - (low + high) / 2) * (2 / (high - low)), x.like(last)
    for coefficient in reversed(others):
        total = total * scaled + coefficient
    return total


def _erfc(x: Expr) -> Expr:
    near = x.like(2) / (abs(x) + 2)
    rest = _fitted(lambda t: np.log(scipy.special.erfcx(2 / t - 2) / t), near, 0, 1)
    tail = (near * (rest - x * x).apply("Exp")).replace(x.equals(0), 1)
    return tail.replace(x < 0, x.like(2) - tail)


def _erf(x: Expr) -> Expr:
    square = x * x
    series = x * ((square * 0.1 - 1 / 3) * square + 1) * (2 / math.sqrt(math.pi))
    return where(abs(x) < 0.01, series, x.like(1) - _erfc(x))


def _ndtri(p: Expr) -> Expr:
    """The size of the result is near `sqrt(-2 * log(tail))`, and their ratio is fitted."""

    def ratio(logarithm: np.ndarray) -> np.ndarray:
        size: np.ndarray = np.exp(logarithm)
        return -scipy.special.ndtri_exp(size * size / -2) / size

    tail = p.replace(p > 0.5, p.like(1) - p)
    rough = (tail.apply("Log") * -2).apply("Sqrt")
    size = (rough * _fitted(ratio, rough.apply("Log"), 0.16, 3.66)).replace(tail.equals(0), np.inf)
    return size.replace(p < 0.5, -size).replace(p.equals(0.5), 0)


def _box_cox(op: str) -> Callable[[Expr, Expr], Expr]:
    def box_cox(x: Expr, power: Expr) -> Expr:
        logarithm = x.apply(op)
        return where(abs(power) < 1e-19, logarithm, (logarithm * power).apply("Expm1") / power)

    return box_cox


def _times_logarithm(op: str) -> Callable[[Expr, Expr], Expr]:
    return lambda x, y: (x * y.apply(op)).replace(x.equals(0) & ~y.is_nan(), 0)


FORMULAS: dict[str, Callable[..., Expr]] = {
    "boxcox": _box_cox("Log"),
    "boxcox1p": _box_cox("Log1p"),
    "entr": lambda x: (-x * x.apply("Log")).replace(x.equals(0), 0).replace(x < 0, -np.inf),
    "erf": _erf,
    "erfc": _erfc,
    "expit": lambda x: x.like(1) / ((-x).apply("Exp") + 1),
    "log_expit": lambda x: x.replace(x > 0, 0) - (-abs(x)).apply("Exp").apply("Log1p"),
    "logit": lambda x: (x / (x.like(1) - x)).apply("Log"),
    "ndtr": lambda x: _erfc(x * -math.sqrt(0.5)) * 0.5,
    "ndtri": _ndtri,
    "xlog1py": _times_logarithm("Log1p"),
    "xlogy": _times_logarithm("Log"),
}
