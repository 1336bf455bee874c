"""Writes another way what ONNX Runtime computes with too few digits."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np
import onnx.parser
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from mlflow_export.graphs.onnx.builder import LOWEST_OPSET, Builder, Tensor, attribute, constant_of
from mlflow_export.graphs.onnx.interface import replace_node
from mlflow_export.runtime.onnx_runner import open_session

_MOVES = {
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"),
    *("Slice", "Split", "Concat", "Gather", "Where", "Clip", "Max", "Min"),
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"),
}
_EXTREMES = ("Min", "Max", "Clip")
_GROWING = {"Exp", "Reciprocal", "Sinh", "Cosh"}
_LARGE_FACTOR = 1000
_HALF_OF_INT64 = 1 << 32
_STFT_TYPES = ((np.float32, np.float64), (np.int64, np.int64)) * 2


def repair(model: ir.Model) -> None:
    if model.opset_imports.get("", 0) < LOWEST_OPSET:
        return
    nodes = [node for node in model.graph if not node.domain and node.op_type in _RULES]
    if any(node.op_type in _EXTREMES for node in nodes) and _orders_int64():
        nodes = [node for node in nodes if node.op_type not in _EXTREMES]
    if any(value and value.dtype is None for node in nodes for value in node.inputs[:1]):
        _infer_types(model)
    builder = Builder(model.graph)
    for node in nodes:
        builder.before, builder.scope = node, node.op_type
        if (result := _RULES[node.op_type](node, builder)) is not None:
            replace_node(builder, node, [result])


def _infer_types(model: ir.Model) -> None:
    """tf2onnx states none for inner values. The file gets no shapes that it did not have."""
    shapes = {value: value.shape for node in model.graph.all_nodes() for value in node.outputs}
    ShapeInferencePass(check_type=False, strict_mode=False)(model)
    for value, shape in shapes.items():
        value.shape = shape


def _sigmoid(node: ir.Node, builder: Builder) -> Tensor | None:
    """ONNX Runtime's is off by up to 1e-7, so that it is 0 below -18. A gate can bear that."""
    (x,) = node.inputs
    if x is None or x.dtype != ir.DataType.FLOAT:
        return None
    waiting, seen = list(node.outputs), set()
    while waiting:
        if (value := waiting.pop()) in seen:
            continue
        seen.add(value)
        if any(_magnifies(*use) or _scales_up(*use, x) for use in value.uses()):
            return 1 / ((-builder.wrap(x)).apply("Exp") + 1)
        for reader in filter(_keeps_small, value.consumers()):
            waiting += reader.outputs
    return None


def _magnifies(node: ir.Node, place: int) -> bool:
    """A share's numerator counts too, since what divides it may be as small."""
    if node.op_type == "Div":
        return constant_of(node.inputs[1]) is None
    if node.op_type == "Pow":
        exponent = constant_of(node.inputs[1])
        return place == 0 and (exponent is None or bool((exponent < 1).any()))
    return node.op_type in ("Log", "Reciprocal", "Sqrt")


def _scales_up(node: ir.Node, place: int, logit: ir.Value) -> bool:
    """A probability times an amount. SiLU's other factor is small where its sigmoid is."""
    if node.op_type != "Mul" or (other := node.inputs[1 - place]) is logit:
        return False
    waiting, seen = [other], set()
    while waiting:
        if (value := waiting.pop()) is None or value in seen:
            continue
        seen.add(value)
        if (constant := constant_of(value)) is not None:
            if (np.abs(constant) >= _LARGE_FACTOR).any():
                return True
        elif (source := value.producer()) is None or source.op_type in _GROWING:
            return True
        else:
            waiting += _factors(source)
    return False


def _factors(node: ir.Node) -> Sequence[ir.Value | None]:
    """The operands whose size the result keeps. A layer's result is taken to be moderate."""
    varying = [value for value in node.inputs if constant_of(value) is None]
    if node.op_type in ("Mul", "Concat", "Max"):
        return node.inputs
    if node.op_type in ("Add", "Sub"):  # a sum of two tensors is a residual connection
        return varying if len(varying) == 1 else ()
    if node.op_type == "Where":
        return node.inputs[1:]
    keeps = node.op_type in _MOVES or node.op_type in ("Div", "Pow", "Neg", "Abs", "Relu")
    return node.inputs[:1] if keeps else ()


