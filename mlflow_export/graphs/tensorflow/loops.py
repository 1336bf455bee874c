"""Unrolls loops whose length is known, which is how Keras's recurrent layers are written.

TFLite's converter refuses a loop's tensor lists when the batch is dynamic, and cannot quantize
a loop; TVM has no loops at all.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from mlflow_export.graphs.tensorflow.frozen import FrozenGraph
from mlflow_export.graphs.tensorflow.private import function_def_to_graph

LOOPS = ("While", "StatelessWhile")
MAX_STEPS = 512
"""Of all of a graph's loops together. Converters take minutes over longer graphs."""

# What counters and conditions are made of.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "LogicalAnd": np.logical_and,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "FloorDiv": operator.floordiv,
}


class _NotStatic(Exception):
    """A loop's length, or an index into a list, depends on the input."""


@dataclass(frozen=True)
class _List:
    """A tensor list, whose items are known while the graph is built."""

    items: tuple[Any, ...]


def unrolled(frozen: FrozenGraph) -> FrozenGraph | None:
    """The graph without its loops, or None if it has none, or one of open or too great length."""
    if not any(node.op in LOOPS for node in frozen.graph.node):
        return None
    with tf.Graph().as_default() as original:
        tf.import_graph_def(frozen.graph, name="")
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef(library=frozen.graph.library))
        try:
            values = _Copier(frozen.graph.library).copy(original, {})
        except _NotStatic as reason:
            print(f"The loops stay: {reason}")
            return None
        inputs = {name: values[tensor].name for name, tensor in frozen.inputs.items()}
        outputs = {name: tf.identity(values[t]).name for name, t in frozen.outputs.items()}
    return replace(frozen, graph=graph.as_graph_def(), inputs=inputs, outputs=outputs).pruned()


class _Copier:
    """Copies operators into the default graph, working out counters and lists on the way."""

    def __init__(self, library: Any) -> None:
        self._definitions = {function.signature.name: function for function in library.function}
        self._functions: dict[str, Any] = {}
        self._constants: dict[Any, list[Any]] = {}
        self._steps = 0

    def copy(self, graph: Any, given: dict[str, Any]) -> dict[str, Any]:
        values = dict(given)
        for op in graph.get_operations():
            if op.outputs and op.outputs[0].name not in values:
                results = self._apply(op, [values[tensor.name] for tensor in op.inputs])
                values.update(zip((tensor.name for tensor in op.outputs), results, strict=True))
        return values

    def _call(self, name: str, arguments: Sequence[Any]) -> list[Any]:
        if name not in self._functions:
            self._functions[name] = function_def_to_graph(self._definitions[name])
        function = self._functions[name]
        given = dict(zip((tensor.name for tensor in function.inputs), arguments, strict=True))
        values = self.copy(function, given)
        return [values[tensor.name] for tensor in function.outputs]

    def _apply(self, op: Any, inputs: list[Any]) -> list[Any]:
        if op.type == "Identity":
            return inputs
        if op.type in ("PartitionedCall", "StatefulPartitionedCall"):
            return self._call(op.get_attr("f").name, inputs)
        if op.type in LOOPS:
            while _known(self._call(op.get_attr("cond").name, inputs)[0]):
                self._steps += 1
                if self._steps > MAX_STEPS:
                    raise _NotStatic(f"they have more than {MAX_STEPS} steps")
                inputs = self._call(op.get_attr("body").name, inputs)
            return inputs
        if op.type.startswith("TensorList") or any(isinstance(v, _List) for v in inputs):
            return [_apply_to_list(op.type, inputs)]
        if op.type == "Const":  # once, not in every step
            if op not in self._constants:
                self._constants[op] = _clone(op, inputs)
            return self._constants[op]
        value = _worked_out(op, inputs)
        return _clone(op, inputs) if value is None else [tf.constant(value, op.outputs[0].dtype)]


def _clone(op: Any, inputs: list[Any]) -> list[Any]:
    attributes = {k: v for k, v in op.node_def.attr.items() if not k.startswith("_")}
    graph = tf.compat.v1.get_default_graph()
    return list(graph.create_op(op.type, inputs, name=op.name, attrs=attributes).outputs)


def _worked_out(op: Any, inputs: list[Any]) -> Any:
    """The value of a counter, of a condition, or of one fixed size in a partly open shape."""
    if op.outputs[0].dtype not in (tf.int32, tf.int64, tf.bool):
        return None
    if op.type == "StridedSlice" and inputs[0].op.type == "Shape":
        index, shape = tf.get_static_value(inputs[1]), inputs[0].op.inputs[0].shape
        if op.get_attr("shrink_axis_mask") == 1 and index is not None and shape.rank:
            return shape[int(index[0])]
    if not inputs or any(tensor.shape.rank != 0 for tensor in inputs[:1]):
        return None
    values = [tf.get_static_value(tensor) for tensor in inputs]
    if any(value is None for value in values):
        return None
    if op.type == "Max":  # of a scalar, for Keras's `maximum_iterations`
        return values[0]
    return _ARITHMETIC[op.type](*values) if op.type in _ARITHMETIC else None


def _known(tensor: Any) -> Any:
    if (value := tf.get_static_value(tensor)) is None:
        raise _NotStatic(f"{tensor.name} depends on the input")
    return value


def _apply_to_list(kind: str, inputs: list[Any]) -> Any:
    if kind == "TensorListReserve":
        return _List((None,) * int(_known(inputs[1])))
    if kind == "TensorListFromTensor" and inputs[0].shape.rank and inputs[0].shape[0]:
        return _List(tuple(tf.unstack(inputs[0])))
    if isinstance(inputs[0], _List):
        items = list(inputs[0].items)
        if kind == "TensorListStack" and items and all(item is not None for item in items):
            return tf.stack(items)
        if kind in ("TensorListGetItem", "TensorListSetItem"):
            index = int(_known(inputs[1]))
            if kind == "TensorListSetItem" and index <= len(items):
                items[index : index + 1] = [inputs[2]]
                return _List(tuple(items))
            if index < len(items) and items[index] is not None:
                return items[index]
    raise _NotStatic(f"a {kind} cannot be worked out")
