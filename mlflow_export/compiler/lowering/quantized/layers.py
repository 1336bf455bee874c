"""Convolutions, matrix products and average pooling whose input and weights are both codes."""

from __future__ import annotations

import math

import numpy as np

from mlflow_export.compiler.expressions import load
from mlflow_export.compiler.graph import Node, Tensor
from mlflow_export.compiler.lowering.convolution import convolution, transposed_convolution
from mlflow_export.compiler.lowering.integers import (
    MOST_DEPTH,
    Offsets,
    contract_codes,
    native,
    slide_codes,
)
from mlflow_export.compiler.lowering.pooling import average_shares
from mlflow_export.compiler.lowering.quantized.rounding import as_codes
from mlflow_export.compiler.lowering.tensors import Codes, Tensors
from mlflow_export.compiler.lowering.windows import channels_first, channels_last, slides_of
from mlflow_export.compiler.views import View


def _filter_axis(node: Node, w: Tensor) -> int:
    if node.op in ("Conv", "ConvInteger") or node.attrs.get("transB"):
        return 0
    return 1 if node.op == "ConvTranspose" else len(w.shape) - 1


def _sums(tensors: Tensors, node: Node, x: View, w: np.ndarray, offsets: Offsets) -> View:
    plan = tensors.plan
    if node.op == "ConvTranspose":
        return transposed_convolution(plan, node, x, View.of(w), None, offsets)
    if node.op.startswith("Conv"):
        return convolution(plan, node, x, View.of(w), None, offsets)
    x = x.permute((1, 0)) if node.attrs.get("transA") else x
    weights = View.of(w).permute((1, 0) if node.attrs.get("transB") else (0, 1))
    out = View.new("int32", node.outputs[0].shape)
    contract_codes(plan, out, plan.innermost(x), weights, 0, offsets)
    return out


def _fits(node: Node, w: Tensor, weights: np.ndarray) -> bool:
    """Tell whether the kernels take these weights, and 32 bits hold any of their sums."""
    axis = _filter_axis(node, w)
    if not w.size or not (node.op.startswith("Conv") or weights.ndim == 2):
        return False
    if w.size // w.shape[axis] <= MOST_DEPTH:
        return True
    others = tuple(n for n in range(weights.ndim) if n != axis)
    return bool(255 * np.abs(weights).sum(axis=others, dtype=np.int64).max() < 1 << 30)


def _layer(tensors: Tensors, node: Node) -> Codes | View | None:
    x, w, bias = tensors.plain_codes(node.inputs[0]), node.inputs[1], node.input(2)
    if x is None or w is None or w.quantized is None or node.outputs[0].dtype != "float32":
        return None
    weights, steps = w.quantized.codes.astype(np.int16) - w.quantized.zero, w.quantized.step
    axis, shape = _filter_axis(node, w), node.outputs[0].shape
    if steps.size != steps.shape[axis] or not _fits(node, w, weights):
        return None
    by_filter = (-1, *[1] * (len(shape) - 2)) if node.op.startswith("Conv") else (-1,)
    filters = shape[-len(by_filter)]
    step = np.resize(steps.astype(np.float64), filters) * x.step.item() * node.attrs.get("alpha", 1)
    whole = _whole_bias(node, bias, step)
    offsets = Offsets(x.zero, np.zeros(filters, np.int64) if whole is None else whole)
    sums = Codes(_sums(tensors, node, x.view, weights, offsets), 0, step.reshape(by_filter))
    if bias is None or whole is not None:
        return sums
    added = tensors.view(bias)
    added = added.insert(added.rank, len(by_filter) - 1)
    value = sums.formula("float32") + load(added) * node.attrs.get("beta", 1)
    return tensors.plan.compute(value, shape)


def _whole_bias(node: Node, bias: Tensor | None, step: np.ndarray) -> np.ndarray | None:
    """Return a bias in steps of the sums, if it is whole steps as nearly as float32 can say."""
    if bias is None or bias.data is None or math.prod(bias.shape[:-1]) != 1:
        return None
    with np.errstate(all="ignore"):
        steps = bias.data.ravel() * node.attrs.get("beta", 1) / step
        whole = np.rint(steps)
        fits = (abs(steps - whole) <= 1e-6 * abs(steps)) & (abs(whole) < 1 << 30)
    return whole.astype(np.int64) if fits.all() else None


def _integer_layer(tensors: Tensors, node: Node) -> View | None:
    """ConvInteger and MatMulInteger. The input's zero point may be computed at run time."""
    x, w, x_zero, w_zero = (node.input(n) for n in range(4))
    if x is None or w is None or w.data is None or (x_zero and x_zero.size != 1):
        return None
    weights = w.data.astype(np.int16)
    if w_zero is not None:
        if w_zero.data is None or len(w_zero.shape) > 1:
            return None
        weights -= w_zero.data.reshape(-1, *[1] * (weights.ndim - 1 - _filter_axis(node, w)))
    if not _fits(node, w, weights):
        return None
    codes = as_codes(tensors, x)
    zero: int | View = codes.zero
    if x_zero is not None and x_zero.data is not None:
        zero = codes.zero + int(x_zero.data.item())
    elif x_zero is not None:
        zero = native(tensors.plan, tensors.view(x_zero).split(()))[0]
    offsets = Offsets(zero, np.zeros(w.shape[_filter_axis(node, w)], np.int64))
    return _sums(tensors, node, codes.view, weights, offsets)


def _average_pool(tensors: Tensors, node: Node) -> Codes | None:
    x, kernel = tensors.plain_codes(node.inputs[0]), node.attrs["kernel_shape"]
    if x is None or math.prod(kernel) > MOST_DEPTH:
        return None
    images, channels, *sizes = node.outputs[0].shape
    out, slides = View.new("int32", (images, *sizes, channels)), slides_of(node, x.view, kernel)
    ones, offsets = np.ones((*kernel, channels), np.int16), Offsets(x.zero, np.zeros(channels, int))
    slide_codes(tensors.plan, out, channels_last(x.view), slides, ones, offsets)
    return Codes(channels_first(out), 0, x.step.item() * average_shares(node, x.view, slides))


RULES = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "MatMul"), _layer),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), _integer_layer),
    "AveragePool": _average_pool,
}