def _keeps_small(node: ir.Node) -> bool:
    """Moving a value, scaling it, adding an epsilon, or multiplying it by another probability."""
    if node.op_type not in ("Add", "Mul", "Div"):
        return node.op_type in _MOVES
    producers = (value.producer() for value in node.inputs if value is not None)
    return any(constant_of(value) is not None for value in node.inputs) or all(
        producer is not None and producer.op_type in ("Sigmoid", "Softmax", "Div")
        for producer in producers
    )


def _group_normalization(node: ir.Node, builder: Builder) -> Tensor | None:
    """ONNX Runtime takes the variance as E[x²] - E[x]², which is lost far from zero."""
    source = node.inputs[0]
    if builder.opset < 21 or source is None or source.shape is None:
        return None
    x, scale, bias = (builder.wrap(value, np.float32) for value in node.inputs if value is not None)
    if x.dtype != np.float32:
        return None
    ones = np.ones(attribute(node, "num_groups"))
    epsilon = attribute(node, "epsilon", 1e-5)
    groups = x.reshape(0, len(ones), -1).apply(
        "InstanceNormalization", ones, 0 * ones, epsilon=epsilon
    )
    standard = builder.op("Reshape", groups, x.apply("Shape", dtype=np.int64))
    by_channel = (-1, *[1] * (len(source.shape) - 2))
    return standard * scale.reshape(*by_channel) + bias.reshape(*by_channel)


def _power(node: ir.Node, builder: Builder) -> Tensor | None:
    """ONNX Runtime raises whole numbers in float64, which rounds past 2^53 and does not wrap."""
    x, exponent = node.inputs[0], constant_of(node.inputs[1])
    if x is None or x.dtype not in (ir.DataType.INT32, ir.DataType.INT64):
        return None
    if exponent is None or exponent.ndim or exponent.item() not in range(2, 64):
        return None
    return functools.reduce(operator.mul, [builder.wrap(x)] * int(exponent))


def _sum(node: ir.Node, builder: Builder) -> Tensor | None:
    """ONNX Runtime adds int64 in float64 too, which is exact for each half of the digits."""
    source, *axes = node.inputs
    if source is None or source.dtype != ir.DataType.INT64:
        return None
    x = builder.wrap(source)
    high = x / _HALF_OF_INT64
    rest = [None if own is None else builder.wrap(own, np.int64) for own in axes]
    settings = {name: own.value for name, own in node.attributes.items()}
    highs, lows = (
        builder.node("ReduceSum", [part, *rest], [np.int64], **settings)[0]
        for part in (high, x - high * _HALF_OF_INT64)
    )
    return highs * _HALF_OF_INT64 + lows


def _extreme(node: ir.Node, builder: Builder) -> Tensor | None:
    """An older ONNX Runtime's Min, Max and Clip put int64 out of order from 2^31 on."""
    first, *others = node.inputs
    if first is None or first.dtype != ir.DataType.INT64:
        return None
    x = builder.wrap(first)
    kinds = ("Max", "Min") if node.op_type == "Clip" else [node.op_type] * len(others)
    for kind, other in zip(kinds, others, strict=False):
        if other is not None:
            y = builder.wrap(other, np.int64)
            x = x.replace(x < y if kind == "Max" else y < x, y)
    return x if any(others) else None


@functools.cache
def _orders_int64() -> bool:
    probe = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]> '
        "g (int64[N] x) => (int64[N] y) <int64 low = {1}> { y = Max(x, low) }"
    )
    x = np.full(16, 1 << 31, np.int64)
    return np.array_equal(open_session(probe.SerializeToString(), 1).run(None, {"x": x})[0], x)


def _short_time_fourier(node: ir.Node, builder: Builder) -> Tensor | None:
    """Unless a frame's length is a power of two, ONNX Runtime loses digits that float64 keeps."""
    signal, length = node.inputs[0], constant_of((*node.inputs, None, None)[3])
    if signal is None or signal.dtype != ir.DataType.FLOAT:
        return None
    if length is not None and int(length.item()).bit_count() == 1:
        return None
    wide = [
        None if own is None else builder.wrap(own, narrow).cast(dtype)
        for own, (narrow, dtype) in zip(node.inputs, _STFT_TYPES, strict=False)
    ]
    onesided = attribute(node, "onesided", 1)
    return builder.node("STFT", wide, [np.float64], onesided=onesided)[0].cast(np.float32)


_RULES: dict[str, Callable[[ir.Node, Builder], Tensor | None]] = {
    **dict.fromkeys(_EXTREMES, _extreme),
    "GroupNormalization": _group_normalization,
    "Pow": _power,
    "ReduceSum": _sum,
    "STFT": _short_time_fourier,
    "Sigmoid": _sigmoid,
}
