"""Makes a graph compute in float32 behind an interface that stays as it is."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder

_DOUBLE, _FLOAT = ir.DataType.DOUBLE, ir.DataType.FLOAT


def narrow_to_float32(model: ir.Model) -> None:
    """OpenVINO would do this itself, but then divides a float64 sum wrongly in most rows."""
    graph = model.graph
    wide_outputs = [place for place, value in enumerate(graph.outputs) if value.dtype == _DOUBLE]
    values = [value for part in graph.subgraphs() for value in part.inputs]
    values += [value for part in model.graphs() for value in part.initializers.values()]
    for node in graph.all_nodes():
        values += node.outputs
        if node.op_type == "Cast" and node.attributes.get_int("to") == _DOUBLE:
            node.attributes["to"] = ir.AttrInt64("to", _FLOAT)
        if (tensor := node.attributes.get("value")) and tensor.value.dtype == _DOUBLE:
            node.attributes["value"] = ir.AttrTensor("value", _narrowed(tensor.value))
    for value in values:
        if value.const_value is not None and value.const_value.dtype == _DOUBLE:
            value.const_value = _narrowed(value.const_value)
        if value.dtype == _DOUBLE:
            value.type = ir.TensorType(_FLOAT)
    builder = Builder(graph)
    for place in wide_outputs:
        narrow = graph.outputs[place]
        graph.outputs[place] = wide = builder.wrap(narrow).cast(np.float64).value
        wide.name, narrow.name, wide.shape = narrow.name, builder.name("narrow"), narrow.shape
    builder.before = graph[0]
    for value in graph.inputs:
        if value.dtype == _DOUBLE and (uses := list(value.uses())):
            narrow = builder.wrap(value).cast(np.float32).value
            for node, place in uses:
                node.replace_input_with(place, narrow)


def _narrowed(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    with np.errstate(over="ignore"):
        return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)
