"""Rewrites tf2onnx's loops into the form that ONNX Runtime and OpenVINO both read."""

from __future__ import annotations

import onnx_ir as ir

_FIRST_CARRIED = 2  # after the count and the condition


def tidy_loops(model: ir.Model) -> None:
    for loop in [node for node in model.graph.all_nodes() if node.op_type == "Loop"]:
        body = loop.attributes["body"].as_graph()
        _forget_scalar_shapes(body)
        _give_each_result_a_node(body)
        _hoist_unchanged_values(loop, body)


def _forget_scalar_shapes(body: ir.Graph) -> None:
    """TFLite writes an unknown shape as it does a scalar's, and ONNX Runtime believes it."""
    for value in (*body.inputs[_FIRST_CARRIED:], *(v for node in body for v in node.outputs)):
        if value.shape is not None and value.shape.rank() == 0:
            value.shape = None


def _give_each_result_a_node(body: ir.Graph) -> None:
    """OpenVINO miscounts the inputs of a body that returns one of them as it is."""
    for place, value in enumerate(list(body.outputs)):
        if value.producer() is None:
            body.append(copy := ir.node("Identity", [value]))
            result = copy.outputs[0]
            result.name, result.type = f"{value.name}/result_{place}", value.type
            body.outputs[place] = result


def _hoist_unchanged_values(loop: ir.Node, body: ir.Graph) -> None:
    """TensorFlow passes even the weights round a loop, which hides that they are fixed."""
    inputs, outputs = list(loop.inputs), list(loop.outputs)
    for place in reversed(range(len(inputs) - _FIRST_CARRIED)):
        given, start = body.inputs[_FIRST_CARRIED + place], inputs[_FIRST_CARRIED + place]
        if _origin(body.outputs[1 + place]) is not given or outputs[place].is_graph_output():
            continue
        assert start is not None
        del body.outputs[1 + place], inputs[_FIRST_CARRIED + place]
        given.replace_all_uses_with(start)
        del body.inputs[_FIRST_CARRIED + place]
        outputs.pop(place).replace_all_uses_with(start)
    shorter = ir.node("Loop", inputs, {"body": body}, num_outputs=len(outputs), name=loop.name)
    assert loop.graph is not None
    ir.convenience.replace_nodes_and_values(
        loop.graph, loop, [loop], [shorter], outputs, shorter.outputs
    )


def _origin(value: ir.Value | None) -> ir.Value | None:
    while value is not None and (node := value.producer()) and node.op_type == "Identity":
        value = node.inputs[0]
    return value
