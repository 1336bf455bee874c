"""Gives a converter's graph the names and the operator set that were asked for."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from mlflow_export.errors import ExportError, UnsupportedError, summarize
from mlflow_export.graphs.onnx.builder import Builder, Tensor

DEFAULT_OPSET = 18
GIVEN_AS_ONNX = "mlflow_export given as ONNX"
"""Marks, in a working graph's properties, that ONNX Runtime's answers are the source's own."""


def rename_interface(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Name the graph's inputs and outputs, by position.

    Converters mangle or reject names with spaces or accents, and do not notice when a name is
    also that of an inner value, so sources convert under plain names and call this afterwards.
    """
    graph = model.graph
    if (len(graph.inputs), len(graph.outputs)) != (len(inputs), len(outputs)):
        raise ExportError(
            f"The converter made {len(graph.inputs)} inputs and {len(graph.outputs)} outputs, "
            f"where the model has {len(inputs)} and {len(outputs)}."
        )
    if shared := set(inputs) & set(outputs):
        raise UnsupportedError(
            f"'{min(shared)}' names both an input and an output, which ONNX does not allow.\n"
            "Log the model with a signature that names them apart."
        )
    for index, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:index]:
            copy = ir.node("Identity", [value])
            graph.append(copy)
            copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
            graph.outputs[index] = copy.outputs[0]
    wanted = dict(zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True))
    inner = [value for node in graph.all_nodes() for value in node.outputs]
    inner += [value for part in model.graphs() for value in part.initializers.values()]
    reserved = set(wanted.values())
    taken = {value.name for value in inner} | reserved
    for value in inner:
        if value not in wanted and value.name in reserved:
            name = f"{value.name}_"
            while name in taken:
                name += "_"
            taken.add(name)
            value.name = name
    for value, name in wanted.items():
        value.name = name


def with_opset(model: ir.Model, opset: int) -> ir.Model:
    """Return the model at exactly `opset`. Converters treat the number as a wish."""
    found = model.opset_imports.get("", opset)
    if found == opset:
        model.opset_imports[""] = opset
        return model
    try:
        proto = ir.to_proto(ir.external_data.load_to_model(model))
        return ir.from_proto(onnx.version_converter.convert_version(proto, opset))
    except Exception as error:
        raise UnsupportedError(
            f"The graph is at opset {found} and cannot be moved to {opset} ({summarize(error)}).\n"
            f"Use --set onnx.opset={found}."
        ) from error


def fed_by_inputs(graph: ir.Graph) -> set[ir.Value]:
    """The values that depend on what the inputs hold, and not only on their shapes."""
    fed = set(graph.inputs)
    for node in graph:
        if node.op_type != "Shape" and fed.intersection(node.inputs):
            fed.update(node.outputs)
    return fed


def replace_node(builder: Builder, node: ir.Node, results: Sequence[Tensor]) -> None:
    """Remove `node`, and give `results` to what read its outputs."""
    graph = builder.graph
    for old, result in zip(node.outputs, results, strict=False):
        if old.is_graph_output():
            new = builder.op("Identity", result).value
            new.name, old.name, new.shape = old.name, builder.name("replaced"), old.shape
            graph.outputs[graph.outputs.index(old)] = new
        for user, place in list(old.uses()):
            user.replace_input_with(place, result.value)
    graph.remove(node, safe=True)
