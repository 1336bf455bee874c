"""The operators from which sizes that depend on values start, and RoiAlign."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mlflow_export.compiler import graph
from mlflow_export.compiler.graph import Node, Tensor
from mlflow_export.compiler.reading.bounded.counts import Atom, Count, at_most, least, most, product
from mlflow_export.compiler.reading.bounded.moving import reshaped
from mlflow_export.compiler.reading.bounded.sizing import Padded, Rule, Sizing, integers


def _set_flags(sizing: Sizing, node: Node, x: Padded) -> Padded:
    """Return the flat places in the padded tensor. The same flags give the same count."""

    def find() -> tuple[Tensor, Count]:
        flags = sizing.filled(replace(x, tensor=sizing.cast(x.tensor, "bool")), False)
        return sizing.positions(sizing.reshape(flags, [flags.size]))

    places, count = sizing.once((x.tensor, x.sizes), find)
    return sizing.padded(places, [sizing.size(node, count, is_new=True)])


def _non_zero(sizing: Sizing, node: Node, x: Padded) -> Padded:
    found, shape = _set_flags(sizing, node, x), x.tensor.shape or (1,)
    places = sizing.reshape(found.tensor, (1, *found.tensor.shape))
    if len(shape) > 1:
        steps = [[math.prod(shape[axis + 1 :])] for axis in range(len(shape))]
        places = sizing.each("Div", places, integers(steps))
        places = sizing.each("Mod", places, integers([[size] for size in shape]))
    return Padded(places, (Count(len(shape)), *found.sizes))


def _compress(sizing: Sizing, node: Node, x: Padded, flags: Padded) -> Padded:
    if "axis" not in node.attrs:
        x = reshaped(sizing, node, x, [product(x.sizes)])
    axis = node.attrs.get("axis", 0) % x.rank
    flags = reshaped(sizing, node, flags, [product(flags.sizes)])
    flags = sizing.padded(flags.tensor, [least(flags.sizes[0], x.sizes[axis])])
    found = _set_flags(sizing, node, flags)
    return Padded(sizing.take(x.tensor, axis, found.tensor), x.sizes_with(axis, *found.sizes))


def _top_k(sizing: Sizing, node: Node, x: Padded, k: Padded) -> list[Padded]:
    axis, (wanted,) = node.attrs.get("axis", -1) % x.rank, sizing.counts(node, k)
    sizing.require(node, least(at_most(0, wanted), at_most(wanted, x.sizes[axis])))
    count = sizing.size(node, least(most(wanted, 0), x.sizes[axis]))
    order = [*(other for other in range(x.rank) if other != axis), axis]
    rows = sizing.tracer.op("Transpose", x.tensor, perm=order)
    shape, largest = (*rows.shape[:-1], count.high), node.attrs.get("largest", 1)
    inputs = rows, sizing.value(x.sizes[axis]), sizing.value(count)
    places = sizing.add(graph.BEST, inputs, Tensor("int64", shape), largest=largest)
    values = sizing.add("GatherElements", [rows, places], Tensor(x.dtype, shape), axis=-1)
    back, sizes = np.argsort(order).tolist(), x.sizes_with(axis, count)
    return [
        Padded(sizing.tracer.op("Transpose", own, perm=back), sizes) for own in (values, places)
    ]


def _suppress(
    sizing: Sizing,
    node: Node,
    boxes: Padded,
    scores: Padded,
    limit: Padded | None = None,
    overlap: Padded | None = None,
    least_score: Padded | None = None,
) -> Padded:
    if (boxes.rank, scores.rank) != (3, 3):
        raise node.unsupported("its boxes and its scores must have three axes")
    images, corners = sizing.same(node, boxes.sizes[0], scores.sizes[0]), Count(4)
    if not (images.is_known and scores.sizes[1].is_known):
        raise node.unsupported("its number of images or classes depends on the input's values")
    sizing.same(node, boxes.sizes[2], corners)
    count = sizing.same(node, boxes.sizes[1], scores.sizes[2])
    each = least(most(sizing.counts(node, limit)[0], 0), count) if limit else Count(0)
    inputs = (
        sizing.padded(boxes.tensor, (images, count, corners)).tensor,
        sizing.padded(scores.tensor, (images, scores.sizes[1], count)).tensor,
        sizing.value(count),
        sizing.value(each),
        overlap.tensor if overlap else Tensor.of(0, "float32"),
        least_score.tensor if least_score else None,
    )

    def first(rows: int) -> Padded:
        if not rows:
            return Padded.of(Tensor.of(np.zeros((0, 3), np.int64)))
        out, kept = Tensor("int64", (rows, 3)), Tensor("int64", ())
        centered = node.attrs.get("center_point_box", 0)
        sizing.add(node.op, inputs, out, kept, centered=centered)
        return Padded(out, (Count.of(Atom(0, rows, tensor=kept)), Count(3)))

    rows = (images * scores.sizes[1] * each).high
    # One row more than the bound is enough to tell that it is passed.
    found = first(min(rows, sizing.bound + 1) if sizing.bound else rows)
    found = sizing.padded(found.tensor, (sizing.size(node, found.sizes[0], is_new=True), Count(3)))
    return replace(found, head=first)


def _align_regions(
    sizing: Sizing, node: Node, x: Padded, regions: Padded, images: Padded
) -> Padded:
    if x.open_axes:
        raise node.unsupported("the shape of its images depends on the input's values")
    if (x.rank, regions.rank, images.rank) != (4, 2, 1) or not x.tensor.size:
        raise node.unsupported("it takes images, a matrix of regions and a vector of indices")
    count = sizing.same(node, regions.sizes[0], images.sizes[0])
    sizing.same(node, regions.sizes[1], Count(4))
    numbers = sizing.filled(sizing.padded(images.tensor, [count]), 0)
    numbers = sizing.each("Where", sizing.each("Less", numbers, 0), x.sizes[0], numbers)
    bins = (node.attrs.get(name, 1) for name in ("output_height", "output_width"))
    out = Tensor(x.dtype, (count.high, x.tensor.shape[1], *bins))
    inputs = x.tensor, sizing.fit(regions.tensor, (count.high, 4)), numbers, sizing.value(count)
    return Padded(sizing.add(node.proto, inputs, out), (count, *map(Count, out.shape[1:])))


RULES: dict[str, Rule] = {
    "Compress": _compress,
    "NonMaxSuppression": _suppress,
    "NonZero": _non_zero,
    "RoiAlign": _align_regions,
    "TopK": _top_k,
}
