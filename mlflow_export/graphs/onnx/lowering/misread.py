"""Rewrites the operators that OpenVINO's ONNX reader refuses, or gives another meaning."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder, Tensor, attribute, concat, constant_of
from mlflow_export.graphs.onnx.lowering import antialias


class _Rule(NamedTuple):
    applies: Callable[[ir.Node], bool]
    lower: Callable[[ir.Node, Builder], list[Tensor] | None]
    """None if the graph does not show enough. The node then stays, for the check to judge."""


def find(graph: ir.Graph) -> list[ir.Node]:
    named = (node for node in graph if not node.domain and node.op_type in _RULES)
    return [node for node in named if _RULES[node.op_type].applies(node)]


def lower(node: ir.Node, builder: Builder) -> list[Tensor] | None:
    return _RULES[node.op_type].lower(node, builder)


def _first(node: ir.Node, builder: Builder) -> Tensor:
    assert node.inputs[0] is not None
    return builder.wrap(node.inputs[0], np.float32)


def _again(
    node: ir.Node, builder: Builder, inputs: list[Tensor | None], **changes: object
) -> Tensor:
    """The node with these attributes changed. None leaves one out."""
    settings = {name: given.value for name, given in node.attributes.items()} | changes
    kept = {name: value for name, value in settings.items() if value is not None}
    return builder.node(node.op_type, inputs, [_first(node, builder).dtype], **kept)[0]  # type: ignore[arg-type]


def _inputs(node: ir.Node, builder: Builder) -> list[Tensor | None]:
    return [None if value is None else builder.wrap(value, np.float32) for value in node.inputs]


def _normalization(node: ir.Node, builder: Builder) -> list[Tensor]:
    """OpenVINO adds an epsilon, which shrinks a row of small values."""
    x, axis = _first(node, builder), attribute(node, "axis", -1)
    if attribute(node, "p", 2) == 1:
        norm = abs(x).reduce("Sum", axis, keep=True)
    else:
        norm = (x * x).reduce("Sum", axis, keep=True).apply("Sqrt")
    return [x / norm.replace(norm.equals(0), np.inf)]


def _circular_padding(node: ir.Node, builder: Builder) -> list[Tensor] | None:
    _, pads, _, given = (*node.inputs, None, None)[:4]
    widths, axes = constant_of(pads), constant_of(given)
    if widths is None or (widths < 0).any() or (given is not None and axes is None):
        return None
    x, pairs = _first(node, builder), widths.reshape(2, -1).T
    for axis, (before, after) in zip(
        range(len(pairs)) if axes is None else axes, pairs, strict=True
    ):
        if before or after:
            length = x.apply("Shape", dtype=np.int64).take(axis, axis=0)
            places = length.like(-before).apply("Range", length + after, 1)
            x = x.take(places.apply("Mod", length), int(axis))
    return [x]


def _implies_padding(node: ir.Node) -> bool:
    return "output_shape" in node.attributes or attribute(node, "auto_pad", "").startswith("SAME")


def _transposed_convolution(node: ir.Node, builder: Builder) -> list[Tensor] | None:
    """With a dynamic batch, OpenVINO cuts the result otherwise than ONNX does, or not at all."""
    source, weights = (None if value is None else value.shape for value in node.inputs[:2])
    if weights is None or not weights.is_static():
        return None
    kernel = np.array(weights.numpy()[2:])
    strides, dilations = (attribute(node, name, 1) for name in ("strides", "dilations"))
    excess = attribute(node, "output_padding", 0) + (kernel - 1) * dilations + 1 - strides
    if (wanted := attribute(node, "output_shape")) is not None:
        if source is None or not all(isinstance(size, int) for size in source[2:]):
            return None
        excess += np.array(source[2:]) * strides - wanted[-len(kernel) :]
    if (excess < 0).any():
        return None
    before = excess // 2 if attribute(node, "auto_pad") == "SAME_UPPER" else excess - excess // 2
    pads = [*before.tolist(), *(excess - before).tolist()]
    inputs = _inputs(node, builder)
    return [_again(node, builder, inputs, pads=pads, auto_pad=None, output_shape=None)]


def _fourier(node: ir.Node, builder: Builder) -> list[Tensor] | None:
    """OpenVINO is right only along axis 1, and misshapes a one-sided transform's result."""
    (source, _, given), inputs = (*node.inputs, None, None)[:3], _inputs(node, builder)
    usual = -2 if builder.opset >= 20 else attribute(node, "axis", 1)
    axis = usual if given is None else constant_of(given)
    if source is None or source.shape is None or axis is None:
        return None
    axis = int(axis) % len(source.shape)
    order = list(range(len(source.shape)))
    order[1], order[axis] = axis, 1
    x = _first(node, builder).apply("Transpose", perm=order)
    is_real = attribute(node, "inverse") and attribute(node, "onesided")
    inputs = [x, *inputs[1:2]]
    if is_real:
        inputs = [_both_sides(x, len(order), *inputs[1:])]
    if builder.opset >= 20:
        inputs = [*(*inputs, None)[:2], builder.constant(1, np.int64)]
    result = _again(node, builder, inputs, onesided=0, axis=None)
    if is_real:
        result = result.slice(0, 1, -1)
    elif attribute(node, "onesided"):
        result = result.slice(0, result.apply("Shape", dtype=np.int64).take([1], 0) / 2 + 1, 1)
    result = result.apply("Transpose", perm=order)
    result.value.shape = node.outputs[0].shape  # for a transform along the next axis
    return [result]


