"""Writes a layer in int8: with a fixed range, with one for each row, or as an embedding."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder, Tensor, attribute
from mlflow_export.graphs.onnx.interface import replace_node
from mlflow_export.precision.integer.calibration import STEPS, Range
from mlflow_export.precision.integer.folding import CONVOLUTIONS, bias_of

FULL_STEPS = 127
"""From zero to a filter's largest weight."""
_MOST_BIAS = 1 << 30
_LEAST_WIDTH = 1e-30


@dataclass(frozen=True)
class Rows:
    """A tensor as `codes * scale + low`, with a scale and a low for each row."""

    codes: Tensor
    scale: Tensor
    low: Tensor


def round_trip(x: Tensor, within: Range) -> Tensor:
    """`x`, quantized and dequantized. Multiplying first spares QuantizeLinear its division."""
    codes = _quantized(x * (1 / within.scale), within.zero_point)
    scale, zero = x.like(within.scale), codes.like(within.zero_point)
    return x.builder.op("DequantizeLinear", codes, scale, zero, dtype=np.float32)


def by_rows(x: Tensor) -> Rows:
    low = x.reduce("Min", -1, keep=True)
    width = (x.reduce("Max", -1, keep=True) - low).apply("Max", _LEAST_WIDTH)
    return Rows(_quantized((x - low) * (STEPS / width), np.uint8(0)), width * (1 / STEPS), low)


def write_fixed(
    builder: Builder, node: ir.Node, weights: np.ndarray, steps: int, given: Range
) -> None:
    """Give integer weights to a layer whose input is dequantized from the range `given`."""
    axis = 0 if node.op_type == "Conv" else 1
    scales = _scales(weights, axis, steps)
    bias = bias_of(node) if node.op_type in CONVOLUTIONS else None
    if bias is not None and bias.any():
        # The groups of a transposed convolution share their scales.
        groups = 1 if axis == 0 else attribute(node, "group", 1)
        largest = np.abs(bias).reshape(groups, -1).max(axis=0)
        scales = np.maximum(scales, largest / given.scale / _MOST_BIAS).astype(np.float32)
        units = np.tile(scales * given.scale, groups)
        codes = np.rint(bias.astype(np.float64) / units).astype(np.int32)
        node.replace_input_with(2, _dequantized(builder, codes, units, 0).value)
    codes = _codes(weights, scales, axis)
    node.replace_input_with(1, _dequantized(builder, codes, scales, axis).value)


def write_by_rows(node: ir.Node, weights: np.ndarray, steps: int, rows: Rows) -> None:
    builder, scales = rows.codes.builder, _scales(weights, 1, steps)
    codes = _codes(weights, scales, 1)
    sums = builder.op("MatMulInteger", rows.codes, builder.constant(codes), dtype=np.int32)
    result = (sums.cast(np.float32) * rows.scale + rows.low * codes.sum(axis=0)) * scales
    replace_node(builder, node, [result])


def write_embedding(builder: Builder, node: ir.Node, table: np.ndarray) -> None:
    assert node.inputs[1] is not None
    indices, scales = builder.wrap(node.inputs[1], np.int64), _scales(table, 0, FULL_STEPS)
    codes = indices.look_up(_codes(table, scales, 0)).cast(np.float32)
    replace_node(builder, node, [codes * indices.look_up(scales[:, None])])


def _quantized(x: Tensor, zero_point: np.uint8) -> Tensor:
    zero = x.builder.constant(zero_point)
    return x.builder.op("QuantizeLinear", x, x.like(1), zero, dtype=np.uint8)


def _dequantized(builder: Builder, codes: np.ndarray, scales: np.ndarray, axis: int) -> Tensor:
    parts = (codes, scales, np.zeros(len(scales), codes.dtype))
    return builder.op(
        "DequantizeLinear", *map(builder.constant, parts), dtype=np.float32, axis=axis
    )


def _scales(weights: np.ndarray, axis: int, steps: int) -> np.ndarray:
    others = tuple(own for own in range(weights.ndim) if own != axis)
    peaks = np.maximum(weights.max(axis=others), -weights.min(axis=others))
    return np.maximum(peaks / np.float32(steps), np.float32(1e-15))


def _codes(weights: np.ndarray, scales: np.ndarray, axis: int) -> np.ndarray:
    exact = weights / scales.reshape(-1, *[1] * (weights.ndim - 1 - axis))
    codes: np.ndarray = np.rint(exact, out=exact).astype(np.int8)
    return codes
