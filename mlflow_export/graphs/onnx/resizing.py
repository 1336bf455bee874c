"""Resizes uint8 images of any size in a graph, with a training transform's own rounding.

`Resize` will not do: runtimes differ in its antialiasing, and one level in a few pixels shows in a
network's answers. Pixels and weights are integers here, which fp16 and int8 leave alone. They stay
below 2**24, since OpenVINO computes some integer operators in float32.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor, concat
from mlflow_export.normalization.resizing import OPENCV_ONE, Resizing, rows_go_first
from mlflow_export.records.manifest import DYNAMIC, TensorSpec

_HALF_WEIGHT = 2**11
"""Pillow's weights have 22 bits, and are applied as two halves."""


@dataclass(frozen=True)
class _Axis:
    """All in float64. The lengths are scalars."""

    source: Tensor
    resized: Tensor
    places: Tensor
    """(size, 1): where each pixel of the result is in the resized image, or beyond it."""

    @property
    def centres(self) -> Tensor:
        """Of the result's pixels, in the source, times twice `resized`: whole numbers."""
        return (_within(self.places, self.resized) * 2 + 1) * self.source

    def indices(self, positions: Tensor) -> Tensor:
        return _within(positions, self.source).cast(np.int64)


def resize_as_trained(pixels: Tensor, plan: Resizing, images: TensorSpec) -> Tensor:
    """`pixels` are `images`. The result is uint8 too, of the plan's size."""
    if images.shape[1:3] == plan.size == plan.resized(*plan.size):
        return pixels
    source = pixels.apply("Shape", dtype=np.int64).take([1, 2], axis=0).cast(np.float64)
    resized = _resized(source, plan)
    offsets = _offsets(resized - plan.size, plan)

    def axis_of(number: Tensor | int) -> _Axis:
        old, new, offset, size = (
            own.take(number, axis=0) for own in (source, resized, offsets, source.like(plan.size))
        )
        return _Axis(old, new, offset + _count_to(size).unsqueeze(1))

    down, across = axis_of(0), axis_of(1)
    if plan.filter == "nearest":
        for number, axis in ((1, down), (2, across)):
            positions, _ = _divided(axis.centres, axis.resized * 2)
            pixels = pixels.take(axis.indices(positions).reshape(-1), axis=number)
    elif plan.filter == "opencv":
        pixels = _as_opencv(pixels, down, across)
    else:
        first = _first_axis(source - resized, plan, images)
        pixels = _resample(_leading(pixels, first), axis_of(first), plan.filter, images.shape[3])
        pixels = _resample(_swapped(pixels), axis_of(1 - first), plan.filter, images.shape[3])
        pixels = _leading(pixels, 1 - first)
    if plan.rule == "fit" or (plan.rule == "shortest" and min(plan.target) < max(plan.size)):
        outside = _is_outside(down).unsqueeze(2) | _is_outside(across)
        pixels = pixels.cast(np.int32).replace(outside, plan.fill)
    return pixels.cast(np.uint8).reshape(-1, *plan.size, images.shape[3])


def letterboxed(whole: Tensor, plan: Resizing) -> tuple[Tensor, Tensor]:
    """Where an image whose height and width are `whole` lies in the result: corner and size."""
    resized = _resized(whole.cast(np.float64), plan)
    return (-_offsets(resized - plan.size, plan)).cast(np.int64), resized.cast(np.int64)


def _resized(source: Tensor, plan: Resizing) -> Tensor:
    if plan.rule == "shortest":
        return _divided(source * min(plan.target), source.reduce("Min", 0))[0]
    target = source.like(plan.target)
    if plan.rule == "stretch":
        return target
    if plan.rule == "cover":
        return (source / (source / target).reduce("Min", 0)).apply("Round")
    return (source * (target / source).reduce("Min", 0)).apply("Round").apply("Max", 1)


def _offsets(excess: Tensor, plan: Resizing) -> Tensor:
    cut = (excess / 2).apply("Round" if plan.cuts_to_even else "Floor")
    return cut.replace(excess < 0, (excess / 2).apply("Ceil"))


def _divided(number: Tensor, by: Tensor) -> tuple[Tensor, Tensor]:
    """`divmod`. OpenVINO multiplies by the reciprocal, so its quotient may be one off."""
    near = (number / by).apply("Floor")
    rest = number - near * by
    quotient = near + (rest >= by).cast(np.float64) - (rest < 0).cast(np.float64)
    return quotient, number - quotient * by


def _count_to(end: Tensor) -> Tensor:
    whole = end.cast(np.int64)
    return whole.like(0).apply("Range", whole, 1).cast(np.float64)


def _within(positions: Tensor, length: Tensor) -> Tensor:
    return positions.apply("Min", length - 1).apply("Max", 0)


def _is_outside(axis: _Axis) -> Tensor:
    return (axis.places < 0) | (axis.places >= axis.resized)


