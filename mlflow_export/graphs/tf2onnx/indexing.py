"""Corrections of the operators that pick or place values by position.

Each docstring says what goes wrong with tf2onnx's own translation.
"""

from __future__ import annotations

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor, concat
from mlflow_export.graphs.tf2onnx.private import Operator, Translation

_PAST_ANY_END = 2**31 - 1
# For each: ScatterND's reduction, the first opset that has it, and the limit that it starts from.
_SEGMENTS = {
    "UnsortedSegmentSum": ("add", 16, 0),
    "UnsortedSegmentProd": ("mul", 16, 1),
    "UnsortedSegmentMax": ("max", 18, "min"),
    "UnsortedSegmentMin": ("min", 18, "max"),
}


def _no_negative_index(op: Operator, data: Tensor, indices: Tensor, *rest: Tensor) -> None:
    """TensorFlow raises for an index below zero, and ONNX counts it from the end."""
    if op.constant(1) is None:
        op.replace_input(1, _past_the_end_if_negative(indices))


def _one_hot(op: Operator, ids: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor | None:
    """An id out of range must mark nothing, where -1 marks the last class."""
    axis, rank = op.attribute("axis", -1), len(op.shape(0) or ())
    if axis != -1 and op.shape(0) is None:
        return None
    ids = ids if ids.dtype == np.int64 else ids.cast(np.int32)
    classes = _range(depth.cast(ids.dtype))
    for _ in range(0 if axis == -1 else rank - axis):
        classes = classes.unsqueeze(-1)
    hits = ids.unsqueeze(axis).equals(classes)
    if op.constant(2) == 1 and op.constant(3) == 0:
        return hits.cast(on.dtype)
    wide = on.dtype if on.dtype.kind in "fO" else np.int64
    return off.cast(wide).replace(hits, on).cast(on.dtype)


def _scatter(op: Operator, indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor | None:
    """Updates to the same place must add up, where the last one wins."""
    if op.builder.opset < 16 or updates.dtype.kind not in "fiu":
        return None
    zeros = op.builder.op("Expand", updates.like(0), shape.cast(np.int64))
    places = _past_the_end_if_negative(indices).cast(np.int64)
    return op.builder.op("ScatterND", zeros, places, updates, reduction="add")


def _segments(op: Operator, data: Tensor, ids: Tensor, count: Tensor) -> Tensor | None:
    """A negative id must be left out, and an empty segment holds a finite limit, not infinity."""
    reduction, opset, start = _SEGMENTS[op.kind]
    if op.builder.opset < opset or (shape := op.shape(1)) is None:
        return None
    if isinstance(start, str):
        start = getattr((np.finfo if data.dtype.kind == "f" else np.iinfo)(data.dtype), start)
    rows = count.cast(np.int64).reshape(1) + 1  # the first takes what is left out
    sizes = concat([rows, _shape(data).slice(len(shape), _PAST_ANY_END, 0)], 0)
    ids = ids.cast(np.int64)
    places = (ids + 1).replace(ids < 0, 0).unsqueeze(-1)
    empty = op.builder.op("Expand", data.like(start), sizes)
    return op.builder.op("ScatterND", empty, places, data, reduction=reduction).slice(1, rows, 0)


def _resize_nearest(op: Operator, images: Tensor, size: Tensor) -> Tensor | None:
    """Resize divides by a rounded scale where TensorFlow multiplies, and picks other pixels."""
    corners, centers = op.attribute("align_corners"), op.attribute("half_pixel_centers")
    if not corners and _doubles(op):
        return _repeat_pixels(op, images)
    known, wanted = op.shape(0) or [-1] * 4, op.constant(1)
    for axis in (1, 2):
        old = _shape(images).take(axis, 0) if known[axis] < 0 else size.like(known[axis])
        new = size.take(axis - 1, 0) if wanted is None else size.like(wanted[axis - 1])
        old, new = old.cast(np.float32), new.cast(np.float32)
        scale = (old - 1) / (new - 1).apply("Max", 1) if corners else old / new
        places = (_range(new) + 0.5 if centers else _range(new)) * scale
        places = (places + 0.5 if corners else places).apply("Floor").apply("Min", old - 1)
        images = images.take(places.cast(np.int64), axis)
    return images


def _repeat_pixels(op: Operator, images: Tensor) -> Tensor:
    """tf2onnx names a coordinate mode that ONNX dropped at opset 13."""
    known, wanted = op.shape(0), op.constant(1)
    assert known is not None and wanted is not None
    scales = op.builder.constant([1, 1, *(wanted / known[1:3])], np.float32)
    mode = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    planes = images.apply("Transpose", perm=[0, 3, 1, 2])
    (resized,) = op.builder.node("Resize", [planes, None, scales], [images.dtype], **mode)
    return resized.apply("Transpose", perm=[0, 2, 3, 1])


def _resize_bilinear(op: Operator, images: Tensor, size: Tensor) -> Tensor | None:
    """A rounded scale stands for the size, which can come out one short."""
    if _doubles(op):
        return None
    mode = "half_pixel" if op.attribute("half_pixel_centers") else "asymmetric"
    mode = "align_corners" if op.attribute("align_corners") else mode
    planes = images.cast(np.float32).apply("Transpose", perm=[0, 3, 1, 2])
    sizes = concat([_shape(images).take([0, 3], 0), size.cast(np.int64)], 0)
    (resized,) = op.builder.node(
        "Resize",
        [planes, None, None, sizes],
        [np.float32],
        mode="linear",
        coordinate_transformation_mode=mode,
    )
    return resized.apply("Transpose", perm=[0, 2, 3, 1]).cast(op.result_types[0])


def _doubles(op: Operator) -> bool:
    """Whether each size is doubled some number of times, so that the scale is exact."""
    known, wanted = op.shape(0), op.constant(1)
    if not known or wanted is None or min(known[1:3]) < 1:
        return False
    return all(factor in (1, 2, 4, 8, 16, 32) for factor in wanted / known[1:3])


def _past_the_end_if_negative(indices: Tensor) -> Tensor:
    indices = indices if indices.dtype == np.int64 else indices.cast(np.int32)
    return indices.replace(indices < 0, _PAST_ANY_END)


def _shape(x: Tensor) -> Tensor:
    return x.apply("Shape", dtype=np.int64)


def _range(count: Tensor) -> Tensor:
    return count.like(0).apply("Range", count, 1)


CORRECTIONS: dict[str, Translation] = {
    **dict.fromkeys(("Gather", "GatherV2", "GatherNd"), _no_negative_index),
    **dict.fromkeys(("TensorScatterUpdate", "TensorScatterAdd"), _no_negative_index),
    **dict.fromkeys(_SEGMENTS, _segments),
    "OneHot": _one_hot,
    "ScatterNd": _scatter,
    "ResizeNearestNeighbor": _resize_nearest,
    "ResizeBilinear": _resize_bilinear,
}
