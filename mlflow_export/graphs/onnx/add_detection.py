"""Builds the choice of a detector's boxes into its graph.

Only suppression gives a size that depends on values, and the next node fixes it again. The check
holds the result against `normalization.detection`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mlflow_export.graphs.onnx import letterbox
from mlflow_export.graphs.onnx.builder import Builder, Tensor, concat
from mlflow_export.graphs.onnx.interface import rename_interface
from mlflow_export.normalization.detection import NO_LABEL, Selection
from mlflow_export.normalization.preprocess import Preprocess
from mlflow_export.records.manifest import DYNAMIC, TensorSpec


def embed_detection(
    model: ir.Model,
    selection: Selection,
    shape: tuple[int, int, int],
    plan: Preprocess,
    outputs: Sequence[TensorSpec],
) -> ir.Model:
    """The graph gives `Candidates` with a batch axis. `shape` has the boxes for each place, the
    classes and the places. If the graph takes uint8 images, the boxes are mapped on to those."""
    graph = model.graph
    builder = Builder(graph)
    builder.scope = "postprocess"
    boxes, scores = (builder.wrap(value, np.float32) for value in graph.outputs)
    boxes, scores, labels, _ = taking_part(boxes, scores, selection, shape)
    boxes, scores, labels = choose(boxes, scores, labels, selection, shape[1])
    dropped = ~(scores > selection.score)
    boxes = _in_image(boxes, builder.wrap(graph.inputs[0]), plan, selection.clips)
    made = [
        boxes.replace(dropped.unsqueeze(2), 0),
        scores.replace(dropped, 0),
        (labels + selection.first_label).replace(dropped, NO_LABEL),
        (~dropped).cast(np.int64).reduce("Sum"),
    ]
    graph.outputs.clear()
    for tensor, spec in zip(made, outputs, strict=True):
        tensor.value.shape = ir.Shape(["batch" if n == DYNAMIC else n for n in spec.shape])
        graph.outputs.append(tensor.value)
    rename_interface(model, [str(graph.inputs[0].name)], [spec.name for spec in outputs])
    return RemoveUnusedNodesPass()(model).model


def count_taking_part(selection: Selection, classes: int, places: int) -> int:
    top = selection.top or classes * places
    if selection.per == "level":
        return sum(min(top, classes * (b - a)) for a, b in selection.spans(places))
    return places if selection.per == "place" else classes * min(top, places)


def choose(
    boxes: Tensor, scores: Tensor, groups: Tensor, selection: Selection, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The best `most` of (rows, candidates), after suppression within each of `count` groups.

    Those that are not kept have no more than the least score.
    """
    if selection.overlap < 1:
        scores = _suppressed(_apart(boxes, groups, count), scores, selection)
    scores, order = largest(scores, selection.most)
    return boxes_at(boxes, order), scores, groups.take_along(order)


def largest(scores: Tensor, count: int) -> list[Tensor]:
    """Along the last axis, in falling order, and their positions."""
    k = scores.builder.constant([count], np.int64)
    return scores.builder.node("TopK", [scores, k], [scores.dtype, np.int64], axis=-1)


def boxes_at(boxes: Tensor, positions: Tensor) -> Tensor:
    return boxes.builder.op("GatherND", boxes, positions.unsqueeze(2), batch_dims=1)


def taking_part(
    boxes: Tensor, scores: Tensor, selection: Selection, shape: tuple[int, int, int]
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Boxes, scores, classes and, unless each has its own, places, with one axis of candidates."""
    boxes_a_place, classes, places = shape
    boxes = boxes.reshape(0, -1, 4)
    if selection.per == "place":
        return boxes, scores.reduce("Max"), scores.argmax(), None
    top = selection.top or classes * places
    if selection.per == "class":
        best, at = largest(scores, min(top, places))
        parts = [(best, at * 0 + np.arange(classes)[:, None], at)]
    else:
        parts = [
            _top_of_level(scores, classes, *span, selection.top) for span in selection.spans(places)
        ]
    best, labels, at = (concat([p.reshape(0, -1) for p in own]) for own in zip(*parts, strict=True))
    return boxes_at(boxes, at if boxes_a_place == 1 else labels * places + at), best, labels, at


def _top_of_level(
    scores: Tensor, classes: int, start: int, stop: int, top: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    level, places = scores.slice(start, stop, 2).reshape(0, -1), stop - start
    if top is not None:  # even if all take part, since their order decides ties later
        level, flat = largest(level, min(top, classes * places))
    else:
        sizes = level.apply("Shape", dtype=np.int64)
        flat = sizes.like(np.arange(classes * places)).apply("Expand", sizes)
    labels = flat / places
    return level, labels, flat - labels * places + start


def _apart(boxes: Tensor, groups: Tensor, count: int) -> Tensor:
    """Move each group to a square of its own, so that one suppression serves all.

    In a single row of squares, float32 would keep too few of a corner's digits.
    """
    if count == 1:
        return boxes
    corners, side = boxes.reshape(0, -1), math.isqrt(count - 1) + 1
    span = corners.reduce("Max", keep=True) - corners.reduce("Min", keep=True) + 1
    # Not from a table, which int8 would take for an embedding, and so quantize all before it.
    numbers = groups.cast(np.float32).unsqueeze(2)
    rows = ((numbers + 0.5) / side).apply("Floor")
    squares = rows * [0, 1, 0, 1] + (numbers - rows * side) * [1, 0, 1, 0]
    return boxes + squares * span.unsqueeze(2)


def _suppressed(boxes: Tensor, scores: Tensor, selection: Selection) -> Tensor:
    builder, column = boxes.builder, scores.unsqueeze(1)
    kept = builder.op(
        "NonMaxSuppression",
        boxes,
        column,
        builder.constant([selection.most], np.int64),
        scores.like([selection.overlap]),
        scores.like([selection.score]),
        dtype=np.int64,
    )
    nothing = column * 0 + selection.score
    return builder.op("ScatterND", nothing, kept, builder.op("GatherND", column, kept)).reshape(
        0, -1
    )


def _in_image(boxes: Tensor, images: Tensor, plan: Preprocess, clips: bool) -> Tensor:
    def by_corner(pair: Tensor) -> Tensor:
        return pair.take([1, 0, 1, 0], axis=0).cast(np.float32)

    whole = images.builder.constant(plan.size, np.int64)
    if images.dtype == np.uint8:
        whole = images.apply("Shape", dtype=np.int64).take([1, 2], axis=0)
        corner, kept = letterbox.placed(whole, plan)
        boxes = (boxes - by_corner(corner)) * (by_corner(whole) / by_corner(kept))
    return boxes.apply("Max", 0).apply("Min", by_corner(whole)) if clips else boxes