def _swapped(pixels: Tensor) -> Tensor:
    return pixels.apply("Transpose", perm=[0, 2, 1, 3])


def _as_opencv(pixels: Tensor, down: _Axis, across: _Axis) -> Tensor:
    def taps(values: Tensor, axis: _Axis) -> list[tuple[Tensor, Tensor]]:
        whole, rest = _divided(axis.centres - axis.resized, step := axis.resized * 2)
        centres = (whole + rest / step).cast(np.float32).cast(np.float64)  # as OpenCV holds them
        low = centres.apply("Floor")
        weight = ((centres - low) * OPENCV_ONE).apply("Round").cast(np.int32).unsqueeze(2)
        return [
            (values.take(axis.indices(position).reshape(-1)).cast(np.int32), share)
            for position, share in ((low, OPENCV_ONE - weight), (low + 1, weight))
        ]

    left, right = (values * weight for values, weight in taps(_swapped(pixels), across))
    above, below = (  # values * weight / 2**16, in two parts
        (values * (weight / 64) + values * (weight - weight / 64 * 64) / 64) / 1024
        for values, weight in taps(_swapped((left + right) / 16), down)
    )
    return (above + below + 2) / 4


def _first_axis(lost: Tensor, plan: Resizing, images: TensorSpec) -> Tensor | int:
    """0 where `rows_go_first`, and else 1. `lost` is by how much each axis shrinks."""
    if DYNAMIC not in (source := (images.shape[1], images.shape[2])):
        return 0 if rows_go_first(source, plan.resized(*source)) else 1
    bar = (lost.take(1, axis=0) * 2).apply("Max", 0)
    return (bar >= lost.take(0, axis=0)).cast(np.int64)


def _leading(pixels: Tensor, axis: Tensor | int) -> Tensor:
    """Swap the height and the width if `axis` is 1. With `If`, NNCF could not calibrate."""
    if isinstance(axis, int):
        return _swapped(pixels) if axis else pixels
    swaps, other = axis > 0, _swapped(pixels)
    own_shape, other_shape = (own.apply("Shape", dtype=np.int64) for own in (pixels, other))
    flat = pixels.reshape(0, -1).replace(swaps, other.reshape(0, -1))
    return pixels.builder.op("Reshape", flat, own_shape.replace(swaps, other_shape))


def _resample(pixels: Tensor, axis: _Axis, filter: str, channels: int) -> Tensor:
    """Resize the second axis of (rows, a, b, channels) as Pillow does."""
    radius, shape = _FILTERS[filter]
    step, reach = axis.resized * 2, axis.source.apply("Max", axis.resized) * 2
    first = ((axis.centres - reach * radius + axis.resized) / step).apply("Floor")
    positions = first + _count_to((reach * (2 * radius) / step).apply("Ceil"))
    weights = shape(abs((positions * 2 + 1) * axis.resized - axis.centres), reach)
    weights = weights.replace((positions < 0) | (positions >= axis.source), 0)
    total = weights.reduce("Sum", keep=True)
    high, rest = _divided(abs(weights) * _HALF_WEIGHT, total)
    low, _ = _divided(rest * _HALF_WEIGHT + total * 0.5, total)
    # The low half is kept from being negative, so that dividing its sum rounds down.
    is_negative = weights < 0
    high, low = high.replace(is_negative, -high - 1), low.replace(is_negative, _HALF_WEIGHT - low)
    halves = concat([high.unsqueeze(1), low.unsqueeze(1)])
    taken = pixels.reshape(0, 0, -1).take(axis.indices(positions)).cast(np.int32)
    sums = halves.cast(np.int32) @ taken
    fine = sums.take(0, axis=2) + sums.take(1, axis=2) / _HALF_WEIGHT + _HALF_WEIGHT // 2
    levels = (fine / _HALF_WEIGHT).apply("Max", 0).apply("Min", 255)
    return levels.cast(np.uint8).reshape(0, 0, -1, channels)


def _triangle(distance: Tensor, unit: Tensor) -> Tensor:
    """Each filter is given but for a constant factor."""
    return (unit - distance).apply("Max", 0)


def _cubic(distance: Tensor, unit: Tensor) -> Tensor:
    """Keys' kernel with a = -0.5, in factors, which lose least in float32."""
    near = (unit + distance) * unit * 2 - distance * distance * 3
    left = (unit * 2 - distance).apply("Max", 0)
    return (unit - distance) * (left * left).replace(distance < unit, near)


def _lanczos(distance: Tensor, unit: Tensor) -> Tensor:
    angle = (distance / unit).apply("Max", 2.0**-24) * math.pi
    waves = angle.apply("Sin") * (angle / 3).apply("Sin")
    return (waves / angle / angle).replace(distance >= unit * 3, 0)


_FILTERS = {"bilinear": (1, _triangle), "bicubic": (2, _cubic), "lanczos": (3, _lanczos)}
