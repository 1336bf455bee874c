"""Remembers which constants were 8-bit codes before they were folded into floats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from mlflow_export.compiler.graph import Quantized, Tensor, attributes

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def with_codes(proto: onnx.NodeProto, inputs: Sequence[Tensor | None], result: Tensor) -> Tensor:
    """Return the result of a folded node, with its codes if it has any."""
    first = inputs[0] if inputs else None
    if first is None or result.dtype != "float32" or not result.size:
        return result
    if proto.op_type == "DequantizeLinear":
        return replace(result, quantized=_dequantized(proto, inputs))
    if (given := first.quantized) is None or proto.op_type not in ("Transpose", *_RESHAPES):
        return result
    arrays = given.codes, given.zero, given.step
    if proto.op_type == "Transpose":
        moved = [array.transpose(attributes(proto).get("perm")) for array in arrays]
    else:
        moved = [np.broadcast_to(array, first.shape).reshape(result.shape) for array in arrays]
    return replace(result, quantized=Quantized(moved[0], *map(_compact, moved[1:])))


def _dequantized(proto: onnx.NodeProto, inputs: Sequence[Tensor | None]) -> Quantized | None:
    codes, scale, zero = (tensor.data if tensor else None for tensor in (*inputs, None)[:3])
    attrs = attributes(proto)
    if codes is None or scale is None or codes.dtype not in (np.int8, np.uint8):
        return None
    if attrs.get("block_size") or not codes.ndim or not np.isfinite(scale).all():
        return None
    shape = [1] * codes.ndim
    shape[attrs.get("axis", 1) % codes.ndim] = -1
    zero = np.zeros((), codes.dtype) if zero is None else zero
    return Quantized(codes, _compact(zero.reshape(shape)), _compact(scale.reshape(shape)))


def _compact(array: np.ndarray) -> np.ndarray:
    """Give the size 1 to each axis along which nothing changes."""
    for axis in range(array.ndim):
        if ((first := array.take([0], axis)) == array).all():
            array = first
    return array
