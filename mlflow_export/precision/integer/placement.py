"""Chooses the tensors of a convolutional network that are stored in 8 bits.

The compiler computes all that lies between a layer's product and the next QuantizeLinear in
registers. Rounding there would only add error, so a tensor is quantized only if an integer layer
reads it, or if it has to be stored anyway.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import attribute
from mlflow_export.graphs.onnx.interface import fed_by_inputs

_ELEMENTWISE = frozenset(
    "Abs Add BatchNormalization Celu Clip Div Elu Erf Exp Gelu Greater GreaterOrEqual HardSigmoid "  # noqa: SIM905
    "HardSwish Identity LeakyRelu Less LessOrEqual Log Max Min Mish Mul Neg Pow PRelu Relu Selu "
    "Sigmoid Softplus Softsign Sqrt Sub Swish Tanh Where".split()
)
_MOVEMENTS = frozenset(
    "Concat DepthToSpace Flatten Identity MaxPool Pad Reshape Slice SpaceToDepth Split Squeeze "  # noqa: SIM905
    "Transpose Unsqueeze".split()
)
_AVERAGES = ("AveragePool", "GlobalAveragePool", "ReduceMean")
_NORMALIZATIONS = ("LayerNormalization", "RMSNormalization", "Attention")


def is_convolutional(graph: ir.Graph) -> bool:
    """Other networks, encoders above all, have outliers that no fixed range suits."""
    fed, kinds = fed_by_inputs(graph), {node.op_type for node in graph}
    attends = any(node.op_type == "MatMul" and fed.issuperset(node.inputs) for node in graph)
    return "Conv" in kinds and not attends and kinds.isdisjoint(_NORMALIZATIONS)


def stored_anyway(graph: ir.Graph, layers: Collection[ir.Node]) -> list[ir.Value]:
    """The tensors after the first layer that cannot stay in registers."""
    depths: dict[ir.Value, int] = {}
    for node in graph:
        before = [depths[own] for own in node.inputs if own in depths]
        if node in layers or (before and node.op_type not in ("Shape", "Size")):
            depths |= dict.fromkeys(node.outputs, max(before, default=0) + (node in layers))
    fed = fed_by_inputs(graph)
    stored = {value: None for value in depths if _has_several_readers(value, fed)}
    stored |= {
        own: None for n in graph if n.op_type in _AVERAGES and (own := n.inputs[0]) in depths
    }

    def ends_a_layer(value: ir.Value) -> bool:
        node = value.producer()
        if node is None or value in stored or any(own in layers for own in value.consumers()):
            return False
        if node.op_type not in _ELEMENTWISE:
            return node in layers
        return any(ends_a_layer(own) for own in node.inputs if own in depths)

    for node in graph:
        sides = [own for own in dict.fromkeys(node.inputs) if own is not None and own in depths]
        if node.op_type == "Add" and len(sides) == 2 and all(map(ends_a_layer, sides)):
            stored[min(sides, key=depths.__getitem__)] = None  # a projection shortcut
    return [value for value in stored if value is not None]


def moved_from(value: ir.Value, among: Collection[str]) -> Iterator[str]:
    """The nearest tensors `among` those named whose values reach `value` unchanged."""
    pending, seen = [value], set()
    while pending:
        if (node := pending.pop().producer()) is None or node in seen:
            continue
        seen.add(node)
        is_nearest = node.op_type == "Resize" and attribute(node, "mode", "nearest") == "nearest"
        if node.op_type in _MOVEMENTS or is_nearest:
            for source in filter(
                None, node.inputs if node.op_type == "Concat" else node.inputs[:1]
            ):
                if source.name in among:
                    yield str(source.name)
                else:
                    pending.append(source)


def _readers(value: ir.Value) -> list[ir.Node]:
    return [node for node in value.consumers() if node.op_type not in ("Shape", "Size")]


def _has_several_readers(value: ir.Value, fed: Collection[ir.Value]) -> bool:
    """Those that are parts of one activation, as in `x * sigmoid(x)`, count as one."""
    if len(_readers(value)) < 2:
        return False
    formula, parts = [value], set()
    for own in formula:
        for node in _readers(own):
            is_closed = all(given in formula or given not in fed for given in node.inputs)
            if node.op_type in _ELEMENTWISE and is_closed and node not in parts:
                parts.add(node)
                formula.append(node.outputs[0])
    results = [own for own in formula if not parts.issuperset(_readers(own))]
    return len(results) > 1 or value in results
