"""ONNX for TensorFlow and TFLite operators that tf2onnx copies into its graph unconverted.

Without these, a model as common as one with Keras's `gelu` (which uses Erfc) would be refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir


class _Nodes:
    """Adds nodes before `node`. Numbers become constants of the type of its first input."""

    def __init__(self, node: ir.Node, opset: int) -> None:
        self.opset = opset
        self._node = node
        self._count = 0

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> ir.Value:
        values = [v if isinstance(v, ir.Value) else self._constant(v) for v in inputs]
        return self.add(ir.node(operator, values, attributes))[0]

    def add(self, added: ir.Node) -> Sequence[ir.Value]:
        self.name(added.outputs)
        assert self._node.graph is not None
        self._node.graph.insert_before(self._node, added)
        return added.outputs

    def name(self, values: Iterable[ir.Value]) -> None:
        for value in values:
            self._count += 1
            value.name = f"{self._node.outputs[0].name}/{self._count}"

    def attribute(self, name: str) -> Any:
        found = self._node.attributes.get(name)
        return None if found is None else found.value

    def _constant(self, number: float | np.ndarray) -> ir.Value:
        if isinstance(number, np.ndarray):
            return self("Constant", value=ir.tensor(number))
        values = (*self._node.inputs, *self._node.outputs)
        dtype = next((v.dtype for v in values if v is not None and v.dtype), ir.DataType.FLOAT)
        return self("Constant", value=ir.tensor(np.array(number, dtype.numpy())))


def _gelu(op: _Nodes, x: ir.Value) -> ir.Value:
    if op.attribute("approximate"):
        inner = op("Add", x, op("Mul", op("Mul", op("Mul", x, x), x), 0.044715))
        curve = op("Tanh", op("Mul", inner, math.sqrt(2 / math.pi)))
    else:
        curve = op("Erf", op("Mul", x, math.sqrt(0.5)))
    return op("Mul", op("Mul", x, 0.5), op("Add", curve, 1))


def _bucketize(op: _Nodes, x: ir.Value) -> ir.Value:
    """Keras's Discretization: count the boundaries that a value is not below."""
    boundaries, last = np.array(op.attribute("boundaries"), np.float32), np.array([-1], np.int64)
    below = op("Less", op("Unsqueeze", op("Cast", x, to=ir.DataType.FLOAT), last), boundaries)
    return op("ReduceSum", op("Cast", op("Not", below), to=ir.DataType.INT32), last, keepdims=0)


def _fused_lstm(op: _Nodes, x: ir.Value, *parts: ir.Value) -> ir.Value:
    """A Scan, because TFLite clips the cell's state, which ONNX's LSTM cannot."""
    weights, recurrent = (op("Transpose", op("Concat", *parts[n : n + 4], axis=0)) for n in (0, 4))
    driven = op("Add", op("MatMul", x, weights), op("Concat", *parts[8:12], axis=0))
    # The recurrent weights go round as state: OpenVINO lets a Scan's body see nothing outside it.
    hidden, cell, matrix, drive = given = [ir.val("", ir.DataType.FLOAT) for _ in range(4)]
    step = ir.tape.Tape()
    gates = step.op("Add", [drive, step.op("MatMul", [hidden, matrix])])
    split = {"axis": 1} | ({"num_outputs": 4} if op.opset >= 18 else {})
    write, keep, new, show = step.op_multi_out("Split", [gates], split, num_outputs=4)
    write, keep, show = (step.op("Sigmoid", [gate]) for gate in (write, keep, show))
    written = step.op("Mul", [write, step.op("Tanh", [new])])
    cell = step.op("Add", [step.op("Mul", [keep, cell]), written])
    if limit := op.attribute("cell_clip"):
        ends = (step.op("Constant", [], {"value_float": end}) for end in (-limit, limit))
        cell = step.op("Clip", [cell, *ends])
    hidden = step.op("Mul", [show, step.op("Tanh", [cell])])
    results = [hidden, cell, *(step.op("Identity", [value]) for value in (matrix, hidden))]
    op.name([*given, *(value for node in step.nodes for value in node.outputs)])
    for value in results:
        value.dtype = ir.DataType.FLOAT
    body = ir.Graph(given, results, nodes=step.nodes, name="lstm_step")
    axes = [0 if op.attribute("time_major") else 1]
    settings: dict[str, Any] = {"scan_input_axes": axes, "scan_output_axes": axes}
    settings |= {"body": body, "num_scan_inputs": 1}
    inputs = [*parts[12:], recurrent, driven]
    return op.add(ir.node("Scan", inputs, settings, num_outputs=4))[-1]


_LOWERINGS: dict[str, Callable[..., ir.Value]] = {
    "Bucketize": _bucketize,
    "Erfc": lambda op, x: op("Sub", 1, op("Erf", x)),
    "Inv": lambda op, x: op("Reciprocal", x),
    "Rint": lambda op, x: op("Round", x),
    "EnsureShape": lambda op, x: op("Identity", x),
    "TFL_BUCKETIZE": _bucketize,
    "TFL_GELU": _gelu,
    "TFL_EMBEDDING_LOOKUP": lambda op, indices, table: op("Gather", table, indices),
    "TFL_RELU_0_TO_1": lambda op, x: op("Clip", x, 0, 1),
    "TFL_RELU_N1_TO_1": lambda op, x: op("Clip", x, -1, 1),
    "TFL_UNIDIRECTIONAL_SEQUENCE_LSTM": _fused_lstm,
    "Snapshot": lambda op, x: op("Identity", x),
}


def lower_leftovers(model: ir.Model) -> None:
    for node in [node for node in model.graph.all_nodes() if node.op_type in _LOWERINGS]:
        result = _LOWERINGS[node.op_type](_Nodes(node, model.opset_imports[""]), *node.inputs)
        assert node.graph is not None
        ir.convenience.replace_nodes_and_values(
            node.graph, node, [node], [], node.outputs, [result]
        )
