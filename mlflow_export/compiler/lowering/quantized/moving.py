"""Operators that give the same result on codes as on the numbers that they stand for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlflow_export.compiler.expressions import load
from mlflow_export.compiler.graph import Node, Tensor
from mlflow_export.compiler.lowering.tensors import Codes, Tensors
from mlflow_export.compiler.views import View

_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Expand")
_COPIES = ("Concat", "DepthToSpace", "SpaceToDepth", "Gather", "MaxPool", "Pad", "Resize", "Tile")


def moved_inputs(node: Node) -> Sequence[Tensor]:
    """Return the inputs whose elements a node picks from; none, if it computes other values."""
    first, attrs = node.inputs[0], node.attrs
    if node.op not in (*_VIEWS, *_COPIES) or first is None:
        return []
    match node.op:
        case "Concat":
            return [tensor for tensor in node.inputs if tensor is not None]
        case "MaxPool" if len(node.outputs) > 1:
            return []
        case "Pad" if (fill := node.input(2)) and (fill.data is None or fill.data.any()):
            return []
        case "Resize" if (
            attrs.get("mode", "nearest") != "nearest"
            or attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        ):
            return []
    return [first]


def move(tensors: Tensors, node: Node, parts: Sequence[View], zero: int) -> list[View]:
    """Lower a node with codes for its `moved_inputs`."""
    given = dict(enumerate(parts))
    if node.op == "Pad":
        given[2] = View.of(np.array([zero], parts[0].dtype))
        node = replace(node, inputs=(*node.inputs, None)[: max(len(node.inputs), 3)])
    return tensors.apply(node, given)


def _move(tensors: Tensors, node: Node) -> list[Codes] | None:
    inputs = moved_inputs(node)
    parts = [codes for tensor in inputs if (codes := tensors.plain_codes(tensor))]
    kinds = {(part.view.dtype, part.zero, part.step.item()) for part in parts}
    if len(parts) < len(inputs) or len(kinds) != 1:
        return None
    zero, step = parts[0].zero, parts[0].step.reshape(())
    views = move(tensors, node, [part.view for part in parts], zero)
    return [Codes(view, zero, step) for view in views]


def _gather(tensors: Tensors, node: Node) -> list[Codes] | View | None:
    """A quantized table stays in 8 bits, and only the rows that are asked for are widened."""
    table = node.inputs[0]
    if table is None or (stored := table.quantized) is None:
        return _move(tensors, node)

    def gathered(array: np.ndarray) -> View:
        return tensors.apply(node, {0: View.of(array).broadcast(table.shape)})[0]

    value = load(gathered(stored.codes)).cast("int32")
    if stored.zero.any():
        value -= load(gathered(stored.zero)).cast("int32")
    value = value.cast("float32") * load(gathered(stored.step))
    return tensors.plan.compute(value, node.outputs[0].shape)


def _mean(tensors: Tensors, node: Node) -> Codes | None:
    """A sum of integers is exact, and so the same on every processor."""
    x = tensors.plain_codes(node.inputs[0])
    if x is None or node.outputs[0].dtype != "float32":
        return None
    shape = x.view.shape
    given = node.integers("axes", 1) if node.op == "ReduceMean" else range(2, len(shape))
    axes = sorted({axis % len(shape) for axis in given or ()})
    if not axes or not 0 < (count := math.prod(shape[axis] for axis in axes)) < 1 << 23:
        return None
    sums = tensors.plan.reduce(load(x.view).cast("int32").reduce("add"), shape, axes)
    return Codes(sums.split(node.outputs[0].shape), x.zero * count, x.step.reshape(()) / count)


RULES = {
    **dict.fromkeys((*_VIEWS, *_COPIES), _move),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), _mean),
    "Gather": _gather,
}
