"""Leaves out the pixels that nothing reads.

A 1x1 convolution with stride 2 reads a quarter of its input. Where all of a tensor's readers do so,
as between the stages of the original ResNet, the layers before them compute only that quarter.
"""

from __future__ import annotations

import math
from dataclasses import replace

from onnx import NodeProto, helper

from mlflow_export.compiler.graph import Graph, Node, Tensor
from mlflow_export.compiler.lowering.elementwise import FORMULAS

Steps = tuple[int, ...]
"""For each axis of a tensor: only every so manyth element counts, from the first on."""


def without_unread_pixels(graph: Graph) -> Graph:
    read: dict[Tensor, Steps] = {tensor: _all_of(tensor) for tensor in graph.results}
    made: dict[Tensor, Steps] = {}
    for node in reversed(graph.nodes):
        if (steps := read.get(node.outputs[0])) and max(steps) > 1 and _can_skip(node, steps):
            made[node.outputs[0]] = steps
        for tensor, wanted in zip(node.inputs, _wanted(node, made), strict=True):
            if tensor is not None:
                read[tensor] = tuple(map(math.gcd, read.get(tensor, wanted), wanted))
    if not made:
        return graph
    smaller = {tensor: _thinned(tensor, steps) for tensor, steps in made.items()}
    nodes = [new for node in graph.nodes for new in _rebuilt(node, made, smaller)]
    return replace(graph, nodes=tuple(nodes))


def _all_of(tensor: Tensor | None) -> Steps:
    return (1,) * len(tensor.shape) if tensor else ()


def _thinned(tensor: Tensor, steps: Steps) -> Tensor:
    sizes = zip(tensor.shape, steps, strict=True)
    return Tensor(tensor.dtype, tuple(-(-size // step) for size, step in sizes))


def _is_pointwise(node: Node) -> bool:
    w = node.input(1) if node.op == "Conv" else None
    return w is not None and set(w.shape[2:]) == {1} and not any(node.attrs.get("pads", ()))


def _can_skip(node: Node, steps: Steps) -> bool:
    match node.op:
        case "Conv":  # With SAME, the padding would change with the stride.
            is_fixed = _is_pointwise(node) or not node.attrs.get("auto_pad", "").startswith("SAME")
            return is_fixed and steps[:2] == (1, 1)
        case "QuantizeLinear" | "DequantizeLinear":
            return all(tensor is None or tensor.size == 1 for tensor in node.inputs[1:])
        case "BatchNormalization":
            return steps[1] == 1 and len(node.outputs) == 1
    return node.op in FORMULAS or node.op == "Transpose"


def _strides(node: Node, steps: Steps) -> Steps:
    """Return a convolution's steps over its input, if it takes `steps` over its result."""
    strides = node.attrs.get("strides", [1] * (len(steps) - 2))
    return (1, 1, *(stride * step for stride, step in zip(strides, steps[2:], strict=True)))


def _wanted(node: Node, made: dict[Tensor, Steps]) -> list[Steps]:
    """Return what a node reads of each input."""
    wanted, steps = [*map(_all_of, node.inputs)], made.get(node.outputs[0])
    if _is_pointwise(node):
        wanted[0] = _strides(node, steps or _all_of(node.outputs[0]))
    elif steps is None or node.op == "Conv":
        pass
    elif node.op == "Transpose":
        axes = list(node.attrs.get("perm", range(len(steps))[::-1]))
        wanted[0] = tuple(steps[axes.index(axis)] for axis in range(len(steps)))
    elif node.op not in FORMULAS:
        wanted[0] = steps
    else:
        for position, tensor in enumerate(node.inputs):
            shape = tensor.shape if tensor else ()
            aligned = zip(shape, steps[len(steps) - len(shape) :], strict=True)
            wanted[position] = tuple(step if size > 1 else 1 for size, step in aligned)
    return wanted


def _rebuilt(node: Node, made: dict[Tensor, Steps], smaller: dict[Tensor, Tensor]) -> list[Node]:
    """Return a node for the smaller tensors, after the slices that its inputs still need."""
    if not any(tensor in made for tensor in (*node.inputs, *node.outputs)):
        return [node]
    slices, inputs, proto = [], [], node.proto
    for position, (tensor, wanted) in enumerate(zip(node.inputs, _wanted(node, made), strict=True)):
        given = made.get(tensor, _all_of(tensor)) if tensor else ()
        rest = tuple(step // done for step, done in zip(wanted, given, strict=True))
        own = tensor and smaller.get(tensor, tensor)
        if node.op == "Conv" and position == 0:
            steps = made.get(node.outputs[0], _all_of(tensor))
            strides = (rest if _is_pointwise(node) else _strides(node, steps))[2:]
            proto = _with_strides(proto, strides)
        elif own is not None and max(rest, default=1) > 1:
            slices.append(_slice(own, rest, node.opset))
            own = slices[-1].outputs[0]
        inputs.append(own)
    outputs = tuple(smaller.get(tensor, tensor) for tensor in node.outputs)
    return [*slices, replace(node, proto=proto, inputs=tuple(inputs), outputs=outputs)]


def _with_strides(proto: NodeProto, strides: Steps) -> NodeProto:
    others = [item for item in proto.attribute if item.name != "strides"]
    attributes = [*others, helper.make_attribute("strides", strides)]
    return NodeProto(op_type=proto.op_type, name=proto.name, attribute=attributes)


def _slice(tensor: Tensor, steps: Steps, opset: int) -> Node:
    lists = [0] * len(steps), tensor.shape, range(len(steps)), steps
    inputs = (tensor, *(Tensor.of(list(values), "int64") for values in lists))
    return Node(helper.make_node("Slice", [], []), inputs, (_thinned(tensor, steps),), opset)
