"""Reductions, and the normalizations that are built from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from mlflow_export.compiler.expressions import Expr, apply, load, where
from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.plan import Plan, Rule, along, layout_of
from mlflow_export.compiler.operations import RunningSum, TopK
from mlflow_export.compiler.views import View


def _real(function: str, x: Expr) -> Expr:
    return apply(function, x if x.is_float else x.cast("float64")).cast(x.dtype)


def _log_sum_exp(x: Expr, _: int) -> Expr:
    real = x if x.is_float else x.cast("float64")
    peak = real.reduce("max")
    peak = where(abs(peak) < math.inf, peak, 0)
    return (apply("log", apply("exp", real - peak).reduce("add")) + peak).cast(x.dtype)


_REDUCTIONS: dict[str, Callable[[Expr, int], Expr]] = {
    "ReduceL1": lambda x, _: abs(x).reduce("add"),
    "ReduceL2": lambda x, _: _real("sqrt", (x * x).reduce("add")),
    "ReduceLogSum": lambda x, _: _real("log", x.reduce("add")),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, _: x.reduce("max"),
    "ReduceMean": lambda x, count: x.reduce("add") / count,
    "ReduceMin": lambda x, _: x.reduce("min"),
    "ReduceProd": lambda x, _: x.reduce("mul"),
    "ReduceSum": lambda x, _: x.reduce("add"),
    "ReduceSumSquare": lambda x, _: (x * x).reduce("add"),
}


def _count(x: View, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _reduce(plan: Plan, node: Node, x: View, *_: View | None) -> View:
    everything = [] if node.attrs.get("noop_with_empty_axes") else range(x.rank)
    axes = sorted({axis % x.rank for axis in node.integers("axes", 1) or everything})
    value = load(x).cast("uint8") if x.dtype == "bool" else load(x)
    expr = _REDUCTIONS[node.op](value, _count(x, axes)).cast(x.dtype)
    return plan.reduce(expr, x.shape, axes).split(node.outputs[0].shape)


def first_at(x: Expr, best: Expr, places: Expr, last: bool = False) -> Expr:
    """Return the least of `places` where `x` is `best`. As in NumPy and torch, NaN is best."""
    found = x.equals(best) | x.is_nan() if x.is_float else x.equals(best)
    if last:
        return where(found, places, -1).reduce("max")
    return where(found, places, np.iinfo(places.dtype).max).reduce("min")


def _places(x: View, axis: int) -> Expr:
    return along(np.arange(x.shape[axis], dtype=np.int32), axis, x.rank)


def _arg(plan: Plan, node: Node, x: View) -> View:
    axis, value = node.attrs.get("axis", 0) % x.rank, load(x)
    best = value.reduce("max" if node.op == "ArgMax" else "min")
    place = first_at(value, best, _places(x, axis), bool(node.attrs.get("select_last_index")))
    return plan.reduce(place.cast("int64"), x.shape, [axis]).split(node.outputs[0].shape)


def _softmax(plan: Plan, node: Node, x: View) -> View:
    if node.opset < 13:
        axis = node.attrs.get("axis", 1) % x.rank
        x = plan.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    else:
        axis = node.attrs.get("axis", -1) % x.rank
    value = load(x)
    if node.op == "Hardmax":
        places = _places(x, axis)
        expr = places.equals(first_at(value, value.reduce("max"), places)).cast(x.dtype)
    else:
        # A NaN reaches every result through the sum, so the maximum can overlook it.
        shifted = value - value.reduce("max_number")
        powers = apply("exp", shifted)
        if node.op == "LogSoftmax":
            expr = shifted - apply("log", powers.reduce("add"))
        else:
            powers = apply("keep", powers)
            expr = powers * (1 / powers.reduce("add"))
    return plan.compute(expr, x.shape, reduced=[axis]).split(node.outputs[0].shape)


def _moments(node: Node, x: View, axes: Sequence[int]) -> tuple[Expr, Expr, Expr]:
    """Return `x` standardized, its mean, and the inverse of its deviation."""
    value, count = load(x), _count(x, axes)
    mean = value.reduce("add") / count
    centered = value - mean
    variance = (centered * centered).reduce("add") / count
    inverse = 1 / apply("sqrt", variance + node.attrs.get("epsilon", 1e-5))
    return centered * inverse, mean, inverse


def _layer_normalization(
    plan: Plan, node: Node, x: View, scale: View, bias: View | None = None
) -> list[View]:
    axes = range(node.attrs.get("axis", -1) % x.rank, x.rank)
    standard, *statistics = _moments(node, x, axes)
    expr = standard * load(scale) if bias is None else standard * load(scale) + load(bias)
    extras = [plan.reduce(item.cast("float32"), x.shape, axes) for item in statistics]
    return [plan.compute(expr, x.shape, reduced=axes), *extras]


def _rms_normalization(plan: Plan, node: Node, x: View, scale: View) -> View:
    axes, value = range(node.attrs.get("axis", -1) % x.rank, x.rank), load(x)
    power = (value * value).reduce("add") / _count(x, axes) + node.attrs.get("epsilon", 1e-5)
    expr = (value * (1 / apply("sqrt", power))).cast(scale.dtype) * load(scale)
    return plan.compute(expr, x.shape, reduced=axes)


def _group_normalization(plan: Plan, node: Node, x: View, scale: View, bias: View) -> View:
    groups = node.attrs.get("num_groups", x.shape[1])
    grouped = x.split((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    gain, shift = (
        load(view.split((groups, view.size // groups)).insert(2, x.rank - 2))
        for view in (scale, bias)
    )
    axes = range(2, grouped.rank)
    out = View.new(x.dtype, x.shape, layout_of(x))
    plan.write(out.split(grouped.shape), _moments(node, grouped, axes)[0] * gain + shift, axes)
    return out


def _lp_normalization(plan: Plan, node: Node, x: View) -> View:
    value = load(x)
    norm = _REDUCTIONS["ReduceL1" if node.attrs.get("p", 2) == 1 else "ReduceL2"](value, 0)
    axis = node.attrs.get("axis", -1) % x.rank
    return plan.compute(where(norm.equals(0), 0, value / norm), x.shape, reduced=[axis])


def _top_k(plan: Plan, node: Node, x: View, _: View) -> list[View]:
    axis = node.attrs.get("axis", -1) % x.rank
    last = [*(other for other in range(x.rank) if other != axis), axis]
    outputs = [View.new(dtype, node.outputs[0].shape) for dtype in (x.dtype, "int64")]
    values, positions, source = (view.permute(last) for view in (*outputs, x))
    plan.add(TopK(values, positions, source, bool(node.attrs.get("largest", 1))))
    return outputs


def _cumulative_sum(plan: Plan, node: Node, x: View, _: View) -> View:
    axis = (node.integers("axis", 1) or [0])[0] % x.rank
    last = [*(other for other in range(x.rank) if other != axis), axis]
    out, length = View.new(x.dtype, x.shape, layout_of(x)), x.shape[axis]
    views = [view.permute(last) for view in (out, x)]
    if node.attrs.get("reverse"):
        views = [view.slice(-1, length - 1, length, -1) for view in views]
    plan.add(RunningSum(views[0], views[1], bool(node.attrs.get("exclusive"))))
    return out


RULES: dict[str, Rule] = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), _group_normalization),
    "CumSum": _cumulative_sum,
    "LayerNormalization": _layer_normalization,
    "LpNormalization": _lp_normalization,
    "RMSNormalization": _rms_normalization,
    "TopK": _top_k,
}
