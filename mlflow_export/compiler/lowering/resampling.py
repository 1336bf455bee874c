"""Resize and GridSample."""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np
from onnx import helper

from mlflow_export.compiler.expressions import Expr, apply, index, load, take, where
from mlflow_export.compiler.graph import Node, Tensor
from mlflow_export.compiler.lowering.movement import repeat
from mlflow_export.compiler.lowering.plan import Plan, Rule, along, layout_of, select
from mlflow_export.compiler.reading.evaluate import evaluate
from mlflow_export.compiler.views import View

_MOST_UNROLLED_TAPS = 16


@dataclass(frozen=True)
class _Filter:
    """For each output position on one axis: the input positions and their weights."""

    positions: np.ndarray
    weights: np.ndarray

    def repeats(self, length: int) -> int | None:
        """Return how often each input is repeated, if that is all the filter does."""
        count, taps = self.positions.shape
        if taps > 1 or count % length or (self.weights != 1).any():
            return None
        repeated = np.arange(length).repeat(count // length)
        return count // length if (self.positions[:, 0] == repeated).all() else None


def _measure_filter(node: Node, x: View, axis: int) -> _Filter:
    """Resize has dozens of variants, all linear and separable: see what ONNX Runtime does to combs.

    The teeth of a comb are farther apart than the filter is wide, so each output meets at most one.
    A second comb, whose teeth grow, tells which.
    """
    length, count = x.shape[axis], node.outputs[0].shape[axis]
    axes = [item % x.rank for item in node.attrs.get("axes", range(x.rank))]
    if axis not in axes:
        return _Filter(np.arange(length)[:, None], np.ones((length, 1), np.float32))
    place, (roi, scales) = axes.index(axis), (node.constant(n) for n in (1, 2))
    period = min(length, 4 * math.ceil(length / count + 1) + 2)
    places = np.arange(length)
    combs = places % period == np.arange(period)[:, None]
    probe = np.concatenate([combs, combs * (places // period)])[None, :, None]
    # Two rows out, because an unchanged shape would be answered with a plain copy.
    inputs = [Tensor.of(probe, "float32"), Tensor.of([], "float32"), Tensor.of([], "float32"), None]
    if roi is not None and roi.size == 2 * len(axes):
        inputs[1] = Tensor.of([0, 0, 0, roi[place], 1, 1, 1, roi[len(axes) + place]], "float32")
    if scales is not None and scales.size:
        inputs[2] = Tensor.of([1, 1, 2, scales[place]], "float32")
    else:
        inputs[3] = Tensor.of([1, 2 * period, 2, count], "int64")
    attrs = {k: v for k, v in node.attrs.items() if k not in ("axes", "extrapolation_value")}
    proto = helper.make_node("Resize", [], ["y"], **attrs)
    answer = evaluate(proto, inputs, {"": node.opset})[0].data
    assert answer is not None
    weights, moments = answer[0, :period, 0].T, answer[0, period:, 0].T
    teeth = np.rint(np.divide(moments, weights, out=np.zeros_like(weights), where=weights != 0))
    positions = np.clip(teeth.astype(np.int64) * period + np.arange(period), 0, length - 1)
    taps = max(int((weights != 0).sum(axis=1).max()), 1)
    used = np.argsort(weights == 0, axis=1, kind="stable")[:, :taps]
    positions, weights = (np.take_along_axis(item, used, 1) for item in (positions, weights))
    return _Filter(np.where(weights == 0, positions[:, :1], positions), weights)


def _filtered(plan: Plan, x: View, axis: int, taps: _Filter, dtype: str) -> View:
    count, width = taps.positions.shape
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    weights = taps.weights.astype(dtype)
    if width > _MOST_UNROLLED_TAPS:
        offsets = (taps.positions * x.strides[axis]).astype(np.int32)
        offset, weight = (load(View.of(t).insert(1, x.rank - 1 - axis)) for t in (offsets, weights))
        term = take(x.slice(axis, 0, 1).insert(x.rank), offset).cast(dtype) * weight
        out = View.new(dtype, shape, layout_of(x))
        plan.write(out.insert(x.rank).broadcast((*shape, width)), term.reduce("add"), [x.rank])
        return out
    terms = [select(x, axis, positions).cast(dtype) for positions in taps.positions.T]
    if (weights != 1).any():
        terms = [term * along(weights[:, n], axis, x.rank) for n, term in enumerate(terms)]
    return plan.compute(reduce(operator.add, terms), shape, layout_of(x))


def _resize(plan: Plan, node: Node, x: View, *_: View | None) -> View:
    if node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise node.unsupported("there is no kernel for its keep_aspect_ratio_policy")
    shape, dtype = node.outputs[0].shape, x.dtype
    crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if shape == x.shape and not crops:
        return x
    filters = [_measure_filter(node, x, axis) for axis in range(x.rank)]
    counts = [item.repeats(size) for item, size in zip(filters, x.shape, strict=True)]
    blends = node.attrs.get("mode", "nearest") != "nearest"
    rounded = blends and not dtype.startswith("float")
    axes = [axis for axis in range(x.rank) if counts[axis] is None]
    # The innermost axis is the dearest, so it is done while the image is smallest.
    axes.sort(key=lambda n: (shape[n] > x.shape[n], x.strides[n] * (shape[n] - x.shape[n])))
    antialias = rounded and node.attrs.get("antialias")
    for axis in sorted(axes, reverse=True) if antialias else axes:
        x = _filtered(plan, x, axis, filters[axis], "float32" if rounded else dtype)
        if antialias:  # Like Pillow, ONNX Runtime rounds to the image's type after each axis.
            limits = np.iinfo(dtype)
            value = apply("floor", load(x) + 0.5).at_least(limits.min).at_most(limits.max)
            x = plan.compute(value.cast(dtype), x.shape)
    x = repeat(plan, plan.cast(x, dtype), [count or 1 for count in counts], each=True)
    if not crops:
        return x
    inside = [
        along(np.asarray(item.weights.any(axis=1)), n, x.rank) for n, item in enumerate(filters)
    ]
    outside = node.attrs.get("extrapolation_value", 0.0)
    return plan.compute(where(reduce(operator.and_, inside), load(x), outside), shape)


def _pixel(node: Node, coordinate: Expr, length: int) -> Expr:
    """Turn a coordinate from -1 to 1 into a position on an axis."""
    corners, padding = node.attrs.get("align_corners"), node.attrs.get("padding_mode", "zeros")
    low, width = (0.0, length - 1) if corners else (-0.5, length)
    position = (coordinate + 1) * (width / 2)
    if padding == "reflection" and width:
        position = width - abs(apply("fmod", abs(position), 2 * width) - width)
    position += low
    return position if padding == "zeros" else position.at_least(0).at_most(length - 1)


def _grid_sample(plan: Plan, node: Node, x: View, grid: View) -> View:
    mode = node.attrs.get("mode", "linear")
    if "cubic" in mode or not x.dtype.startswith("float"):
        raise node.unsupported(f"there is no kernel for its mode {mode} on {x.dtype}")
    shape, by_axis = node.outputs[0].shape, []
    for axis in range(2, x.rank):
        coordinate = grid.slice(-1, x.rank - 1 - axis, 1).split((shape[0], 1, *shape[2:]))
        position = _pixel(node, load(coordinate).cast(x.dtype), x.shape[axis])
        low = apply("round" if mode == "nearest" else "floor", position)
        share = position - low
        pairs = (
            [(low, share * 0 + 1)] if mode == "nearest" else [(low, 1 - share), (low + 1, share)]
        )
        by_axis.append(
            [
                (
                    index(place.cast("int32"), x.shape[axis], report=False) * x.strides[axis],
                    (place >= 0) & (place < x.shape[axis]),
                    weight,
                )
                for place, weight in pairs
            ]
        )
    base, terms = x.restrided(shape, x.strides[:2] + (0,) * (x.rank - 2)), []
    for corner in itertools.product(*by_axis):
        offsets, insides, weights = zip(*corner, strict=True)
        value = where(reduce(operator.and_, insides), take(base, reduce(operator.add, offsets)), 0)
        terms.append(reduce(operator.mul, weights, value))
    return plan.compute(reduce(operator.add, terms), shape, layout_of(x))


RULES: dict[str, Rule] = {"GridSample": _grid_sample, "Resize": _resize}
