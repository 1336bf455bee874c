"""Products, norms, distances and distributions, within a row."""

from __future__ import annotations

import functools
import math
import operator
import string
from typing import Any

import numpy as np
import pandas as pd
import scipy.spatial.distance
import scipy.special
import scipy.stats

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.rules import function, method
from mlflow_export.tracing.following.state import assuming, current, fail, genuine
from mlflow_export.tracing.following.values import (
    Array,
    Frame,
    Row,
    traced_in,
)
from mlflow_export.tracing.library import casts, objects
from mlflow_export.tracing.library.arrays import moved
from mlflow_export.tracing.library.broadcasting import (
    as_array,
    is_pandas,
)
from mlflow_export.tracing.library.operators import universal
from mlflow_export.tracing.library.reductions import along_axes, of_array
from mlflow_export.tracing.symbols import along
from mlflow_export.tracing.symbols.expressions import (
    Expr,
)

_NORMS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}


def _call(real: Any, *args: Any, **kwargs: Any) -> Any:
    return current().call(real, *args, **kwargs)


def _floats(values: Any) -> Array:
    array = as_array(values)
    return array if array.dtype.kind == "f" else as_array(casts.array_as(array, float))


def _sum(array: Any, axis: Any, keeps: bool = False) -> Any:
    return of_array("sum", False, array, axis, keepdims=keeps)


