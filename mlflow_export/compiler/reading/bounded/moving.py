"""Operators that move or make elements, where a size is computed at run time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from onnx import numpy_helper

from mlflow_export.compiler.graph import Node, Tensor
from mlflow_export.compiler.reading.bounded.counts import (
    Count,
    at_most,
    either,
    equal,
    least,
    most,
    product,
)
from mlflow_export.compiler.reading.bounded.sizing import (
    LARGEST_SIZE,
    Padded,
    Rule,
    Sizing,
    bounds,
    integers,
    refuse_axis,
)


def _shape(sizing: Sizing, node: Node, x: Padded) -> Tensor:
    return sizing.vector(x.sizes[node.attrs.get("start") : node.attrs.get("end")])


def _size(sizing: Sizing, _: Node, x: Padded) -> Tensor:
    return sizing.tracer.reshape(sizing.vector([product(x.sizes)]), ())


def _transpose(sizing: Sizing, node: Node, x: Padded) -> Padded:
    order = node.attrs.get("perm", range(x.rank)[::-1])
    return Padded(sizing.again(node)[0], tuple(x.sizes[axis] for axis in order))


def _runs(sizes: Sequence[Count]) -> list[Count]:
    """Join each axis with those after it that have no padding. Equal runs are laid out alike."""
    runs = [Count(1)]
    for size in sizes:
        if size.is_known:
            runs[-1] *= size
        else:
            runs.append(size)
    return runs


def reshaped(sizing: Sizing, node: Node, x: Padded, sizes: Sequence[Count]) -> Padded:
    if _runs(x.sizes) == _runs(sizes):
        return Padded(sizing.reshape(x.tensor, bounds(sizes)), tuple(sizes))
    sizing.same(node, product(x.sizes), product(sizes))
    # Each element's number in the tensor without padding, and then its place in the padded one.
    number = place = integers(0)
    for axis, size in enumerate(sizes):
        along = sizing.places(size.high, axis, len(sizes))
        number = sizing.each("Add", sizing.each("Mul", number, size), along)
    runs = _runs(x.sizes)
    for n in reversed(range(len(runs))):
        digit = sizing.each("Mod", number, most(runs[n], 1))
        place = sizing.each(
            "Add", place, sizing.each("Mul", digit, math.prod(bounds(runs[n + 1 :])))
        )
        number = sizing.each("Div", number, most(runs[n], 1))
    flat = sizing.reshape(x.tensor, [x.tensor.size])
    return Padded(sizing.take(flat, 0, place), tuple(sizes))


def _reshape(sizing: Sizing, node: Node, x: Padded, shape: Padded) -> Padded:
    wanted = sizing.counts(node, shape)
    if not node.attrs.get("allowzero"):
        wanted = [x.sizes[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    if any(size.low < -LARGEST_SIZE for size in wanted):
        raise node.unsupported("the shape of its result depends on the input's values")
    sizes = [size if size == -1 else sizing.size(node, size) for size in wanted]
    if Count(-1) in sizes:
        whole, others = list(x.sizes), []
        for size in sizes:
            if size in whole and not size.is_known:
                whole.remove(size)
            elif size != -1:
                others.append(size)
        sizes[sizes.index(Count(-1))] = product(whole) // product(others)
    return reshaped(sizing, node, x, sizes)


def _flatten(sizing: Sizing, node: Node, x: Padded) -> Padded:
    axis = node.attrs.get("axis", 1)
    return reshaped(sizing, node, x, [product(x.sizes[:axis]), product(x.sizes[axis:])])


def _squeeze(sizing: Sizing, node: Node, x: Padded, *_: Padded | None) -> Padded:
    if (axes := node.integers("axes", 1)) is None:
        if undecided := [axis for axis in x.open_axes if x.sizes[axis].low <= 1]:
            raise refuse_axis(node, undecided[0])
        axes = [axis for axis, size in enumerate(x.sizes) if size == 1]
    axes = [axis % x.rank for axis in axes]
    return reshaped(sizing, node, x, [size for n, size in enumerate(x.sizes) if n not in axes])


def _unsqueeze(sizing: Sizing, node: Node, x: Padded, *_: Padded) -> Padded:
    axes, sizes = node.integers("axes", 1) or [], list(x.sizes)
    for axis in sorted(axis % (x.rank + len(axes)) for axis in axes):
        sizes.insert(axis, Count(1))
    return reshaped(sizing, node, x, sizes)


def broadcast(sizing: Sizing, node: Node, shapes: Sequence[Sequence[Count]]) -> list[Count]:
    def joint(a: Count, b: Count) -> Count:
        if a == b or Count(1) in (a, b):
            return b if a == 1 else a
        sizing.require(node, most(equal(a, b), most(equal(a, 1), equal(b, 1))))
        return b if b.is_known else either(equal(a, 1), b, a)

    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=Count(1))
    return [reduce(joint, dict.fromkeys(column)) for column in columns][::-1]


def stretched(sizing: Sizing, x: Padded, sizes: Sequence[Count]) -> Tensor:
    """Return what broadcasts to the padded shape, also where a count turns out to be 1."""
    tensor = x.tensor
    for axis, (own, size) in enumerate(zip(x.sizes, sizes[len(sizes) - x.rank :], strict=True)):
        if own not in (size, Count(1)):
            places = sizing.each("Min", sizing.places(size.high), own - 1)
            tensor = sizing.take(tensor, axis, places)
    return tensor


def _expand(sizing: Sizing, node: Node, x: Padded, shape: Padded) -> Padded:
    wanted = [sizing.size(node, size) for size in sizing.counts(node, shape)]
    sizes = broadcast(sizing, node, [x.sizes, wanted])
    return Padded(sizing.expand(stretched(sizing, x, sizes), bounds(sizes)), tuple(sizes))


def _constant_of_shape(sizing: Sizing, node: Node, shape: Padded) -> Padded:
    given = node.attrs.get("value")
    value = np.float32(0) if given is None else numpy_helper.to_array(given).reshape(())
    return _expand(sizing, node, Padded.of(Tensor.of(value)), shape)


def _range(sizing: Sizing, node: Node, *inputs: Padded) -> Padded:
    (start,), (end,), (step,) = (sizing.counts(node, own) for own in inputs)
    if not step.is_known or step == 0:
        raise node.unsupported("the shape of its result depends on the input's values")
    # Clamped, so that the difference of two unknown numbers does not wrap around.
    start, end = (least(most(own, -(2**61)), 2**61) for own in (start, end))
    size = sizing.size(node, _steps(end - start if step.constant > 0 else start - end, step))
    values = sizing.each("Add", integers(np.arange(size.high) * step.constant), start)
    return Padded(sizing.cast(values, inputs[0].dtype), (size,))


def _steps(distance: Count, step: Count) -> Count:
    return (most(distance, 0) + (abs(step.constant) - 1)) // abs(step.constant)


def _tile(sizing: Sizing, node: Node, x: Padded, repeats: Padded) -> Padded:
    for axis, times in enumerate(sizing.counts(node, repeats)):
        if times != 1:
            size = sizing.size(node, x.sizes[axis] * sizing.size(node, times))
            places = sizing.each("Mod", sizing.places(size.high), most(x.sizes[axis], 1))
            x = Padded(sizing.take(x.tensor, axis, places), x.sizes_with(axis, size))
    return x


def _part(sizing: Sizing, x: Padded, axis: int, start: Count, size: Count, step: int = 1) -> Padded:
    sizes = x.sizes_with(axis, size)
    if start.is_known and step == 1:
        part = sizing.tracer.slice(x.tensor, axis, start.constant, start.constant + size.high)
        return sizing.padded(part, sizes)
    places = sizing.each("Add", integers(np.arange(size.high) * step), start)
    return Padded(sizing.take(x.tensor, axis, places), sizes)


def _from_start(place: Count, length: Count) -> Count:
    """Count a negative place from the end. It stays within one of the axis, so nothing wraps."""
    place = least(most(place, -length.high - 1), length.high)
    return either(at_most(0, place), most(place, 0), least(place, -1) + length)


def _slice(
    sizing: Sizing, node: Node, x: Padded, starts: Padded, ends: Padded, *_: Padded
) -> Padded:
    firsts, lasts = sizing.counts(node, starts), sizing.counts(node, ends)
    axes = [axis % x.rank for axis in node.integers("axes", 3) or range(len(firsts))]
    steps = node.integers("steps", 4) or [1] * len(axes)
    for axis, first, last, step in zip(axes, firsts, lasts, steps, strict=True):
        is_head = (axis, step) == (0, 1) and first.low >= 0 and last.low > 0
        if x.head and is_head and last.high < x.sizes[0].high:
            x = Padded.of(x.head(last.high))
        length = x.sizes[axis]
        start, end = most(_from_start(first, length), 0), _from_start(last, length)
        if step > 0:
            distance = least(end, length) - start
        else:
            start = least(start, length - 1)
            distance = start - most(end, -1)
        if step > 0 and first.high < 0:
            distance = least(distance, -max(first.low, -length.high))
        stride = min(abs(step), length.high + 1)
        size = least(_steps(distance, Count(stride)), length)
        x = _part(sizing, x, axis, start, size, stride if step > 0 else -stride)
    return x


def _split(sizing: Sizing, node: Node, x: Padded, given: Padded | None = None) -> list[Padded]:
    axis, parts = node.attrs.get("axis", 0) % x.rank, len(node.proto.output)
    length = x.sizes[axis]
    if given is not None:
        sizes = sizing.counts(node, given)
    elif "split" in node.attrs:
        sizes = [Count(size) for size in node.attrs["split"]]
    elif length.is_known or parts == 1:
        each = _steps(length, Count(parts))
        sizes = [*[each] * (parts - 1), length - each * (parts - 1)]
    else:
        raise refuse_axis(node, axis)
    for size in sizes:
        sizing.require(node, least(at_most(0, size), at_most(size, length)))
    sizes = [least(most(size, 0), length.high) for size in sizes]
    *starts, total = itertools.accumulate(sizes, initial=Count(0))
    sizing.same(node, total, length)
    return [_part(sizing, x, axis, *pair) for pair in zip(starts, sizes, strict=True)]


def _split_to_sequence(
    sizing: Sizing, node: Node, x: Padded, given: Padded | None = None
) -> list[list[Padded]]:
    if given is not None and given.rank:
        return [_split(sizing, node, x, given)]
    axis = node.attrs.get("axis", 0) % x.rank
    if axis in x.open_axes or (given and given.tensor.data is None):
        raise node.unsupported("its number of parts depends on the input's values")
    (parts,) = sizing.tracer.apply(node.proto, list(node.inputs), {})
    if given is None and not node.attrs.get("keepdims", 1):
        return [[Padded(own, x.sizes_with(axis)) for own in parts]]
    return [[with_fixed_axes(x, own) for own in parts]]


def _concat(sizing: Sizing, node: Node, *inputs: Padded) -> Padded:
    if len({part.rank for part in inputs}) > 1:
        raise node.unsupported("its inputs have different numbers of axes")
    axis = node.attrs["axis"] % inputs[0].rank
    parts = [part for part in inputs if part.sizes[axis] != 0] or inputs[:1]
    sizes = [
        reduce(Count.__add__, column) if other == axis else sizing.same(node, *column)
        for other, column in enumerate(zip(*(part.sizes for part in parts), strict=True))
    ]
    lengths = tuple(part.sizes[axis] for part in parts)
    fitted = [
        sizing.padded(part.tensor, [*sizes[:axis], length, *sizes[axis + 1 :]]).tensor
        for part, length in zip(parts, lengths, strict=True)
    ]
    whole = sizing.tracer.op("Concat", *fitted, axis=axis)
    if all(length.is_known for length in lengths[:-1]):
        return sizing.padded(whole, sizes)

    def without_gaps() -> Tensor:
        masks = [sizing.each("Less", sizing.places(length.high), length) for length in lengths]
        places, _ = sizing.positions(sizing.tracer.op("Concat", *masks, axis=0))
        return sizing.fit(places, [sizes[axis].high])

    return Padded(sizing.take(whole, axis, sizing.once(lengths, without_gaps)), tuple(sizes))


def _pad(
    sizing: Sizing, node: Node, x: Padded, pads: Padded, fill: Padded | None = None, *_: Padded
) -> Padded:
    widths = sizing.counts(node, pads)
    axes = [axis % x.rank for axis in node.integers("axes", 3) or range(x.rank)]
    sides = zip(axes, widths[: len(axes)], widths[len(axes) :], strict=True)
    changed = [(axis, before, after) for axis, before, after in sides if (before, after) != (0, 0)]
    if node.attrs.get("mode", "constant") != "constant":
        for axis, *ends in changed:
            if not all(own.is_known for own in (x.sizes[axis], *ends)):
                raise refuse_axis(node, axis)
        return with_fixed_axes(x, sizing.again(node)[0])
    value = sizing.reshape(fill.tensor, ()) if fill and fill.tensor.size else Tensor.of(0, x.dtype)
    for axis, before, after in changed:
        before, after = (least(most(own, -(2**61)), 2**61) for own in (before, after))
        length = x.sizes[axis]
        size = sizing.size(node, length + before + after)
        places = sizing.each("Sub", sizing.places(size.high), before)
        inside = sizing.each(
            "And", sizing.each("Less", -1, places), sizing.each("Less", places, length)
        )
        inside = sizing.reshape(inside, (size.high, *[1] * (x.rank - 1 - axis)))
        moved = sizing.each("Where", inside, sizing.take(x.tensor, axis, places), value)
        x = Padded(moved, x.sizes_with(axis, size))
    return x


def with_fixed_axes(x: Padded, out: Tensor) -> Padded:
    """Return the result of an operator that has left the open axes of `x` where they were."""
    sizes = [x.sizes[n] if n in x.open_axes else Count(size) for n, size in enumerate(out.shape)]
    return Padded(out, tuple(sizes))


RULES: dict[str, Rule] = {
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Flatten": _flatten,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": _size,
    "Slice": _slice,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
