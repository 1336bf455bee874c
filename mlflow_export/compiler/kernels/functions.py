"""Functions of float32 as formulas that vectorize, each within a few units in the last place.

The coefficients are minimax fits of relative error. NaN gives NaN, and infinities give the limits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mlflow_export.compiler.expressions import Expr, apply, const, where

_ROUNDER = 1.5 * 2**23
"""Adding it leaves a number's nearest integer in the low bits."""
_LOG_2_HIGH = 0.693359375
_EXP = (1, 0.999999707, 0.499991483, 0.166676376, 0.0418980989, 0.00829028305)
_ERF = (
    (1.12837915, 0.189667327, 0.0526681516, 0.00373836819, 0.000285062788, 2.06647069e-06),
    (1, 0.501421074, 0.113819168, 0.0149143214, 0.0011573817, 3.82700248e-05),
)
_TANH = (
    (0.999999979, 0.13381028, 0.00349559087, 2.06091244e-05, 1.33547138e-08),
    (1, 0.467143436, 0.0258769928, 0.000328563918, 7.77658098e-07),
)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = apply("fma", total, x, coefficient)
    return total


def _exp(x: Expr) -> Expr:
    """exp(x) = 2**n * exp(r). Results below 3e-38 are 0: subnormal numbers are very slow."""
    lowest = -86.5
    bounded = x.at_least(lowest).at_most(89)
    shifted = apply("fma", bounded, 1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = apply("fma", n, _LOG_2_HIGH - math.log(2), apply("fma", n, -_LOG_2_HIGH, bounded))
    # n reaches 128, which no float has as its exponent, so this is 2**(n - 1) * 2 exp(r).
    exponent = apply("and", Expr("bits", "int32", (shifted,)) + 126, 0xFF)
    power = Expr("bits", "float32", (apply("shift_left", exponent, 23),))
    return where(x < lowest, 0, _polynomial(r, [2 * c for c in _EXP]) * power)


def _saturating(x: Expr, limit: float, fit: Sequence[Sequence[float]]) -> Expr:
    """An odd function that is 1 from `limit` on."""
    square = x * x
    ratio = x * _polynomial(square, fit[0]) / _polynomial(square, fit[1])
    return where(square > limit**2, x, ratio).at_least(-1).at_most(1)


def _softplus(x: Expr) -> Expr:
    small = apply("exp", -abs(x))
    if x.dtype != "float32":
        return x.at_least(0) + apply("log1p", small)
    s = small / (small + 2)  # log(1 + u) = 2 atanh(u / (u + 2))
    return x.at_least(0) + s * _polynomial(s * s, [2 / n for n in range(1, 15, 2)])


_FLOAT32: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "erf": lambda x: _saturating(x, 3.9, _ERF),
    "tanh": lambda x: _saturating(x, 9.0, _TANH),
}
_ANY_FLOAT: dict[str, Callable[[Expr], Expr]] = {
    "sigmoid": lambda x: 1 / (apply("exp", -x) + 1),
    "softplus": _softplus,
}


def expansion(expr: Expr) -> Expr | None:
    """Return the formula that stands for a function, if there is one."""
    known = _ANY_FLOAT | _FLOAT32 if expr.dtype == "float32" else _ANY_FLOAT
    return known[expr.op](*expr.args) if expr.op in known else None


def weight(expr: Expr) -> int:
    """Estimate the instructions that a formula takes."""
    costly = {*_FLOAT32, *_ANY_FLOAT}
    return sum(20 if node.op in costly else node.op != "const" for node in expr.nodes())