@function(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    array = as_array(a)
    if weights is None:
        return of_array("mean", False, array, axis)
    weights, rank = _floats(weights), array.exprs.ndim
    if weights.exprs.ndim < rank:
        weights = moved(np.expand_dims, weights, [n for n in range(rank) if n != axis % rank])
    total = _sum(weights, axis)
    for cell in as_array(total).flat_cells():
        with assuming(array.rows.mask):
            fail(cell.expr.equals(0), ZeroDivisionError("Weights sum to zero"))
    return _sum(array * weights, axis) / total


@function(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array = _call(np.abs, _floats(x))
    is_of_matrix = isinstance(axis, tuple) or (axis is None and array.exprs.ndim > 1)
    if (is_of_matrix and ord is not None) or isinstance(ord, str):
        raise Blocked("This norm of a matrix cannot be followed", "Take a norm along one axis.")
    if ord in (np.inf, -np.inf):
        return of_array("max" if ord > 0 else "min", False, array, axis, keepdims=keepdims)
    if ord == 0:
        return _sum(_floats(array != 0), axis, keepdims)
    power = 2 if ord is None else ord
    return _sum(array**power, axis, keepdims) ** (1 / power)


@function(scipy.spatial.distance.cdist)
def _distances(XA: Any, XB: Any, metric: str = "euclidean") -> Any:
    a, b = (casts.array_as(as_array(own), float) for own in (XA, XB))
    gaps = moved(np.expand_dims, a, 1) - b
    if metric == "sqeuclidean":
        return _sum(gaps * gaps, 2)
    if metric not in _NORMS:
        raise Blocked(f"The distance {metric}", f"Use one of {', '.join(_NORMS)}.")
    return _norm(gaps, _NORMS[metric], 2)


def _below_greatest(x: Any, axis: Any) -> tuple[Array, Array]:
    """The values less their greatest, where that is finite; and what was taken off."""
    array = _floats(x)
    greatest = of_array("max", False, array, axis, keepdims=True)
    greatest = _call(np.where, _call(np.isfinite, greatest), greatest, 0)
    return array - greatest, greatest


@function(scipy.special.softmax)
def _softmax(x: Any, axis: Any = None) -> Any:
    array = _floats(x)
    powers = _call(np.exp, array - of_array("max", False, array, axis, keepdims=True))
    return powers / _sum(powers, axis, True)


@function(scipy.special.log_softmax)
def _log_softmax(x: Any, axis: Any = None) -> Any:
    shifted, _ = _below_greatest(x, axis)
    return shifted - _call(np.log, _sum(_call(np.exp, shifted), axis, True))


@function(scipy.special.logsumexp)
def _log_sum_exp(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    shifted, greatest = _below_greatest(a, axis)
    total = _call(np.log, _sum(_call(np.exp, shifted), axis, keepdims))
    return total + _sum(greatest, axis, keepdims)


@function(scipy.stats.entropy)
def _entropy(pk: Any, base: Any = None, axis: Any = 0) -> Any:
    shares = _floats(pk) / _sum(_floats(pk), axis, True)
    total = _sum(_call(scipy.special.entr, shares), axis)
    return total if base is None else total / math.log(base)


def _normal(name: str, _: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    x, loc, scale = (casts.array_as(as_array(own), float) for own in (x, loc, scale))
    scale = _call(np.where, scale > 0, scale, np.nan)
    if name == "ppf":
        return _call(scipy.special.ndtri, x) * scale + loc
    z = (x - loc) / scale
    if name in ("cdf", "sf"):
        return _call(scipy.special.ndtr, z if name == "cdf" else -z)
    logarithm = z * z / -2 - math.log(2 * math.pi) / 2
    return _call(np.exp, logarithm) / scale if name == "pdf" else logarithm - _call(np.log, scale)


def _frozen(name: str, frozen: Any, x: Any) -> Any:
    if type(frozen.dist) is not type(scipy.stats.norm):
        return NotImplemented
    return _normal(name, None, x, *frozen.args, **frozen.kwds)


for _name in ("cdf", "sf", "ppf", "pdf", "logpdf"):
    method(_name, type(scipy.stats.norm))(functools.partial(_normal, _name))
    method(_name, type(scipy.stats.norm()))(functools.partial(_frozen, _name))


@function(np.einsum)
def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    given, arrow, kept = subscripts.replace(" ", "").partition("->")
    terms, letters = given.split(","), given.replace(",", "")
    if "." in given or any(len(set(term)) < len(term) for term in terms):
        raise Blocked("einsum has '...' or a diagonal", "Give each axis a letter of its own.")
    kept = kept if arrow else "".join(sorted(own for own in letters if letters.count(own) == 1))
    order = [*kept, *sorted(set(letters) - set(kept))]
    total: Any = None
    for term, operand in zip(terms, operands, strict=True):
        axes = [term.index(own) for own in order if own in term]
        others = [n for n, own in enumerate(order) if own not in term]
        factor = moved(np.expand_dims, moved(np.transpose, as_array(operand), axes), others)
        total = factor if total is None else universal(np.multiply, total, factor)
    summed = tuple(range(len(kept), len(order)))
    if total.axis in summed:
        raise OtherRows("A product over the rows", "Keep the rows' axis in the result.")
    return casts.array_as(_sum(total, summed), total.dtype) if summed else total


@function(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_array(a), as_array(b)
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.ravel, axes)
    left = string.ascii_lowercase[: a.exprs.ndim]
    right = list(string.ascii_uppercase[: b.exprs.ndim])
    for ours, theirs in zip(*pairs, strict=True):
        right[theirs] = left[ours]
    kept = [own for own in (*left, *right) if (own in left) != (own in right)]
    return _einsum(f"{left},{''.join(right)}->{''.join(kept)}", a, b)


@method("outer", np.ufunc)
def _outer(ufunc: Any, a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return _call(ufunc, moved(np.expand_dims, a, tuple(range(-b.exprs.ndim, 0))), b)


function(np.outer)(lambda a, b: _outer(np.multiply, _call(np.ravel, a), _call(np.ravel, b)))


@function(np.dot)
@method("dot", Array, Frame, Row, np.ndarray, pd.Series)
def _dot(left: Any, right: Any) -> Any:
    ranks = [as_array(own).exprs.ndim if traced_in(own) else np.ndim(own) for own in (left, right)]
    if 0 in ranks:
        return _call(np.multiply, left, right)
    return _tensordot(left, right, (-1, -2)) if ranks[1] > 2 else _product(left, right)


@function(np.matmul, operator.matmul)
def _product(left: Any, right: Any) -> Any:
    if not traced_in(right) and np.ndim(right) in (1, 2):
        return _by_weights(left, right)
    if isinstance(left, pd.Series | pd.DataFrame | Frame | Row) and is_pandas(right):
        if not isinstance(left, pd.Series) or not isinstance(right, Row):
            raise Blocked("Two labelled tables are multiplied", "Multiply their .values.")
        return _by_weights(right, left)
    b = as_array(right)
    if not traced_in(left) and np.ndim(left) in (1, 2) and b.exprs.ndim < 3:
        product = _by_weights(moved(np.transpose, b), np.transpose(left))
        return moved(np.transpose, product) if isinstance(product, Array) else product
    a = as_array(left)
    stacked = string.ascii_uppercase[: max(a.exprs.ndim, b.exprs.ndim, 2) - 2]
    first = "j" if a.exprs.ndim == 1 else f"{stacked}ij"[-a.exprs.ndim :]
    second = "j" if b.exprs.ndim == 1 else f"{stacked}jk"[-b.exprs.ndim :]
    kept = stacked + "i" * ("i" in first) + "k" * ("k" in second)
    return _einsum(f"{first},{second}->{kept}", a, b)


def _by_weights(left: Any, right: Any) -> Any:
    array, is_labelled = as_array(left), isinstance(right, pd.Series | pd.DataFrame)
    if is_labelled and isinstance(left, Frame | Row):
        labels = list((left.frame if isinstance(left, Row) else left).labels)
        if set(labels) != set(right.index):
            raise genuine(ValueError("matrices are not aligned"))
        right = right.loc[labels]
    weights, last = np.asarray(right), array.exprs.ndim - 1
    if array.axis == last:
        raise OtherRows("A product over the rows", "Keep the rows' axis in the result.")
    if len(weights) != array.exprs.shape[last]:
        raise genuine(ValueError("the shapes of a product are not aligned"))

    def multiplied(line: list[Expr]) -> list[Expr]:
        return along.product([objects.numeric(expr) for expr in line], weights)

    result = along_axes(array, [last], multiplied, keeps=weights.ndim == 2)
    if not isinstance(left, Frame):
        return result
    index = _call(getattr, left, "index")
    if weights.ndim == 1:
        return _call(pd.Series, result, index)
    return _call(pd.DataFrame, result, index, right.columns if is_labelled else None)
