"""Readies a float graph: each layer gets weights of its own, with batch normalization in them."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from mlflow_export.graphs.onnx.builder import LOWEST_OPSET, Builder, attribute, constant_of
from mlflow_export.graphs.onnx.interface import replace_node, with_opset
from mlflow_export.precision.wide_products import narrow_products

CONVOLUTIONS = ("Conv", "ConvTranspose")
_WEIGHT_POSITIONS = {"Conv": 1, "ConvTranspose": 1, "Gemm": 1, "MatMul": 1, "Gather": 0}
_NARROWEST_EMBEDDING = 8  # each row also has a scale of four bytes


def prepared(model: ir.Model) -> ir.Model:
    """The same function, whose layers are Conv, ConvTranspose, MatMul and Gather."""
    if model.functions:
        common.InlinePass()(model)
    model = with_opset(model, max(model.opset_imports.get("", 0), LOWEST_OPSET))
    model.ir_version = max(model.ir_version, 7)
    common.RemoveInitializersFromInputsPass()(model)
    model.graph.sort()
    narrow_products(model)
    common.NameFixPass()(model)
    builder = Builder(model.graph)
    for node in list(model.graph):
        if node.graph is not None and node.domain == "" and node.op_type in _WEIGHT_POSITIONS:
            builder.before, builder.scope = node, str(node.name)
            _prepare_layer(builder, node)
    common.RemoveUnusedNodesPass()(model)
    return model


def weights_of(node: ir.Node) -> np.ndarray | None:
    """The weights of a layer that int8 can take, in a prepared graph."""
    if node.domain or node.op_type not in _WEIGHT_POSITIONS or node.op_type == "Gemm":
        return None
    weights = constant_of(node.inputs[_WEIGHT_POSITIONS[node.op_type]])
    given = node.inputs[1 - _WEIGHT_POSITIONS[node.op_type]]
    if weights is None or weights.dtype != np.float32 or constant_of(given) is not None:
        return None
    if node.op_type in CONVOLUTIONS:
        fits = bias_of(node) is not None
    elif node.op_type == "Gather":
        is_table = weights.ndim == 2 and attribute(node, "axis", 0) == 0
        fits = is_table and weights.shape[1] >= _NARROWEST_EMBEDDING
    else:
        fits = weights.ndim == 2
    return weights if fits and weights.size else None


def bias_of(node: ir.Node) -> np.ndarray | None:
    """A convolution's bias: zeros if it has none, and None if it is computed."""
    if len(node.inputs) > 2 and node.inputs[2] is not None:
        return constant_of(node.inputs[2])
    weights = constant_of(node.inputs[1])
    assert weights is not None
    is_direct = node.op_type == "Conv"
    return np.zeros(len(weights) if is_direct else weights.shape[1] * attribute(node, "group", 1))


def _prepare_layer(builder: Builder, node: ir.Node) -> None:
    position = _WEIGHT_POSITIONS[node.op_type]
    weights = _evaluated(node.inputs[position])
    if weights is None or weights.dtype != np.float32:
        return
    if node.op_type == "Gemm":
        _as_matmul(builder, node, weights)
        return
    if node.op_type != "Gather" or constant_of(node.inputs[position]) is None:
        node.replace_input_with(position, builder.constant(weights).value)
    if node.op_type in CONVOLUTIONS:
        if len(node.inputs) > 2 and (bias := _evaluated(node.inputs[2])) is not None:
            node.replace_input_with(2, builder.constant(bias).value)
        if weights_of(node) is not None:
            _fold_scaling(builder, node, weights)


