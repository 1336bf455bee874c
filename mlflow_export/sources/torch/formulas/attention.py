"""Attention that answers zeros, as torch does, for a query whose keys are all masked.

torch's translation averages the masked values there, or gives NaN, and takes only four axes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mlflow_export.sources.torch.formulas.terms import BOOL, FLOAT, Term, where


def attend(
    query: Term,
    key: Term,
    value: Term,
    attn_mask: Term | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: Term | float | None = None,
    enable_gqa: bool = False,
) -> Term:
    *leading, keys, features = range(len(key.shape))
    if scale is None:
        scale = 1 / query.size(-1).cast(query.dtype).apply("Sqrt")
    mask = _with_causality(attn_mask, query, key) if is_causal else attn_mask
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    scores = (query * scale).apply(
        "MatMul", key.apply("Transpose", perm=[*leading, features, keys])
    )
    sees_any = None
    if mask is not None:
        bias, sees_any = _bias(mask, query)
        scores += bias
    mixed = scores.apply("Softmax", axis=-1).apply("MatMul", value)
    return mixed if attn_mask is None or sees_any is None else mixed * sees_any.cast(mixed.dtype)


def _with_causality(mask: Term | None, query: Term, key: Term) -> Term:
    earlier = key.size(-2).counted() <= query.size(-2).counted().along(0, 2)
    if mask is None:
        return earlier
    return mask & earlier if mask.dtype == BOOL else where(earlier, mask, float("-inf"))


def _for_each_head(shared: Term, query: Term) -> Term:
    heads = query.size(-3)
    return shared.apply("Gather", heads.counted() / (heads / shared.size(-3)), axis=-3)


def _bias(mask: Term, query: Term) -> tuple[Term, Term]:
    """What is added to the scores, and whether each query has a key left."""
    if mask.dtype == BOOL:
        visible, bias = mask, query.constant(0)
    else:
        visible = ~mask.cast(FLOAT).apply("IsInf", dtype=BOOL, detect_positive=0)
        bias = mask.cast(query.dtype)
    sees_any = visible.cast(FLOAT).apply("ReduceMax", [-1], keepdims=1) > 0
    if mask.dtype == BOOL:
        return where(visible, bias, float(query.dtype.min)), sees_any
    return where(sees_any, bias, 0), sees_any


FORMULAS: dict[str, Callable[..., Any]] = {"scaled_dot_product_attention": attend}
