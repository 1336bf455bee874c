"""Lookups that raise for a negative index, as torch's do. ONNX would count it from the end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mlflow_export.sources.torch.formulas.terms import DOUBLE, FLOAT, INT64, Term, where

_PAST_ANY_END = 2**31 - 1


def _checked(index: Term) -> Term:
    return where(index < 0, _PAST_ANY_END, index)


def embedding(table: Term, ids: Term, *_: Any, **__: Any) -> Term:
    return table.apply("Gather", _checked(ids), axis=0)


def index_select(x: Term, dim: int, index: Term) -> Term:
    if x.known is not None and not x.known:
        return x.apply("Identity")
    return x.apply("Gather", _checked(index).apply("Reshape", [-1]), axis=dim)


def gather(x: Term, dim: int, index: Term, sparse_grad: bool = False) -> Term:
    if any(term.known is not None and not term.known for term in (x, index)):
        return x.apply("Reshape", [-1]).apply("Gather", _checked(index), axis=0)
    return x.apply("GatherElements", _checked(index), axis=dim)


def one_hot(ids: Term, num_classes: Term | int = -1) -> Term:
    """torch's translation answers zeros for any id out of range; a lookup raises."""
    if num_classes == -1:
        num_classes = ids.apply("ReduceMax", keepdims=0) + 1
    classes = (
        num_classes if isinstance(num_classes, Term) else ids.constant(num_classes)
    ).counted()
    return embedding(classes, ids).apply("Unsqueeze", [-1]).equals(classes).cast(INT64)


def bincount(ids: Term, weights: Term | None = None, minlength: Term | int = 0) -> Term:
    ids = _checked(ids.cast(INT64))
    if weights is None:
        weights = ids.constant(1).apply("Expand", ids.apply("Shape"))
    elif weights.dtype != FLOAT:
        weights = weights.cast(DOUBLE)
    known = where(ids.equals(_PAST_ANY_END), -1, ids).apply("Concat", [-1], axis=0)
    length = (known.apply("ReduceMax", keepdims=1) + 1).at_least(minlength)
    zeros = weights.constant(0).apply("Expand", length)
    return zeros.apply("ScatterElements", ids, weights, axis=0, reduction="add")


def diagonal(x: Term, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Term:
    """torch's translation multiplies by a mask, so that a NaN off the diagonal gets onto it."""
    rank, height, width = len(x.shape), x.size(dim1), x.size(dim2)
    others = [axis for axis in range(rank) if axis not in (dim1 % rank, dim2 % rank)]
    rows = x.apply("Transpose", perm=[*others, dim1 % rank, dim2 % rank])
    top, left = max(-offset, 0), max(offset, 0)
    steps = (height - top).at_most(width - left).counted()
    flat = rows.apply("Reshape", [*[0] * len(others), -1])
    return flat.apply("Gather", (steps + top) * width + steps + left, axis=rank - 2)


FORMULAS: dict[str, Callable[..., Any]] = {
    "diagonal": diagonal,
    "diagonal_copy": diagonal,
    "embedding": embedding,
    "gather": gather,
    "index_select": index_select,
    "one_hot": one_hot,
}
