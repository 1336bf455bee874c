"""Fits an image into a model's input without changing its proportions, and finds it there again."""

from __future__ import annotations

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor, concat
from mlflow_export.graphs.onnx.resizing import letterboxed
from mlflow_export.normalization.preprocess import Preprocess


def placed(whole: Tensor, plan: Preprocess) -> tuple[Tensor, Tensor]:
    """`Preprocess.placed` for an image whose height and width are `whole`: a corner and a size."""
    assert plan.size is not None
    size = whole.like(plan.size)
    if plan.pad is None:
        return whole.like([0, 0]), size
    if plan.training is not None:
        return letterboxed(whole, plan.training)
    product, divisor = whole * plan.size[::-1], whole.take([1, 0], axis=0)
    down = product / divisor
    is_odd = down - down / 2 * 2
    goes_up = (product - down * divisor) * 2 + is_odd > divisor
    kept = (down + goes_up.cast(np.int64)).apply("Min", size).apply("Max", 1)
    return (size - kept) / 2, kept


def padded(values: Tensor, corner: Tensor, kept: Tensor, plan: Preprocess) -> Tensor:
    """`values` are resized images with their channels first."""
    none = corner.like([0, 0])
    widths = concat([none, corner, none, corner.like(plan.size) - kept - corner], axis=0)
    return values.builder.op("Pad", values, widths, values.like(plan.pad))
