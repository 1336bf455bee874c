"""The geometry that convolution and pooling share. Images here have their channels last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mlflow_export.compiler.expressions import Expr, const, extreme, load, result
from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.plan import Plan
from mlflow_export.compiler.operations import Slide, Window
from mlflow_export.compiler.views import View

STILL = Slide(taps=1, stride=1, dilation=1, before=0, count=1)
_WIDEST_UNROLLED = 32


def channels_last(x: View) -> View:
    return x.permute([0, *range(2, x.rank), 1])


def channels_first(x: View) -> View:
    return x.permute([0, x.rank - 1, *range(1, x.rank - 1)])


def slides_of(node: Node, x: View, kernel: Sequence[int]) -> list[Slide]:
    """Read a node's attributes; `x` is its input as ONNX has it."""
    ones, mode = [1] * len(kernel), node.attrs.get("auto_pad", "NOTSET")
    strides, dilations = node.attrs.get("strides", ones), node.attrs.get("dilations", ones)
    slides = []
    for axis, (taps, count) in enumerate(zip(kernel, node.outputs[0].shape[2:], strict=True)):
        before = node.attrs["pads"][axis] if "pads" in node.attrs else 0
        if mode.startswith("SAME"):
            reach = Slide(taps, strides[axis], dilations[axis], 0, count).reach
            before = (max(reach - x.shape[2 + axis], 0) + (mode == "SAME_LOWER")) // 2
        slides.append(Slide(taps, strides[axis], dilations[axis], before, count))
    return slides


def unfolded(
    plan: Plan, x: View, slides: Sequence[Slide], fill: Expr, order: Sequence[int] | None = None
) -> View:
    """Return a view with the axes image, positions..., taps..., channel."""
    before = [0, *(slide.before for slide in slides), 0]
    sizes = zip(slides, x.shape[1:-1], strict=True)
    after = [0, *(max(slide.reach - slide.before - size, 0) for slide, size in sizes), 0]
    x = plan.pad(x, before, after, fill, order)
    pairs = list(zip(slides, x.strides[1:-1], strict=True))
    return x.restrided(
        [x.shape[0], *(s.count for s in slides), *(s.taps for s in slides), x.shape[-1]],
        [
            x.strides[0],
            *(slide.stride * stride for slide, stride in pairs),
            *(slide.dilation * stride for slide, stride in pairs),
            x.strides[-1],
        ],
    )


def fits_window(x: View, slides: Sequence[Slide]) -> bool:
    """Tell whether the schedules for windows take it."""
    return len(slides) <= 2 and slides[-1].taps <= _WIDEST_UNROLLED and x.shape[-1] >= 4


def slide_window(
    plan: Plan, out: View, x: View, slides: Sequence[Slide], combine: str, weights: View | None
) -> None:
    """Combine each channel over a window, weighted by (taps..., channel) if given."""
    if not fits_window(x, slides):
        windows = unfolded(plan, x, slides, const(extreme(combine, x.dtype), x.dtype))
        value = load(windows).cast(out.dtype)
        value = value if weights is None else value * load(weights)
        whole = out.insert(out.rank - 1, len(slides)).broadcast(windows.shape)
        plan.write(whole, value.reduce(combine), range(out.rank - 1, whole.rank - 1))
        return
    if len(slides) == 1:
        slides, x, weights = [STILL, *slides], x.insert(1), weights and weights.insert(0)
    weights = weights and plan.copy(weights)
    if weights is not None and weights.array is not None and x.dtype == "float16":
        weights = View.of(weights.array.astype(np.float16))
    plan.add(Window(out, result(out.dtype), plan.innermost(x), weights, combine, *slides))
