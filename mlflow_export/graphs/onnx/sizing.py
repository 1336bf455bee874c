"""Finds the inputs whose values decide how much memory or time a graph takes."""

from __future__ import annotations

import onnx_ir as ir

# By operator: the operands that are a size or a count.
_SIZES = {
    **dict.fromkeys(("Expand", "Tile", "OneHot", "Pad", "CenterCropPad"), (1,)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (4,)),
    "ConstantOfShape": (0,),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Loop": (0,),
}
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
# However large their operands, the results of these are not.
_BOUNDED = {"Shape", "Size", "NonZero", "ArgMax", "ArgMin", "Sigmoid", "Softmax", "Tanh", "Sign"}


def sizing_inputs(graph: ir.Graph) -> set[str]:
    """Such as the lengths of a batch of sequences, from which a mask is made by `arange`."""
    sizes = [
        node.inputs[place]
        for node in graph.all_nodes()
        for place in _SIZES.get(node.op_type, ())
        if place < len(node.inputs)
    ]
    conditions = [node.inputs[1] for node in graph.all_nodes() if node.op_type == "Loop"]
    reached = _sources(sizes, _BOUNDED | _COMPARISONS) | _sources(conditions, _BOUNDED)
    return {value.name for value in graph.inputs if value in reached and value.name}


def _sources(values: list[ir.Value | None], stops: set[str]) -> set[ir.Value]:
    reached: set[ir.Value] = set()
    while values:
        if (value := values.pop()) is None or value in reached or value.dtype == ir.DataType.STRING:
            continue
        reached.add(value)
        node = value.producer()
        is_flag = "Equal" in stops and value.dtype == ir.DataType.BOOL
        if node is not None and node.op_type not in stops and not is_flag:
            values += node.inputs[:1] if node.op_type.startswith("Gather") else node.inputs
    return reached