def _both_sides(half: Tensor, rank: int, length: Tensor | None = None) -> Tensor:
    """The spectrum of a real signal of `length`, from the first frequencies along axis 1."""
    half = concat([half, half * 0], -1).slice(0, 2, -1)  # it may have no imaginary part
    given = half.apply("Shape", dtype=np.int64).take(1, axis=0)
    length = (given - 1) * 2 if length is None else length.cast(np.int64).reshape()
    rising = length.like(0).apply("Range", length, 1)
    falling = length - rising
    source = rising.apply("Min", falling)
    signs = (falling - rising).apply("Sign").cast(half.dtype).unsqueeze(1) * [0, 1] + [1, 0]
    shape = (-1, *[1] * (rank - 3))
    mirrored = half.take(source.apply("Min", given - 1), 1) * signs.reshape(*shape, 2)
    return mirrored.replace((source >= given).reshape(*shape, 1), 0)


def _first_maker(node: ir.Node) -> ir.Node | None:
    return None if node.inputs[0] is None else node.inputs[0].producer()


def _shifts_int32(node: ir.Node) -> bool:
    """ONNX shifts unsigned numbers only, so tf2onnx casts an int32 to uint64 and back."""
    cast, readers = _first_maker(node), node.outputs[0].consumers()
    return (
        attribute(node, "direction") == "RIGHT"
        and cast is not None
        and (cast.op_type, attribute(cast, "to")) == ("Cast", ir.DataType.UINT64)
        and bool(readers)
        and all(
            (own.op_type, attribute(own, "to")) == ("Cast", ir.DataType.INT32) for own in readers
        )
    )


def _shift_right(node: ir.Node, builder: Builder) -> list[Tensor] | None:
    """OpenVINO divides by a power of two, and rounds a negative quotient the wrong way."""
    cast, count = _first_maker(node), node.inputs[1]
    source = cast.inputs[0] if cast is not None else None
    if source is None or count is None or source.dtype != ir.DataType.INT32:
        return None
    x, bits = builder.wrap(source), builder.wrap(count, np.uint64).cast(np.int32)
    for step in (bits.clip(0, 30), bits.clip(30, 31) - 30):  # 2^31 does not fit
        divisor = step.look_up(2 ** np.arange(31), np.int32)
        x = (x - x.apply("Mod", divisor)) / divisor
    return [x]


def _thresholded(node: ir.Node, builder: Builder) -> list[Tensor]:
    """OpenVINO multiplies by a mask, which makes NaN of -inf."""
    x = _first(node, builder)
    return [x.replace(~(x > attribute(node, "alpha", 1.0)), 0)]


def _alignment(node: ir.Node, builder: Builder) -> list[Tensor]:
    """Without the attribute, OpenVINO takes one sample a bin, not a number that fits the box."""
    return [_again(node, builder, _inputs(node, builder), sampling_ratio=0)]


def _unique(node: ir.Node, builder: Builder) -> list[Tensor]:
    """Unsorted, OpenVINO's results are right only if all are read. So sort, and then put back."""
    x, axis = _first(node, builder), attribute(node, "axis")
    given = {} if axis is None else {"axis": axis}
    values, first, places, counts = builder.node("Unique", [x], [x.dtype, *[np.int64] * 3], **given)
    count = first.apply("Shape")
    rising, order = builder.node("TopK", [first, count], [np.int64] * 2, largest=0)
    _, ranks = builder.node("TopK", [order, count], [np.int64] * 2, largest=0)
    return [values.take(order, axis or 0), rising, ranks.take(places, 0), counts.take(order, 0)]


_RULES = {
    "BitShift": _Rule(_shifts_int32, _shift_right),
    "ConvTranspose": _Rule(_implies_padding, _transposed_convolution),
    "DFT": _Rule(lambda _: True, _fourier),
    "LpNormalization": _Rule(lambda _: True, _normalization),
    "Pad": _Rule(lambda node: attribute(node, "mode") == "wrap", _circular_padding),
    "Resize": _Rule(antialias.is_misread, antialias.lower),
    "RoiAlign": _Rule(lambda node: "sampling_ratio" not in node.attributes, _alignment),
    "ThresholdedRelu": _Rule(lambda _: True, _thresholded),
    "Unique": _Rule(lambda node: not attribute(node, "sorted", 1), _unique),
}
