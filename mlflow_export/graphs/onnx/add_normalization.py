"""Builds pre- and post-processing into a graph, for every target that starts from ONNX.

The check holds the result against the NumPy reference in `normalization`, which shares only the
constants with this.
"""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx import letterbox
from mlflow_export.graphs.onnx.builder import LOWEST_OPSET, Builder, Tensor, concat
from mlflow_export.graphs.onnx.interface import rename_interface, with_opset
from mlflow_export.graphs.onnx.resizing import resize_as_trained
from mlflow_export.normalization import postprocess as post
from mlflow_export.normalization.preprocess import CROP_UNIT, Preprocess
from mlflow_export.normalization.segmentation import MASK, Segmentation
from mlflow_export.records.manifest import DYNAMIC, TensorSpec


def embed_preprocess(model: ir.Model, plan: Preprocess, images: TensorSpec) -> ir.Model:
    """Make the graph take `images`, uint8 (rows, height, width, channels), under the same name."""
    model, builder = _open(model, "preprocess")
    graph = model.graph
    old = next(value for value in graph.inputs if value.name == images.name)
    batch = old.shape[0] if old.shape else "batch"
    named = zip(images.shape[1:], ("height", "width", "channels"), strict=True)
    shape = ir.Shape([batch, *(name if size == DYNAMIC else size for size, name in named)])
    new = ir.Value(name=images.name, type=ir.TensorType(ir.DataType.UINT8), shape=shape)
    builder.before = graph[0]
    result = _prepare(builder.wrap(new), plan, images).value
    result.shape = None if old.shape is None else old.shape.copy()
    old.replace_all_uses_with(result)
    graph.inputs[graph.inputs.index(old)] = new
    return model


def embed_postprocess(
    model: ir.Model, plan: post.Postprocess, outputs: tuple[TensorSpec, ...]
) -> ir.Model:
    """Give the graph `outputs`: those that `plan` makes, and those of its own that stay."""
    model, builder = _open(model, "postprocess")
    graph = model.graph
    values = {str(value.name): value for value in graph.outputs}
    raw = {name: builder.wrap(values[name], np.float32).cast(np.float32) for name in plan.consumed}
    if isinstance(plan, post.Classification):
        scores = raw[plan.scores.name]
        scores = scores.softmax() if plan.needs_softmax else scores.apply("Identity")
        made = {"probabilities": scores, "label": scores.argmax()}
    elif isinstance(plan, Segmentation):
        made = {MASK: raw[plan.scores.name].argmax(plan.axis)}
    else:
        highest = raw[plan.consumed[0]].reshape(0, -1).reduce("Max")
        made = dict(zip(post.IMAGE_OUTPUTS, _normalize(highest, plan.image), strict=True))
        if plan.map and plan.pixel:
            made |= zip(post.PIXEL_OUTPUTS, _normalize(raw[plan.map.name], plan.pixel), strict=True)
    values |= {name: tensor.value for name, tensor in made.items()}
    graph.outputs.clear()
    graph.outputs.extend(values[spec.name] for spec in outputs)
    rename_interface(model, [str(v.name) for v in graph.inputs], [spec.name for spec in outputs])
    return model


def _open(model: ir.Model, scope: str) -> tuple[ir.Model, Builder]:
    model = with_opset(model, max(model.opset_imports.get("", 0), LOWEST_OPSET))
    model.ir_version = max(model.ir_version, 7)  # before 4, each weight had to be an input
    builder = Builder(model.graph)
    builder.scope = scope
    return model, builder


def _prepare(pixels: Tensor, plan: Preprocess, images: TensorSpec) -> Tensor:
    resized = plan.size is not None and images.shape[1:3] != plan.size
    if plan.training is not None:
        pixels, resized = resize_as_trained(pixels, plan.training, images), False
    elif resized and plan.crop is not None:
        pixels = _crop(pixels, plan)
    values = pixels.cast(np.float32)
    if resized or plan.channels_first:  # runtimes resize the last two axes best
        values = values.apply("Transpose", perm=[0, 3, 1, 2])
    if resized:
        values = _resize(values, plan)
        if not plan.channels_first:
            values = values.apply("Transpose", perm=[0, 2, 3, 1])
    if plan.reverse:
        values = values.take([2, 1, 0], axis=1 if plan.channels_first else 3)
    per_channel = (1, -1, 1, 1) if plan.channels_first else (1, 1, 1, -1)
    mean, std = np.reshape(plan.mean, per_channel), np.reshape(plan.std, per_channel)
    if mean.any():
        values = values - mean / plan.scale
    if (std != plan.scale).any():
        values = values * (plan.scale / std)
    if np.dtype(plan.spec.dtype).kind != "f":
        values = values.apply("Round").clip(*plan.limits)
    return values.cast(plan.spec.dtype)


def _sizes(tensor: Tensor, *axes: int) -> Tensor:
    return tensor.apply("Shape", dtype=np.int64).take(axes, axis=0)


def _crop(pixels: Tensor, plan: Preprocess) -> Tensor:
    assert plan.size is not None
    whole = kept = _sizes(pixels, 1, 2)
    if plan.keep_aspect:
        kept = whole.apply("Min", _sizes(pixels, 2, 1) * plan.size / plan.size[::-1])
    kept = (kept * plan.crop / CROP_UNIT).apply("Max", 1)
    matches = whole.equals(plan.size)
    kept = kept.replace(matches & matches.take([1, 0], axis=0), whole)
    start = (whole - kept) / 2
    return pixels.builder.op("Slice", pixels, start, start + kept, start.like([1, 2]))


def _resize(values: Tensor, plan: Preprocess) -> Tensor:
    rows = _sizes(values, 0)
    corner, kept = None, rows.like(plan.size)
    if plan.pad is not None:
        corner, kept = letterbox.placed(_sizes(values, 2, 3), plan)
    sizes = concat([rows, rows.like([plan.channels]), kept], axis=0)
    result = values.builder.op("Resize", values, values, values, sizes, mode="linear")
    node = result.value.producer()
    assert node is not None
    for unused in (1, 2):  # the region and the scales
        node.replace_input_with(unused, None)
    return result if corner is None else letterbox.padded(result, corner, kept, plan)


def _normalize(raw: Tensor, rule: post.MinMax | post.Cdf) -> tuple[Tensor, Tensor]:
    if isinstance(rule, post.MinMax):
        distance = (raw - rule.threshold) / rule.span
        normalized = (distance + 0.5).clip(0, 1)
    else:
        logarithm = raw.apply("Max", post.SMALLEST_SCORE).apply("Log")
        distance = (logarithm - rule.mean) / rule.std - rule.threshold
        normalized = ((distance / math.sqrt(2)).apply("Erf") + 1) * 0.5
    return normalized, normalized >= 0.5