def _evaluated(value: ir.Value | None) -> np.ndarray | None:
    """A constant, also one that is tied to another layer's or stored in fewer bits."""
    if (known := constant_of(value)) is not None or value is None:
        return known
    node = value.producer()
    if node is None or node.op_type not in ("Identity", "Transpose", "Cast", "DequantizeLinear"):
        return None
    arrays = [_evaluated(own) for own in node.inputs if own is not None]
    found = [array for array in arrays if array is not None]
    if len(found) < len(arrays) or attribute(node, "block_size"):
        return None
    first, *others = found
    if node.op_type == "Transpose":
        return first.transpose(attribute(node, "perm"))
    if node.op_type == "Cast":
        return first.astype(np.float32) if attribute(node, "to") == ir.DataType.FLOAT else None
    if node.op_type == "DequantizeLinear":
        along = (-1, *[1] * (first.ndim - 1 - attribute(node, "axis", 1) % max(first.ndim, 1)))
        scale, *zero = (own.reshape(along if own.size > 1 else ()) for own in others)
        return (first.astype(scale.dtype) - (zero[0].astype(scale.dtype) if zero else 0)) * scale
    return first


def _as_matmul(builder: Builder, node: ir.Node, weights: np.ndarray) -> None:
    x, _, *bias = (builder.wrap(own, np.float32) for own in node.inputs if own is not None)
    if attribute(node, "transA"):
        x = x.apply("Transpose")
    matrix = weights.T if attribute(node, "transB") else weights
    result = product = x @ (matrix * np.float32(attribute(node, "alpha", 1.0)))
    if bias:
        beta = attribute(node, "beta", 1.0)
        result = product + (bias[0] if beta == 1 else bias[0] * beta)
    replace_node(builder, node, [result])
    made = product.value.producer()
    assert made is not None
    made.name = node.name


def _fold_scaling(builder: Builder, node: ir.Node, weights: np.ndarray) -> None:
    """Take into a convolution what scales and shifts each of its channels."""
    bias, result, folded = bias_of(node), node.outputs[0], []
    assert bias is not None
    gain = np.ones(len(bias))
    while len(result.uses()) == 1 and not result.is_graph_output():
        (reader,) = result.consumers()
        affine = _affine(reader, result, len(bias), weights.ndim)
        if affine is None or reader.graph is not node.graph or not np.isfinite(affine).all():
            break
        gain, bias = gain * affine[0], bias * affine[0] + affine[1]
        folded.append(reader)
        result = reader.outputs[0]
    if not folded:
        return
    groups = attribute(node, "group", 1)
    if node.op_type == "Conv":
        scaled = weights.reshape(len(gain), -1) * gain[:, None]
    else:
        by_group = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        scaled = by_group * gain.reshape(groups, 1, -1, 1)
    node.resize_inputs(3)
    node.replace_input_with(1, builder.constant(scaled.reshape(weights.shape), np.float32).value)
    node.replace_input_with(2, builder.constant(bias, np.float32).value)
    builder.before = folded[-1]
    replace_node(builder, folded[-1], [builder.wrap(node.outputs[0], np.float32)])
    builder.graph.remove(folded[:-1], safe=True)


def _affine(node: ir.Node, x: ir.Value, channels: int, rank: int) -> np.ndarray | None:
    """The gain and the offset that `node` gives each channel of `x`, if that is all it does."""
    found = [constant_of(own) for own in node.inputs if own is not x]
    others = [own.astype(np.float64) for own in found if own is not None]
    if node.domain or not others or len(others) != len(found):
        return None
    if node.op_type == "BatchNormalization":
        if len(node.outputs) > 1 or attribute(node, "training_mode") or len(others) != 4:
            return None
        scale, offset, mean, variance = others
        gain = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return np.array([gain, offset - mean * gain])
    shape = (1,) * (rank - others[0].ndim) + others[0].shape
    if len(shape) != rank or shape[1] not in (1, channels) or others[0].size != shape[1]:
        return None
    each, ones = np.broadcast_to(others[0].ravel(), channels), np.ones(channels)
    if node.op_type == "Mul":
        return np.array([each, 0 * ones])
    if node.op_type == "Add":
        return np.array([ones, each])
    if node.op_type == "Sub" and node.inputs[0] is x:
        return np.array([ones, -each])
    if node.op_type == "Div" and node.inputs[0] is x and each.all():
        return np.array([1 / each, 0 * ones])
    return None
