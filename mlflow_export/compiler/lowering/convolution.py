"""Convolutions of every kind. Results have their channels last in memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.compiler.expressions import Expr, const, load, result
from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.integers import Offsets, contract_codes, slide_codes
from mlflow_export.compiler.lowering.plan import Plan, Rule
from mlflow_export.compiler.lowering.products import centered, contract, in_panels
from mlflow_export.compiler.lowering.windows import (
    channels_first,
    channels_last,
    slide_window,
    slides_of,
    unfolded,
)
from mlflow_export.compiler.operations import Patches, Slide, Winograd, WinogradInput
from mlflow_export.compiler.tiling import choose_tile, choose_winograd
from mlflow_export.compiler.views import View
from mlflow_export.compiler.winograd import transforms

_FEWEST_BLOCKS_TO_SHARE = 8
_FEWEST_INTEGER_FILTERS = 16


def _convolve(
    plan: Plan, out: View, x: View, w: View, slides: Sequence[Slide], offsets: Offsets | None
) -> None:
    """`x` and `out` have their channels last; `w` is (group, filter, channel, taps...).

    With `offsets`, `x` has 8-bit codes and `out` gets their 32-bit sums.
    """
    groups, filters, channels = w.shape[:3]
    taps = range(3, w.rank)
    if (
        channels == 1
        and groups > 1
        and filters < (_FEWEST_INTEGER_FILTERS if offsets else plan.lanes)
    ):
        x = plan.reshape(
            x.insert(x.rank).broadcast((*x.shape, filters)), (*x.shape[:-1], out.shape[-1])
        )
        weights = plan.reshape(w.permute([*taps, 0, 1, 2]), (*w.shape[3:], groups * filters))
        if offsets and weights.array is not None:
            slide_codes(plan, out, x, slides, weights.array, offsets)
        else:
            slide_window(plan, out, x, slides, "add", weights)
        return
    if plan.winograd and (groups, len(slides), x.dtype) == (1, 2, "float32"):
        patches = choose_winograd(plan.cpu, x.shape[0], slides[0], slides[1], channels, filters)
        if patches is not None and w.array is not None:
            _winograd(plan, out, plan.innermost(x), w.array[0], patches)
            return
    # A few planes are read as they lie: the kernel loads the image one number at a time anyway.
    planar = x.shape[-1] < 8 and not offsets
    if offsets or (not planar and math.prod(slide.taps for slide in slides) * filters > 64):
        x = plan.innermost(x)
    a = unfolded(plan, x, slides, _padding(x, offsets), None if planar else range(x.rank))
    a, out = (
        view.split((*view.shape[:-1], groups, size)).permute(
            [view.rank - 1, *range(view.rank - 1), view.rank]
        )
        for view, size in ((a, channels), (out, filters))
    )
    if offsets:
        contract_codes(plan, out, a, w.permute([0, *taps, 2, 1]), 1, offsets)
    else:
        contract(plan, out, a, w.permute([0, *taps, 2, 1]), batch=1)


def _padding(x: View, offsets: Offsets | None) -> Expr:
    return offsets.fill(x.dtype) if offsets else const(0, x.dtype)


def _winograd(plan: Plan, out: View, x: View, w: np.ndarray, patches: Patches) -> None:
    filters, channels = w.shape[:2]
    points, matrix = patches.span**2, transforms(patches.size).weights
    tile = choose_tile(plan.cpu, "float32", patches.count, patches.count, filters, plan.panel())
    weights = (np.kron(matrix, matrix) @ w.transpose(2, 3, 1, 0).reshape(9, -1)).astype(np.float32)
    width = plan.panel() or tile.vectors * plan.cpu.lanes()
    panels = in_panels(weights.reshape(points, channels, filters), width)
    if patches.count < _FEWEST_BLOCKS_TO_SHARE * patches.block:
        # Threads will share out the filters, and each needs the whole transformed image.
        # The spare line keeps the points of one square out of each other's cache sets.
        plane = View.new("float32", (points, patches.count * channels + 16))
        transformed = plane.slice(1, 0, patches.count * channels)
        transformed = transformed.split((points, patches.count, channels))
        plan.add(WinogradInput(transformed, x, patches))
        x = transformed
    stored = View.of(panels.transpose(2, 0, 1, 3))
    plan.add(Winograd(out, result("float32"), x, stored, patches, tile))


def _new_image(node: Node, w: View, offsets: Offsets | None) -> View:
    images, channels, *sizes = node.outputs[0].shape
    return View.new("int32" if offsets else w.dtype, (images, *sizes, channels))


def _biased(plan: Plan, out: View, bias: View | None) -> View:
    return channels_first(out if bias is None else plan.compute(load(out) + load(bias), out.shape))


def convolution(
    plan: Plan,
    node: Node,
    x: View,
    w: View,
    bias: View | None = None,
    offsets: Offsets | None = None,
) -> View:
    groups, out = node.attrs.get("group", 1), _new_image(node, w, offsets)
    if x.shape[1] != groups * w.shape[1]:
        raise node.unsupported(f"its input has {x.shape[1]} channels, not {groups * w.shape[1]}")
    grouped = w.split((groups, w.shape[0] // groups, *w.shape[1:]))
    _convolve(plan, out, channels_last(x), grouped, slides_of(node, x, w.shape[2:]), offsets)
    return _biased(plan, out, bias)


def _conv_integer(
    plan: Plan, node: Node, x: View, w: View, x_zero: View | None = None, w_zero: View | None = None
) -> View:
    w_zero = w_zero and w_zero.insert(w_zero.rank, w.rank - 1)
    return convolution(plan, node, centered(plan, x, x_zero), centered(plan, w, w_zero))


@dataclass(frozen=True)
class _Phase:
    """The outputs of a transposed convolution that the same taps reach, along one axis."""

    outputs: range
    taps: range
    """Last first, as an ordinary convolution would meet them."""
    first_input: int
    dilation: int


def _phases(node: Node, axis: int, length: int, kernel: int) -> list[_Phase]:
    def attribute(name: str, default: int) -> int:
        return node.attrs[name][axis] if name in node.attrs else default

    stride, dilation = attribute("strides", 1), attribute("dilations", 1)
    count, before = node.outputs[0].shape[2 + axis], attribute("pads", 0)
    mode = node.attrs.get("auto_pad", "NOTSET")
    if "output_shape" in node.attrs or mode.startswith("SAME"):
        whole = (length - 1) * stride + (kernel - 1) * dilation + 1 + attribute("output_padding", 0)
        before = (max(whole - count, 0) + (mode != "SAME_UPPER")) // 2
    step = stride // math.gcd(stride, dilation)
    phases = []
    for start in range(min(stride, count)):
        hits = [tap for tap in range(kernel) if (start + before - tap * dilation) % stride == 0]
        taps = range(hits[-1], -1, -step) if hits else range(0)
        first_input = (start + before - taps.start * dilation) // stride
        phases.append(
            _Phase(range(start, count, stride), taps, first_input, step * dilation // stride)
        )
    return phases


def transposed_convolution(
    plan: Plan,
    node: Node,
    x: View,
    w: View,
    bias: View | None = None,
    offsets: Offsets | None = None,
) -> View:
    """Each combination of phases is an ordinary convolution, so no zeros are multiplied."""
    groups, out = node.attrs.get("group", 1), _new_image(node, w, offsets)
    if x.shape[1] != w.shape[0]:
        raise node.unsupported(f"its input has {x.shape[1]} channels, not {w.shape[0]}")
    by_axis = [_phases(node, n, size, w.shape[2 + n]) for n, size in enumerate(x.shape[2:])]
    w = w.split((groups, w.shape[0] // groups, *w.shape[1:]))
    w = w.permute([0, 2, 1, *range(3, w.rank)])
    before, after = [0] * x.rank, [0] * x.rank
    for axis, phases in enumerate(by_axis, 1):
        for phase in (phase for phase in phases if phase.taps):
            end = phase.first_input + len(phase.outputs) + (len(phase.taps) - 1) * phase.dilation
            before[axis] = max(before[axis], -phase.first_input)
            after[axis] = max(after[axis], end - x.shape[1 + axis])
    x = plan.innermost(
        plan.pad(channels_last(x), before, after, _padding(x, offsets), range(x.rank))
    )
    for combination in itertools.product(*by_axis):
        part, source, taps, slides = out, x, w, []
        for axis, phase in enumerate(combination, 1):
            slides.append(Slide(len(phase.taps), 1, phase.dilation, 0, len(phase.outputs)))
            part = part.slice(axis, phase.outputs.start, len(phase.outputs), phase.outputs.step)
            source = source.slice(axis, phase.first_input + before[axis], slides[-1].reach)
            taps = taps.slice(2 + axis, phase.taps.start, len(phase.taps), phase.taps.step)
        value = load(View.of(offsets.bias.astype(np.int32))) if offsets else const(0, out.dtype)
        if taps.size:
            dense = View.new(out.dtype, part.shape)
            _convolve(plan, dense, source, taps, slides, offsets)
            value = load(dense)
        plan.write(part, value if bias is None else value + load(bias))
    return channels_first(out)


RULES: dict[str, Rule] = {
    "Conv": convolution,
    "ConvInteger": _conv_integer,
    "ConvTranspose": transposed_convolution,
}
