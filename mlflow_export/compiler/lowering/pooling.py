"""Pooling, over windows or over whole images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from mlflow_export.compiler.expressions import Expr, apply, const, extreme, load, where
from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.plan import Plan, Rule
from mlflow_export.compiler.lowering.windows import (
    channels_first,
    channels_last,
    slide_window,
    slides_of,
    unfolded,
)
from mlflow_export.compiler.operations import Slide
from mlflow_export.compiler.views import View


def _pool(plan: Plan, x: View, slides: Sequence[Slide], combine: str) -> View:
    out = View.new(x.dtype, (x.shape[0], *(slide.count for slide in slides), x.shape[1]))
    slide_window(plan, out, channels_last(x), slides, combine, None)
    return channels_first(out)


def _max_pool(plan: Plan, node: Node, x: View) -> list[View]:
    slides = slides_of(node, x, node.attrs["kernel_shape"])
    best = _pool(plan, x, slides, "max")
    if len(node.outputs) == 1:
        return [best]
    order = [0, 1, *range(2, x.rank)[:: -1 if node.attrs.get("storage_order") else 1]]
    numbers = View.dense(View.of(np.arange(x.size, dtype=np.int32)).buffer, x.shape, order)
    nowhere = extreme("min", "int32")
    windows = unfolded(plan, channels_last(x), slides, const(extreme("max", x.dtype), x.dtype))
    places = unfolded(plan, channels_last(numbers), slides, const(nowhere, "int32"))
    value, peak = load(windows), load(channels_last(best).insert(x.rank - 1, len(slides)))
    first = where(value.equals(peak) | value.is_nan(), load(places), nowhere).reduce("min")
    found = plan.reduce(first.cast("int64"), windows.shape, range(x.rank - 1, windows.rank - 1))
    return [best, channels_first(found.split(channels_last(best).shape))]


def average_shares(node: Node, x: View, slides: Sequence[Slide]) -> np.ndarray:
    """Return what the sum of each window is multiplied by."""
    counts = []
    for axis, (slide, size) in enumerate(zip(slides, x.shape[2:], strict=True)):
        low, high = 0, size
        if node.attrs.get("count_include_pad"):
            # What `ceil_mode` reaches beyond the padding still does not count.
            same = node.attrs.get("auto_pad", "").startswith("SAME")
            after = node.attrs["pads"][len(slides) + axis] if "pads" in node.attrs else 0
            low, high = -slide.before, slide.reach if same else size + after
        starts = np.arange(slide.count) * slide.stride - slide.before
        places = starts[:, None] + np.arange(slide.taps) * slide.dilation
        counts.append(((places >= low) & (places < high)).sum(axis=1))
    return np.asarray(1 / np.maximum(reduce(np.multiply.outer, counts), 1))


def _average_pool(plan: Plan, node: Node, x: View) -> View:
    slides = slides_of(node, x, node.attrs["kernel_shape"])
    sums, shares = _pool(plan, x, slides, "add"), average_shares(node, x, slides)
    return plan.compute(load(sums) * load(View.of(shares.astype(x.dtype))), sums.shape)


def _raised(x: Expr, exponent: float) -> Expr:
    if exponent == 2:
        return x * x
    return (
        x if exponent == 1 else apply("sqrt", x) if exponent == 0.5 else apply("pow", x, exponent)
    )


def _lp_pool(plan: Plan, node: Node, x: View) -> View:
    p = node.attrs.get("p", 2)
    powers = plan.compute(_raised(abs(load(x)), p), x.shape)
    sums = _pool(plan, powers, slides_of(node, x, node.attrs["kernel_shape"]), "add")
    return plan.compute(_raised(load(sums), 1 / p), sums.shape)


def _global_pool(plan: Plan, node: Node, x: View) -> View:
    value, p = load(x), node.attrs.get("p", 2)
    expr = {
        "GlobalAveragePool": value.reduce("add") / math.prod(x.shape[2:]),
        "GlobalMaxPool": value.reduce("max"),
        "GlobalLpPool": _raised(_raised(abs(value), p).reduce("add"), 1 / p),
    }[node.op]
    return plan.reduce(expr, x.shape, range(2, x.rank))


def _local_response_normalization(plan: Plan, node: Node, x: View) -> View:
    size, attrs = node.attrs["size"], node.attrs
    before, after = ([0, width, *[0] * (x.rank - 2)] for width in ((size - 1) // 2, size // 2))
    padded = plan.pad(x, before, after, const(0, x.dtype))
    near = load(padded.restrided((*x.shape, size), (*padded.strides, padded.strides[1])))
    energy = plan.reduce((near * near).reduce("add"), (*x.shape, size), [x.rank]).split(x.shape)
    base = load(energy) * (attrs.get("alpha", 1e-4) / size) + attrs.get("bias", 1.0)
    if (beta := attrs.get("beta", 0.75)) == 0.75:
        root = apply("sqrt", base)
        return plan.compute(load(x) / (root * apply("sqrt", root)), x.shape)
    return plan.compute(load(x) / _raised(base, beta), x.shape)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"), _global_pool),
    "AveragePool": _average_pool,
    "LpPool": _lp_pool,
    "LRN": _local_response_normalization,
    "MaxPool": _max_pool,
}
