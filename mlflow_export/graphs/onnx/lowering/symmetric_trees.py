"""Finds CatBoost's symmetric trees, which its rule writes as gathers, and makes them `SumTrees`."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder, Tensor, constant_of
from mlflow_export.graphs.onnx.lowering.forest_operator import sum_trees

# From the sum back to the matrix: each operator, the input that continues the chain, and its
# attributes. Any other input is a constant.
_CHAIN: tuple[tuple[str, int, dict[str, int]], ...] = (
    ("ReduceSum", 0, {"keepdims": 0}),
    ("Gather", 1, {"axis": 0}),
    ("Add", 0, {}),
    ("Cast", 0, {"to": ir.DataType.INT32}),
    ("ReduceSum", 0, {"keepdims": 0}),
    ("Mul", 0, {}),
    ("Gather", 0, {"axis": 1}),
    ("Cast", 0, {"to": ir.DataType.FLOAT}),
    ("Greater", 0, {}),
    ("Gather", 0, {"axis": 1}),
)


def lower(node: ir.Node, builder: Builder) -> Tensor | None:
    """The result of `node`, if it is the sum over such trees."""
    if (found := _follow_chain(node)) is None:
        return None
    matrix, (trees_axis, values, starts, levels_axis, bits, asked, limits, columns) = found
    if not (
        trees_axis.tolist() == levels_axis.tolist() == [1]
        and matrix.shape is not None
        and len(matrix.shape) == values.ndim == bits.ndim == 2
        and (values.dtype, limits.dtype) == (np.float64, np.float32)
        and bits.shape == asked.shape
        and limits.shape == columns.shape == (columns.size,)
        and (columns >= 0).all()
    ):
        return None
    depths = (bits != 0).sum(axis=0)
    levels = np.arange(len(bits))[:, None]
    ends = np.cumsum(1 << depths)
    if not (
        np.array_equal(bits, (levels < depths) << levels)
        and np.array_equal(np.append(starts, len(values)), np.append(0, ends))
    ):
        return None
    tests = asked.T[bits.T != 0]
    builder.before, builder.scope = node, "SymmetricTrees"
    return sum_trees(
        builder.wrap(matrix, np.float32),
        values.shape[1],
        columns=columns[tests],
        limits=limits[tests],
        children=np.zeros((1, 2)),
        roots=np.cumsum(depths) - depths,
        targets=0 * depths,
        values=values,
        steps=len(tests),
        symmetric=True,
    )


def _follow_chain(last: ir.Node) -> tuple[ir.Value, list[np.ndarray]] | None:
    value: ir.Value | None = last.outputs[0]
    constants = []
    for op_type, onward, attributes in _CHAIN:
        node = None if value is None else value.producer()
        if node is None or (node.domain, node.op_type) != ("", op_type):
            return None
        if any(node.attributes.get_int(name) != own for name, own in attributes.items()):
            return None
        if op_type != "Cast":
            if len(node.inputs) != 2 or (other := constant_of(node.inputs[1 - onward])) is None:
                return None
            constants.append(other)
        value = node.inputs[onward]
    return None if value is None else (value, constants)
