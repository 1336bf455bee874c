"""Takes strings out of a graph: class names become indices, and string inputs are refused."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.builder import Builder, constant_of

_MOVES = {
    *("ArrayFeatureExtractor", "Cast", "Concat", "Expand", "Flatten", "Gather", "GatherElements"),
    *("Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze", "Where"),
}


def drop_string_inputs(graph: ir.Graph) -> tuple[str, ...]:
    """Remove those that nothing reads, such as an identifier that a pipeline drops."""
    strings = [value for value in graph.inputs if value.dtype == ir.DataType.STRING]
    for value in strings:
        if value.uses() or value.is_graph_output():
            raise UnsupportedError(
                f"Input '{value.name}' is a string, which this target has no operator for"
                f"{_reader(value, graph)}.\n"
                f"Use --to onnx, or encode '{value.name}' before the model."
            )
        graph.inputs.remove(value)
    return tuple(value.name or "" for value in strings)


def _reader(value: ir.Value, graph: ir.Graph) -> str:
    """Names the first node that does more with `value` than move it."""
    reached = {value}
    for number, node in enumerate(graph):
        if reached.intersection(node.inputs):
            if node.op_type not in _MOVES:
                estimator, is_ours, _ = (node.name or "").partition(f"/{node.op_type}_")
                return f" ({estimator if is_ours else node.op_type}, node {number})"
            reached.update(node.outputs)
    return ""


def index_labels(builder: Builder) -> dict[str, tuple[str, ...]]:
    """Number the graph's constant strings; return them for each output that held strings."""
    graph = builder.graph
    numbers: dict[str, int] = {}
    indexed: set[ir.Value] = set()
    for node in graph:
        for place, value in enumerate(node.inputs):
            tensor = None if value is None else ir.convenience.get_const_tensor(value)
            if tensor is not None and tensor.dtype == ir.DataType.STRING:
                texts = np.asarray(constant_of(value))
                indices = [numbers.setdefault(text, len(numbers)) for text in texts.ravel()]
                table = builder.constant(np.reshape(indices, texts.shape), np.int64).value
                node.replace_input_with(place, table)
                indexed.add(table)
        if indexed.intersection(node.inputs) and node.op_type not in ("Shape", "Equal"):
            is_cast = node.op_type == "Cast"
            if node.op_type not in _MOVES or (is_cast and not _casts_to_string(node)):
                raise _no_strings(node)
            if is_cast:
                node.attributes["to"] = ir.AttrInt64("to", ir.DataType.INT64)
            node.outputs[0].dtype = ir.DataType.INT64
            indexed.add(node.outputs[0])
    for value in graph.outputs:
        if value.dtype == ir.DataType.STRING and (producer := value.producer()):
            raise _no_strings(producer)
    return {value.name or "": tuple(numbers) for value in graph.outputs if value in indexed}


def _casts_to_string(node: ir.Node) -> bool:
    return node.attributes.get_int("to") == ir.DataType.STRING


def _no_strings(node: ir.Node) -> UnsupportedError:
    return UnsupportedError(
        f"The operator {node.op_type} (node '{node.name}') computes with strings, which this "
        "target cannot.\nUse --to onnx."
    )
