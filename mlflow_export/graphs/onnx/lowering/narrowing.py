"""Makes a graph compute in float32 where it had float64."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder
from mlflow_export.graphs.onnx.interface import replace_node

_DOUBLE, _FLOAT = ir.DataType.DOUBLE, ir.DataType.FLOAT


def narrow_to_float32(model: ir.Model, *, keep_interface: bool) -> bool:
    """Return whether there was any float64. `keep_interface` casts at the inputs and outputs.

    OpenVINO would narrow by itself, but then divides a float64 sum wrongly in most rows. And it
    cannot compile float64 beside quantized layers, not even at the interface.
    """
    graph = model.graph
    wide_inputs = [value for value in graph.inputs if value.dtype == _DOUBLE]
    wide_outputs = [place for place, value in enumerate(graph.outputs) if value.dtype == _DOUBLE]
    _widen_infinity(graph)
    changed = [_narrow_attributes(node) for node in graph.all_nodes()]
    for part in model.graphs():
        outputs = (value for node in part for value in node.outputs)
        changed += map(_narrow_value, (*part.inputs, *part.initializers.values(), *outputs))
    if keep_interface:
        _widen_interface(graph, wide_inputs, wide_outputs)
    return any(changed)


def _widen_infinity(graph: ir.Graph) -> None:
    """OpenVINO turns an infinite float64 into the largest float32."""
    builder = Builder(graph)
    for node in [node for node in graph if node.op_type == "IsInf" and not node.attributes]:
        if (operand := node.inputs[0]) is not None and operand.dtype == _DOUBLE:
            builder.before = node
            replace_node(builder, node, [abs(builder.wrap(operand)) >= np.finfo(np.float32).max])


def _narrow_attributes(node: ir.Node) -> bool:
    narrowed = {}
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == _DOUBLE:
            narrowed[name] = ir.AttrTensor(name, _narrowed(attribute.value))
        elif name in ("to", "dtype") and attribute.value == _DOUBLE:
            narrowed[name] = ir.AttrInt64(name, int(_FLOAT))
    node.attributes.update(narrowed)
    return bool(narrowed)


def _narrow_value(value: ir.Value) -> bool:
    if value.const_value is not None and value.const_value.dtype == _DOUBLE:
        value.const_value = _narrowed(value.const_value)
    elif value.dtype != _DOUBLE:
        return False
    value.dtype = _FLOAT
    return True


def _narrowed(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    with np.errstate(over="ignore"):
        return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)


def _widen_interface(graph: ir.Graph, inputs: Sequence[ir.Value], outputs: Sequence[int]) -> None:
    builder = Builder(graph)
    for place in outputs:
        if (narrow := graph.outputs[place]) not in inputs:
            graph.outputs[place] = wide = builder.wrap(narrow).cast(np.float64).value
            wide.name, narrow.name = narrow.name, builder.name("narrow")
    builder.before = next(iter(graph), None)
    for value in inputs:
        value.dtype = _DOUBLE
        if uses := list(value.uses()):
            narrow = builder.wrap(value).cast(np.float32).value
            for node, place in uses:
                node.replace_input_with(place, narrow)
