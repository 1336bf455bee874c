"""Operators that find elements by positions known only at run time. Every position is checked."""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from mlflow_export.compiler.expressions import Expr, const, index, load, take, where
from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.plan import Plan, Rule, along, layout_of
from mlflow_export.compiler.operations import Scatter
from mlflow_export.compiler.views import View


def _offset(node: Node, x: View, axis: int, positions: View) -> Expr:
    if not x.shape[axis]:
        raise node.unsupported("it indexes an empty axis")
    position = index(load(positions), x.shape[axis], report=not node.speculative)
    return position if x.strides[axis] == 1 else position * x.strides[axis]


def _gather(plan: Plan, node: Node, x: View, positions: View) -> View:
    axis, shape = node.attrs.get("axis", 0) % x.rank, node.outputs[0].shape
    if (even := _evenly_spaced(positions, x.shape[axis])) is not None:
        return x.slice(axis, *even).split(shape)
    offset = _offset(node, x, axis, positions.insert(positions.rank, x.rank - 1 - axis))
    strides = x.strides[:axis] + (0,) * positions.rank + x.strides[axis + 1 :]
    order = layout_of(x) if positions.rank == 1 else range(len(shape))
    return plan.compute(take(x.restrided(shape, strides), offset), shape, order)


def _evenly_spaced(positions: View, length: int) -> tuple[int, int, int] | None:
    """Return the start, count and step of constant positions that a slice can stand for."""
    if (array := positions.array) is None or not ((array >= -length) & (array < length)).all():
        return None
    flat = array.ravel().astype(np.int64) % length
    steps = np.unique(np.diff(flat))
    return None if len(steps) > 1 else (int(flat[0]), len(flat), int(steps.sum()))


def _element_places(node: Node, x: View, positions: View) -> tuple[View, Expr]:
    axis = node.attrs.get("axis", 0) % x.rank
    if any(n > x.shape[other] for other, n in enumerate(positions.shape) if other != axis):
        raise node.unsupported("its indices are larger than its data")
    base = x.slice(axis, 0, 1)
    return base.restrided(positions.shape, base.strides), _offset(node, x, axis, positions)


def _tuple_places(node: Node, x: View, positions: View) -> tuple[View, Expr]:
    batch, count = node.attrs.get("batch_dims", 0), positions.shape[-1]
    inner = x.shape[batch + count :]
    if any(x.shape[axis] not in (1, positions.shape[axis]) for axis in range(batch)):
        raise node.unsupported("its indices and its data have different batch sizes")
    leading = positions.shape[:-1]
    strides = x.strides[:batch] + (0,) * (len(leading) - batch) + x.strides[batch + count :]
    offsets = [
        _offset(node, x, batch + n, positions.slice(-1, n, 1).split(leading + (1,) * len(inner)))
        for n in range(count)
    ]
    return x.restrided(leading + inner, strides), reduce(operator.add, offsets)


def _gather_many(plan: Plan, node: Node, x: View, positions: View) -> View:
    places = _tuple_places if node.op == "GatherND" else _element_places
    base, offset = places(node, x, positions)
    return plan.compute(take(base, offset), base.shape, range(base.rank))


def _without_repeats(view: View) -> View:
    shape = [size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True)]
    return view.restrided(shape, view.strides)


def _scatter(
    plan: Plan, node: Node, x: View, positions: View, updates: View, wanted: View | None = None
) -> View:
    """`wanted` is not ONNX's: it tells updates from their padding."""
    if not updates.size:
        return x
    out = plan.compute(load(x), x.shape)
    places = _tuple_places if node.op == "ScatterND" else _element_places
    base, offset = places(node, out, positions)
    if updates.shape != base.shape:
        raise node.unsupported("the shapes of its indices and its updates do not match")
    offset = offset.with_views(_without_repeats)
    shape = np.broadcast_shapes(*(e.view.shape for e in offset.nodes() if e.view is not None))
    combine = node.attrs.get("reduction", "none")
    if combine not in ("none", "add", "mul", "max", "min"):
        raise node.unsupported(f"there is no kernel for its reduction '{combine}'")
    offsets = plan.compute(offset, shape).broadcast(base.shape)
    wanted = wanted and wanted.broadcast(base.shape)
    plan.add(Scatter(base, offsets, updates, None if combine == "none" else combine, wanted))
    return out


def _max_unpool(plan: Plan, node: Node, x: View, positions: View, *_: View | None) -> View:
    shape = node.outputs[0].shape
    out = plan.compute(const(0, x.dtype), shape, range(len(shape)))
    offsets = plan.compute(_offset(node, out.split([out.size]), 0, positions), x.shape)
    plan.add(Scatter(out.restrided(x.shape, [0] * x.rank), offsets, x, None))
    return out


def _one_hot(plan: Plan, node: Node, positions: View, _: View, values: View) -> View:
    shape = node.outputs[0].shape
    axis = node.attrs.get("axis", -1) % len(shape)
    position = load(positions.insert(axis)).cast("int64")
    position = where(position < 0, position + shape[axis], position)
    hot = position.equals(along(np.arange(shape[axis]), axis, len(shape)))
    off, on = (load(values.slice(0, n, 1).split(())) for n in (0, 1))
    return plan.compute(where(hot, on, off), shape)


def _reverse_sequence(plan: Plan, node: Node, x: View, lengths: View) -> View:
    time, batch = node.attrs.get("time_axis", 0), node.attrs.get("batch_axis", 1)
    step = along(np.arange(x.shape[time]), time, x.rank)
    length = load(lengths.insert(1, x.rank - 1 - batch))
    source = where(step < length, length - step - 1, step)
    offset = index(source, x.shape[time], report=not node.speculative) * x.strides[time]
    return plan.compute(take(x.slice(time, 0, 1), offset), x.shape, layout_of(x))


RULES: dict[str, Rule] = {
    "Gather": _gather,
    "GatherElements": _gather_many,
    "GatherND": _gather_many,
    "MaxUnpool": _max_unpool,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
}
