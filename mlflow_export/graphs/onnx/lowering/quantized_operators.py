"""Writes the operators of ONNX Runtime's quantizers in standard ONNX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder, Tensor, attribute
from mlflow_export.graphs.onnx.interface import replace_node

DOMAIN = "com.microsoft"
_Given = list[Any]
"""A node's inputs, with None for those that are left out."""


def lower_quantized(graph: ir.Graph) -> bool:
    """Return whether there was any."""
    builder = Builder(graph)
    nodes = [node for node in graph if node.domain == DOMAIN and node.op_type in _RULES]
    for node in nodes:
        builder.before, builder.scope = node, node.name or node.op_type
        given = [None if own is None else builder.wrap(own, np.float32) for own in node.inputs]
        replace_node(builder, node, [_RULES[node.op_type](node, [*given, *[None] * 9])])
    return bool(nodes)


def _real(codes: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1) -> Tensor:
    inputs = [codes, scale, zero]
    return codes.builder.node("DequantizeLinear", inputs, [np.float32], axis=axis)[0]


def _codes(x: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor, axis: int = 1) -> Tensor:
    """Without a zero point, the result has the type of `like`."""
    if zero is None:
        zero = x.builder.constant(0, like.dtype if like.dtype.kind in "iu" else np.uint8)
    return x.builder.op("QuantizeLinear", x, scale, zero, dtype=zero.dtype, axis=axis)


def _binary(node: ir.Node, given: _Given) -> Tensor:
    result = _real(*given[:3]).apply(node.op_type.removeprefix("QLinear"), _real(*given[3:6]))
    return _codes(result, given[6], given[7], given[0])


def _unary(node: ir.Node, given: _Given) -> Tensor:
    attributes = {name: own for name, own in node.attributes.items() if name != "channels_last"}
    x, kind = _real(*given[:3]), node.op_type.removeprefix("QLinear")
    if not attribute(node, "channels_last"):
        return _codes(x.builder.op(kind, x, **attributes), given[3], given[4], given[0])
    axes = range(2, 2 + len(attribute(node, "kernel_shape", (1, 1))))
    x = x.apply("Transpose", perm=[0, axes[-1], *(axis - 1 for axis in axes)])
    result = x.builder.op(kind, x, **attributes).apply("Transpose", perm=[0, *axes, 1])
    return _codes(result, given[3], given[4], given[0])


def _softmax(node: ir.Node, given: _Given) -> Tensor:
    x, axis = _real(*given[:3]), attribute(node, "axis", -1)
    if attribute(node, "opset", 13) >= 13:
        result = x.apply("Softmax", axis=axis)
    else:  # It then spanned all axes from `axis` on.
        flat = x.apply("Flatten", axis=axis).softmax()
        result = x.builder.op("Reshape", flat, x.apply("Shape", dtype=np.int64))
    return _codes(result, given[3], given[4], given[0])


def _concat(node: ir.Node, given: _Given) -> Tensor:
    parts = [_real(*given[start : start + 3]) for start in range(2, len(node.inputs), 3)]
    joined = parts[0].apply("Concat", *parts[1:], axis=attribute(node, "axis"))
    return _codes(joined, given[0], given[1], given[2])


def _where(_: ir.Node, given: _Given) -> Tensor:
    chosen = _real(*given[4:7]).replace(given[0], _real(*given[1:4]))
    return _codes(chosen, given[7], given[8], given[1])


def _gemm(node: ir.Node, given: _Given) -> Tensor:
    flips = {name: attribute(node, name, 0) for name in ("transA", "transB")}
    weights = _real(given[3], given[4], given[5], axis=1 - flips["transB"])
    bias = [] if given[6] is None else [given[6].cast(np.float32) * (given[1] * given[4])]
    result = _real(*given[:3]).apply("Gemm", weights, *bias, **flips)
    if (alpha := attribute(node, "alpha", 1)) != 1:
        result = result * alpha
    return result if given[7] is None else _codes(result, given[7], given[8], given[0])


def _matmul_to_float(_: ir.Node, given: _Given) -> Tensor:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = given[:7]
    (sums,) = a.builder.node("MatMulInteger", [a, b, a_zero, b_zero], [np.int32])
    result: Tensor = sums.cast(np.float32) * (a_scale * b_scale)
    return result if bias is None else result + bias


def _dynamic_matmul(node: ir.Node, given: _Given) -> Tensor:
    x, b, b_scale, b_zero, bias = given[:5]
    a, scale, zero = x.builder.node("DynamicQuantizeLinear", [x], [np.uint8, np.float32, np.uint8])
    return _matmul_to_float(node, [a, b, scale, b_scale, zero, b_zero, bias])


_RULES: dict[str, Callable[[ir.Node, _Given], Tensor]] = {
    "DequantizeLinear": lambda node, own: _real(own[0], own[1], own[2], attribute(node, "axis", 1)),
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulIntegerToFloat": _matmul_to_float,
    "QGemm": _gemm,
    "QLinearAdd": _binary,
    "QLinearAveragePool": _unary,
    "QLinearConcat": _concat,
    "QLinearGlobalAveragePool": _unary,
    "QLinearLeakyRelu": _unary,
    "QLinearMul": _binary,
    "QLinearSigmoid": _unary,
    "QLinearSoftmax": _softmax,
    "QLinearWhere": _where,
    "QuantizeLinear": lambda node, own: _codes(
        own[0], own[1], own[2], own[0], attribute(node, "axis", 1)
    ),
}
