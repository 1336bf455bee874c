"""Operators that move elements without changing them. Most only make another view."""

from __future__ import annotations

import itertools

import numpy as np

from mlflow_export.compiler.expressions import const, load, where
from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.plan import Plan, Rule, along, layout_of, select
from mlflow_export.compiler.views import View


def _reshape(plan: Plan, node: Node, x: View, *_: View) -> View:
    return plan.reshape(x, node.outputs[0].shape)


def _transpose(_: Plan, node: Node, x: View) -> View:
    return x.permute(node.attrs.get("perm", range(x.rank)[::-1]))


def _expand(_: Plan, node: Node, x: View, __: View) -> View:
    return x.broadcast(node.outputs[0].shape)


def _slice(_: Plan, node: Node, x: View, *__: View | None) -> View:
    starts = node.integers("starts", 1) or []
    axes = node.integers("axes", 3) or range(len(starts))
    steps = node.integers("steps", 4) or [1] * len(starts)
    for start, axis, step in zip(starts, axes, steps, strict=True):
        length, count = x.shape[axis], node.outputs[0].shape[axis]
        first = min(max(start + length if start < 0 else start, 0), length - 1)
        x = x.slice(axis, first, count, step)
    return x


def _split(_: Plan, node: Node, x: View, *__: View | None) -> list[View]:
    axis = node.attrs.get("axis", 0)
    edges = itertools.accumulate((tensor.shape[axis] for tensor in node.outputs), initial=0)
    return [x.slice(axis, start, end - start) for start, end in itertools.pairwise(edges)]


def _concat(plan: Plan, node: Node, *inputs: View) -> View:
    parts = [view for view in inputs if view.size]
    if len(parts) == 1:
        return parts[0]
    axis, start = node.attrs["axis"], 0
    model = max(parts, key=lambda view: (view.buffer.place == "arena", view.size))
    out = View.new(model.dtype, node.outputs[0].shape, layout_of(model))
    for part in parts:
        plan.write(out.slice(axis, start, part.shape[axis]), load(part))
        start += part.shape[axis]
    return out


def repeat(plan: Plan, x: View, counts: list[int], each: bool) -> View:
    """Repeat each element, or else the whole, so many times along each axis."""
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    out = View.new(x.dtype, shape, layout_of(x))
    step = 1 if each else -1
    sizes = [n for pair in zip(x.shape, counts, strict=True) for n in pair[::step]]
    strides = [n for stride in x.strides for n in (stride, 0)[::step]]
    plan.write(out.split(sizes), load(x.restrided(sizes, strides)))
    return out


def _tile(plan: Plan, node: Node, x: View, _: View) -> View:
    return repeat(plan, x, node.integers("repeats", 1) or [], each=False)


def _pad(plan: Plan, node: Node, x: View, _: View, fill: View | None = None, *__: View) -> View:
    pads = node.integers("pads", 1) or []
    axes = node.integers("axes", 3) or range(x.rank)
    before, after = [0] * x.rank, [0] * x.rank
    for axis, low, high in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if x.shape[axis] + min(low, 0) + min(high, 0) <= 0:  # Only padding is left.
            low, high = node.outputs[0].shape[axis], -x.shape[axis]
        x = x.slice(axis, max(-low, 0), x.shape[axis] + min(low, 0) + min(high, 0))
        before[axis], after[axis] = max(low, 0), max(high, 0)
    mode = node.attrs.get("mode", "constant")
    if mode != "constant" and not x.size and all(node.outputs[0].shape):
        raise node.unsupported("it crops away the values that it would pad with")
    if mode == "constant" or not x.size:
        value = load(fill.split(())) if fill is not None and fill.size else const(0, x.dtype)
        return plan.pad(x, before, after, value)
    for axis, widths in enumerate(zip(before, after, strict=True)):
        if any(widths):
            positions = np.pad(np.arange(x.shape[axis]), widths, mode)
            shape = (*x.shape[:axis], len(positions), *x.shape[axis + 1 :])
            x = plan.compute(select(x, axis, positions), shape, layout_of(x))
    return x


def _depth_to_space(plan: Plan, node: Node, x: View) -> View:
    block, (images, channels, height, width) = node.attrs["blocksize"], x.shape
    depth = channels // block**2
    if node.attrs.get("mode", "DCR") == "DCR":
        source = x.split((images, block, block, depth, height, width)).permute((0, 3, 4, 1, 5, 2))
    else:
        source = x.split((images, depth, block, block, height, width)).permute((0, 1, 4, 2, 5, 3))
    out = View.new(x.dtype, node.outputs[0].shape, layout_of(x))
    plan.write(out.split(source.shape), load(source))
    return out


def _space_to_depth(plan: Plan, node: Node, x: View) -> View:
    block, (images, channels, height, width) = node.attrs["blocksize"], x.shape
    source = x.split((images, channels, height // block, block, width // block, block))
    by_block = node.attrs.get("mode", "DCR") == "DCR"
    source = source.permute((0, 3, 5, 1, 2, 4) if by_block else (0, 1, 3, 5, 2, 4))
    out = View.new(x.dtype, node.outputs[0].shape, layout_of(x))
    plan.write(out.split(source.shape), load(source))
    return out


def _trilu(plan: Plan, node: Node, x: View, k: View | None = None) -> View:
    rows, columns = (along(np.arange(size), axis, 2) for axis, size in enumerate(x.shape[-2:]))
    diagonal = rows if k is None else rows + load(k.split(()))
    kept = columns >= diagonal if node.attrs.get("upper", 1) else columns <= diagonal
    return plan.compute(where(kept, load(x), 0), x.shape)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Pad": _pad,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": _trilu,
}
