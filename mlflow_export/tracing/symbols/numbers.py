"""NumPy's universal functions as formulas. The arguments already have the function's own types."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.symbols import special
from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    FLOAT,
    INT,
    Expr,
    const,
    ordered,
    substituted,
    where,
)

_TABULATED = 1000


def maximum(a: Expr, b: Expr) -> Expr:
    if a.dtype == BOOL:
        return a | b
    a, b = (b, a) if a.op == "const" else (a, b)
    return a.replace((a < b) | b.is_nan(), b)


def minimum(a: Expr, b: Expr) -> Expr:
    if a.dtype == BOOL:
        return a & b
    a, b = (b, a) if a.op == "const" else (a, b)
    return a.replace((a > b) | b.is_nan(), b)


def _skipping_nan(choose: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: choose(a, b).replace(b.is_nan(), a).replace(a.is_nan(), b)


def _divisor(b: Expr) -> Expr:
    """A division of whole numbers by zero stops the process, as does the lowest one's by -1."""
    return b.replace(b.equals(0) | b.equals(-1), 1)


def remainder(a: Expr, b: Expr) -> Expr:
    if a.dtype.kind != "f":
        return a % _divisor(b)
    rest = a.apply("Fmod", b)
    return rest.replace(_has_other_sign(rest, b), rest + b)


def _has_other_sign(rest: Expr, b: Expr) -> Expr:
    return ~rest.equals(0) & ((rest < 0) ^ (b < 0))


