"""Resize as a weighted sum of neighbours, for the filters that OpenVINO reads as plain ones."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder, Tensor, attribute, constant_of

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


def is_misread(node: ir.Node) -> bool:
    """OpenVINO ignores `antialias` and `exclude_outside`."""
    mode = attribute(node, "mode", "nearest")
    is_cut = mode == "cubic" and attribute(node, "exclude_outside")
    return (
        bool(is_cut or (mode != "nearest" and attribute(node, "antialias")))
        and attribute(node, "coordinate_transformation_mode", "half_pixel")
        in (*_CENTRED, "asymmetric", "align_corners")
        and attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
    )


def lower(node: ir.Node, builder: Builder) -> list[Tensor] | None:
    source, _, scales, sizes = (*node.inputs, None, None)[:4]
    if source is None or source.shape is None or source.dtype != ir.DataType.FLOAT:
        return None
    x, shape, wanted = builder.wrap(source), source.shape, node.outputs[0].shape
    axes = [int(axis) % len(shape) for axis in attribute(node, "axes", range(len(shape)))]
    factors = constant_of(scales) if sizes is None else None
    for place, axis in reversed(list(enumerate(axes))):
        same = wanted is not None and isinstance(shape[axis], int) and shape[axis] == wanted[axis]
        if (factors[place] == 1) if factors is not None else same or (axis == 0 and len(axes) > 2):
            continue
        length = x.apply("Shape", dtype=np.int64).take(axis, axis=0).cast(np.float32)
        if sizes is not None:
            count = builder.wrap(sizes, np.int64).take(place, axis=0).cast(np.float32)
            scale = count / length
        else:
            assert scales is not None
            scale = builder.wrap(scales, np.float32).take(place, axis=0)
            count = (length * scale).apply("Floor")
        positions, weights = _taps(node, length, count, scale)
        for _ in range(len(shape) - 1 - axis):
            weights = weights.unsqueeze(-1)
        x = (x.take(positions, axis) * weights).reduce("Sum", axis + 1)
    return [x]


def _taps(node: ir.Node, length: Tensor, count: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """For each output position: the input positions around it, and their weights."""
    is_cubic = attribute(node, "mode") == "cubic"
    narrowing = scale.apply("Min", 1) if attribute(node, "antialias") else scale.like(1)
    reach = ((1 + is_cubic) / narrowing).apply("Ceil")
    centres = _centres(node, length, count, scale).unsqueeze(1)
    positions = centres.apply("Floor") + (1 - reach).apply("Range", reach + 1, 1)
    distances = abs(positions - centres) * narrowing
    if is_cubic:
        weights = _cubic(distances, attribute(node, "cubic_coeff_a", -0.75))
    else:
        weights = (1 - distances).apply("Relu")
    inside = positions.apply("Max", 0).apply("Min", length - 1)
    if attribute(node, "exclude_outside"):
        weights = weights * inside.equals(positions)
    return inside.cast(np.int64), weights / weights.reduce("Sum", keep=True)


def _centres(node: ir.Node, length: Tensor, count: Tensor, scale: Tensor) -> Tensor:
    places = count.like(0).apply("Range", count, 1)
    match mode := attribute(node, "coordinate_transformation_mode", "half_pixel"):
        case "asymmetric":
            return places / scale
        case "align_corners":
            return places * (length - 1) / (count - 1).apply("Max", 1)
    centres = (places + 0.5) / scale - 0.5
    if mode == "half_pixel_symmetric":
        return centres + (length - count / scale) * 0.5
    return centres * (count > 1) if mode == "pytorch_half_pixel" else centres


def _cubic(x: Tensor, a: float) -> Tensor:
    near = (x * (a + 2) - (a + 3)) * x * x + 1
    far = (((x - 5) * x + 8) * x - 4) * a
    return near.replace(x > 1, far).replace(x >= 2, 0)
