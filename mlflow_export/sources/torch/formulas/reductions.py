"""Reductions and scans whose usual translation overflows, or loses an argument."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from mlflow_export.sources.torch.formulas.tails import logaddexp
from mlflow_export.sources.torch.formulas.terms import BOOL, FLOAT, INT64, Term, where

_LONGEST_AXIS = 2**31


def logsumexp(x: Term, dim: Sequence[int], keepdim: bool = False) -> Term:
    """Not every runtime's ReduceLogSumExp takes the largest value out first."""
    x = x.floating()
    if x.known is not None and not x.known:
        return x.apply("Identity")
    largest = x.apply("ReduceMax", dim, keepdims=1)
    shift = largest.at_least(float(x.dtype.min)).at_most(float(x.dtype.max))
    total = (x - shift).apply("Exp").apply("ReduceSum", dim, keepdims=1).apply("Log") + shift
    return total if keepdim else total.apply("Squeeze", dim)


def _scan(x: Term, dim: int, combine: Callable[[Term, Term], Term], start: Term) -> Term:
    """Doubles the span that each value covers. `combine` takes the earlier span's result first."""
    total = start.apply("Identity")
    if not (shape := x.shape):
        return total
    places = x.size(dim).counted()
    for doubling in range(((shape[dim] or _LONGEST_AXIS) - 1).bit_length()):
        source = places - 2**doubling
        earlier = total.apply("Gather", source.at_least(0), axis=dim)
        total = where(source.along(dim, len(shape)) < 0, total, combine(earlier, total))
    return total


def logcumsumexp(x: Term, dim: int) -> Term:
    """One shift for the axis would lose its start."""
    return _scan(x, dim, logaddexp, x)


def cumprod(x: Term, dim: int, dtype: int | None = None) -> Term:
    """`dtype` is ONNX's number for a type, and the exporter gives -1 for none."""
    if dtype not in (None, -1):
        return _scan(x, dim, operator.mul, x.cast(ir.DataType(dtype)))
    return _scan(x, dim, operator.mul, x if x.is_float else x.cast(INT64))


def running_extreme(reaches: Callable[[Term, Term], Term], x: Term, dim: int) -> tuple[Term, Term]:
    """`cummax` or `cummin`. The last of a tie counts, and NaN beats every number."""
    if not x.shape:
        return x.apply("Identity"), x.constant(0, INT64)
    numbers = x.cast(FLOAT) if x.dtype == BOOL else x

    def better(earlier: Term, later: Term) -> Term:
        old, new = (numbers.apply("GatherElements", own, axis=dim) for own in (earlier, later))
        return where(reaches(new, old) | ~new.equals(new), later, earlier)

    own = x.size(dim).counted().along(dim, len(x.shape))
    places = _scan(x, dim, better, own.apply("Expand", x.apply("Shape", dtype=INT64)))
    return x.apply("GatherElements", places, axis=dim), places


def variance(x: Term, dims: Sequence[int] | None, correction: float = 1) -> Term:
    """Measured from one of the values, so that a constant row's is exactly 0, as torch's is."""
    axes = list(dims or range(len(x.shape)))
    if not axes:
        return (x - x) / max(1 - correction, 0)
    shifted = x - x.apply("ReduceMax", axes, keepdims=1)
    centered = shifted - shifted.apply("ReduceMean", axes, keepdims=1)
    count = functools.reduce(operator.mul, map(x.size, axes)).cast(x.dtype)
    squares = (centered * centered).apply("ReduceSum", axes, keepdims=0)
    return squares / (count - correction).at_least(0)


def _place(name: str, x: Term, dim: int | None = None, keepdim: bool = False) -> Term:
    """torch takes the first NaN for the largest, and for the smallest."""
    rank, end = len(x.shape), math.inf if name == "ArgMax" else -math.inf
    if x.is_float:
        below = x.at_most(float(x.dtype.max)) if end > 0 else x.at_least(float(x.dtype.min))
        x = where(x.apply("IsNaN", dtype=BOOL), end, below)
    elif x.dtype == BOOL:
        x = x.cast(FLOAT)
    if dim is not None and rank:
        return x.apply(name, dtype=INT64, axis=dim, keepdims=int(keepdim))
    place = x.apply("Reshape", [-1]).apply(name, dtype=INT64, axis=0, keepdims=0)
    return place.apply("Reshape", [1] * rank) if keepdim and rank else place


def extreme(end: str, x: Term, dim: int, keepdim: bool = False) -> tuple[Term, Term]:
    """`max` or `min` along an axis, as `end` says, and where it is."""
    place = _place(f"Arg{end}", x, dim, keepdim)
    if not x.shape:
        return x.apply("Identity"), place
    numbers = x.cast(FLOAT) if x.dtype == BOOL else x
    return numbers.apply(f"Reduce{end}", [dim], keepdims=int(keepdim)).cast(x.dtype), place


FORMULAS: dict[str, Callable[..., Any]] = {
    "argmax": functools.partial(_place, "ArgMax"),
    "argmin": functools.partial(_place, "ArgMin"),
    "logcumsumexp": logcumsumexp,
    "logsumexp": logsumexp,
}