def floor_divide(a: Expr, b: Expr) -> Expr:
    """Not `floor(a / b)`, by which `1 // 0.1` would be 10."""
    if a.dtype.kind != "f":
        return (a // _divisor(b)).replace(b.equals(0), 0).replace(b.equals(-1), -a)
    rest = a.apply("Fmod", b)
    quotient = ((a - rest) / b).apply("Round")
    return quotient.replace(_has_other_sign(rest, b), quotient - 1).replace(b.equals(0), a / b)


def power(a: Expr, b: Expr) -> Expr:
    known = b.data if b.op == "const" else None
    if known in (0, 1, 2) or (a.dtype.kind != "f" and known is not None and 0 <= known <= 64):
        return functools.reduce(Expr.__mul__, [a] * int(known)) if known else a.like(1)
    if a.dtype.kind != "f":
        return _whole_power(a, b)
    return a.apply("Sqrt") if known == 0.5 else a.apply("Pow", b)


def _whole_power(a: Expr, b: Expr) -> Expr:
    """By squaring, for an exponent from 0 to 63; beyond that only 0, 1 and -1 do not overflow."""
    result = a.like(1).replace((b > 63) & a.equals(0), 0)
    for bit in range(6):
        result *= a.replace((b // (1 << bit) % 2).equals(0), 1)
        a = a.replace(b < (2 << bit), 1)  # a square that is not needed must not overflow
        a *= a
    return result


def _shifted(is_left: bool, a: Expr, b: Expr) -> Expr:
    most = 8 * a.dtype.itemsize - (1 if is_left else 2)
    is_beyond = (b < 0) | (b > most)
    factor = b.replace(is_beyond, 0).cast(INT).look_up(a.dtype.type(1) << np.arange(most + 1))
    if is_left:
        return (a * factor).replace(is_beyond, 0)
    return (a // factor).replace(is_beyond, -(a < 0).cast(a.dtype))


def sign(a: Expr) -> Expr:
    return a.replace(a > 0, 1).replace(a < 0, -1)


def _whole(op: str) -> Callable[[Expr], Expr]:
    return lambda a: a.apply(op) if a.dtype.kind == "f" else a


def truncated(a: Expr) -> Expr:
    return where(a < 0, _whole("Ceil")(a), _whole("Floor")(a))


def _periodic(op: str) -> Callable[[Expr], Expr]:
    """Of an hour or a month, it is a table of NumPy's own results.

    Trees split between `sin(pi / 6)` and `sin(5 * pi / 6)`, which differ in the last bit.
    """

    def periodic(a: Expr) -> Expr:
        result = a.apply(op)
        leaves = [result]
        while leaves and leaves[0].dtype.kind == "f" and leaves[0].op not in ("lookup", "input"):
            if len(leaves := [arg for arg in leaves[0].args if arg.op != "const"]) != 1:
                return result
        if not leaves or (whole := leaves[0]).op == "lookup" or whole.dtype.kind == "b":
            return result
        inside = abs(whole.cast(FLOAT)) < _TABULATED
        if whole.dtype.kind == "f":
            inside &= whole.equals(whole.apply("Floor"))
        index = whole.replace(~inside, 0).cast(INT) + _TABULATED
        every = np.arange(-_TABULATED, _TABULATED).astype(whole.dtype)
        (table,) = substituted([result], {whole: index.look_up(every)})
        return result.replace(inside, table)

    return periodic


def _arctan2(y: Expr, x: Expr) -> Expr:
    is_left = (x < 0) | (x.like(1) / x < 0)
    half_turn = y.like(math.pi).replace((y < 0) | (y.like(1) / y < 0), -math.pi)
    ratio = (y / x).replace(y.equals(0) & x.equals(0), 0)
    angle = ratio.replace(y.is_inf() & x.is_inf(), sign(y) * sign(x)).apply("Atan")
    return angle.replace(is_left, angle + half_turn)


def _cosine_of(sine: Expr) -> Expr:
    return ((sine.like(1) - sine) * (sine + 1)).apply("Sqrt")


def _hyperbolic(a: Expr, sign: int) -> Expr:
    return (a.apply("Expm1") + (-a).apply("Expm1") * sign) * 0.5


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    total = maximum(a, b) + (-abs(a - b)).apply("Exp").apply("Log1p")
    return total.replace(a.equals(b), a + math.log(2))


def _logical(op: str) -> Callable[..., Expr]:
    return lambda a, *others: a.cast(BOOL).apply(op, *others)


def _bitwise(op: str) -> Callable[..., Expr]:
    def bitwise(a: Expr, b: Expr) -> Expr:
        if a.dtype == BOOL or all(e.op == "Cast" and e.args[0].dtype == BOOL for e in (a, b)):
            return a.cast(BOOL).apply(op, b).cast(a.dtype)
        common = a.apply("BitwiseAnd", b)
        return {"And": common, "Or": a - common + b, "Xor": (a - common) + (b - common)}[op]

    return bitwise


def _arcsinh(a: Expr) -> Expr:
    near = (abs(a) + a * a / ((a * a + 1).apply("Sqrt") + 1)).apply("Log1p")
    return sign(a) * near.replace(abs(a) > 1e9, abs(a).apply("Log") + math.log(2))


def _fmod(a: Expr, b: Expr) -> Expr:
    return a.apply("Fmod", b) if a.dtype.kind == "f" else a - a / _divisor(b) * _divisor(b)


def _reciprocal(a: Expr) -> Expr:
    if a.dtype.kind != "f":
        raise Blocked("The reciprocal of a whole number is a whole number", "Write 1 / x.")
    return a.like(1) / a


def _ordering(compare: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: compare(a.cast(INT), b.cast(INT)) if a.dtype == BOOL else compare(a, b)


def _plain(op: str) -> Callable[[Expr], Expr]:
    return lambda a: a.apply(op)


FORMULAS: dict[str, Callable[..., Expr]] = {
    **{op.lower(): _plain(op) for op in ("Exp", "Expm1", "Log", "Log1p", "Log2", "Log10")},
    **{op.lower(): _periodic(op) for op in ("Sin", "Cos", "Tan")},
    **{f"logical_{op.lower()}": _logical(op) for op in ("And", "Or", "Xor", "Not")},
    **{f"bitwise_{op.lower()}": _bitwise(op) for op in ("And", "Or", "Xor")},
    **dict.fromkeys(("absolute", "fabs"), lambda a: a if a.dtype == BOOL else abs(a)),
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / math.pi)),
    **dict.fromkeys(("power", "float_power"), power),
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "arccos": lambda a: _arctan2(_cosine_of(a), a),
    "arcsin": lambda a: _arctan2(a, _cosine_of(a)),
    "arccosh": lambda a: _arcsinh((a - 1).apply("Sqrt") * (a + 1).apply("Sqrt")),
    "arcsinh": _arcsinh,
    "arctan": _plain("Atan"),
    "arctan2": _arctan2,
    "arctanh": lambda a: (a.apply("Log1p") - (-a).apply("Log1p")) * 0.5,
    "cbrt": lambda a: sign(a) * abs(a).apply("Pow", 1 / 3),
    "ceil": _whole("Ceil"),
    "cosh": lambda a: _hyperbolic(a, 1) + 1,
    "divide": Expr.__truediv__,
    "equal": Expr.equals,
    "exp2": lambda a: a.like(2).apply("Pow", a),
    "floor": _whole("Floor"),
    "floor_divide": floor_divide,
    "fmax": _skipping_nan(maximum),
    "fmin": _skipping_nan(minimum),
    "fmod": _fmod,
    "greater": _ordering(Expr.__gt__),
    "greater_equal": _ordering(Expr.__ge__),
    "heaviside": lambda a, b: a.replace(a > 0, 1).replace(a < 0, 0).replace(a.equals(0), b),
    "hypot": lambda a, b: (a * a + b * b).apply("Sqrt").replace(a.is_inf() | b.is_inf(), np.inf),
    "invert": lambda a: ~a if a.dtype == BOOL else -a - 1,
    "isfinite": lambda a: ~(a.is_nan() | a.is_inf()),
    "isinf": Expr.is_inf,
    "isnan": Expr.is_nan,
    "left_shift": functools.partial(_shifted, True),
    "less": _ordering(Expr.__lt__),
    "less_equal": _ordering(Expr.__le__),
    "logaddexp": _log_add_exp,
    "maximum": maximum,
    "minimum": minimum,
    "multiply": lambda a, b: a & b if a.dtype == BOOL else a * b,
    "negative": Expr.__neg__,
    "not_equal": lambda a, b: ~a.equals(b),
    "positive": lambda a: a,
    "reciprocal": _reciprocal,
    "remainder": remainder,
    "right_shift": functools.partial(_shifted, False),
    "rint": _whole("Round"),
    "sign": sign,
    "sinh": lambda a: _hyperbolic(a, -1),
    "sqrt": _plain("Sqrt"),
    "square": lambda a: a * a,
    "subtract": Expr.__sub__,
    "tanh": _plain("Tanh"),
    "trunc": truncated,
}


def computed(ufunc: np.ufunc, args: Sequence[Expr], dtype: np.dtype) -> Expr:
    """Of constants and tables it is NumPy's own result. Runtimes lack the small integer types."""
    if any(own == np.float16 or own.kind == "c" for own in (dtype, *(a.dtype for a in args))):
        raise Blocked(f"{ufunc.__name__} computes in {dtype} here", "Cast to float64 first.")
    tables = {(arg.args[0], len(arg.data)) for arg in args if arg.op == "lookup"}
    if len(tables) < 2 and all(arg.op in ("const", "lookup") for arg in args):
        with np.errstate(all="ignore"):
            table = ufunc(*(arg.data for arg in args))
        return tables.pop()[0].look_up(table, dtype) if tables else const(table, dtype)
    if (formula := FORMULAS.get(ufunc.__name__) or special.FORMULAS.get(ufunc.__name__)) is None:
        raise Blocked(f"The function {ufunc.__name__} has no form in a graph")
    wide = [a.cast(INT) if a.dtype.kind in "iu" and a.dtype != np.int32 else a for a in args]
    return formula(*wide).cast(dtype)


def rounded(a: Expr, decimals: int) -> Expr:
    """As NumPy does it: scaled, rounded to even, and scaled back."""
    if a.dtype.kind != "f":
        return a if decimals >= 0 else rounded(a.cast(FLOAT), decimals).cast(a.dtype)
    if decimals == 0:
        return a.apply("Round")
    scale = 10.0 ** abs(decimals)
    return (
        (a * scale).apply("Round") / scale if decimals > 0 else (a / scale).apply("Round") * scale
    )


def rounded_by_python(a: Expr, decimals: int) -> Expr:
    """Python rounds the exact value, so a product that only rounds to a half is no tie.

    Dekker's product gives what that rounding lost.
    """
    if a.dtype.kind != "f" or not 0 < decimals <= 8:
        return rounded(a, decimals)
    scale = 10.0**decimals
    product, spread = a * scale, a * (2**27 + 1)
    high = spread - (spread - a)
    lost = (high * scale - product) + (a - high) * scale
    floor = product.apply("Floor")
    is_half = (product - floor).equals(0.5)
    whole = product.apply("Round").replace(is_half & (lost > 0), floor + 1)
    return (whole.replace(is_half & (lost < 0), floor) / scale).replace(abs(product) > 2.0**52, a)


def count_below(a: Expr, edges: Any, inclusive: bool) -> Expr:
    """How many of the rising `edges` are below `a`, or also at it. NaN is above them all."""
    edges = np.asarray(edges)
    dtype = np.result_type(a.dtype, edges.dtype, np.int32)
    a, edges, count = a.cast(dtype), edges.astype(dtype), const(0, INT)
    if len(edges) <= 16:
        for number, edge in enumerate(edges, 1):
            count = count.replace(a >= edge if inclusive else a > edge, number)
    else:
        for bit in reversed(range(len(edges).bit_length())):
            more = minimum(count + (1 << bit), const(len(edges), INT))
            edge = (more - 1).look_up(edges)
            count = count.replace(a >= edge if inclusive else a > edge, more)
    return count.replace(a.is_nan(), len(edges) if inclusive else np.sum(edges == edges))


def inputs_of(expr: Expr) -> list[Any]:
    """The `Place` of each input that it is made of."""
    return [own.data for own in ordered([expr]) if own.op == "input"]
