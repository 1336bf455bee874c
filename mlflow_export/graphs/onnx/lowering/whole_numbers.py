"""Finds 8-bit arithmetic that is written in floats, and marks it with QuantizeLinear.

A quantized TFLite file becomes such a graph, because other runtimes' integer kernels overflow.
Our compiler's are exact. Every scale here is 1, so no value changes.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder, Tensor, attribute, constant_of
from mlflow_export.graphs.onnx.interface import replace_node

_Bounds = tuple[int, int]
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MOVEMENTS = ("Concat", "MaxPool", "Pad", "Reshape", "Transpose")
"""The compiler sees a DequantizeLinear through these."""
_OTHER_MOVEMENTS = ("Flatten", "Gather", "Identity", "Slice", "Split", "Squeeze", "Unsqueeze")


def mark_integers(graph: ir.Graph) -> bool:
    """Return whether any product got integer operands."""
    marker = _Marker(Builder(graph))
    for node in list(graph):
        if node.graph is graph and not node.domain and node.inputs:
            marker.visit(node)
    return marker.products > 0


class _Marker:
    def __init__(self, builder: Builder) -> None:
        self._builder, self.products = builder, 0
        self._bounds: dict[ir.Value | None, _Bounds] = {}
        """Of the tensors that hold whole numbers, with at most 256 values that include zero."""
        self._marked: set[ir.Value | None] = set()

    def visit(self, node: ir.Node) -> None:
        self._builder.before, self._builder.scope = node, node.op_type
        if node.op_type in _PRODUCTS:
            self._product(node)
        elif node.op_type == "Min":
            self._rounding(node)
        elif node.op_type == "Gather" and (table := _whole(node.inputs[0])) is not None:
            self._note(node.outputs[0], int(table.min(initial=0)), int(table.max(initial=0)))
        elif node.op_type in _MOVEMENTS + _OTHER_MOVEMENTS:
            self._movement(node)
        elif node.op_type in ("Add", "Cast"):
            self._widening(node)

    def _note(self, value: ir.Value, low: int, high: int) -> bool:
        if fits := low <= 0 <= high <= low + 255:
            self._bounds[value] = low, high
        return fits

    def _rounding(self, node: ir.Node) -> None:
        """`Min(Max(Round(x), low), high)`."""
        raised = _producer(node, "Max")
        if raised is None or (rounded := _producer(raised, "Round")) is None:
            return
        low, high = _operand(raised), _operand(node)
        if low is None or high is None or not self._note(node.outputs[0], low, high):
            return
        x = self._wrap(rounded.inputs[0])
        self._replace(node, self._round_trip(x if high - low == 255 else x.apply("Min", high), low))

    def _widening(self, node: ir.Node) -> None:
        """An 8-bit input as floats, less its zero point."""
        cast = node if node.op_type == "Cast" else _producer(node, "Cast")
        shift = 0 if node is cast else _operand(node)
        if cast is None or shift is None or attribute(cast, "to") != ir.DataType.FLOAT:
            return
        given = cast.inputs[0]
        if given is not None and given.dtype in (ir.DataType.INT8, ir.DataType.UINT8):
            self._note(node.outputs[0], given.dtype.min + shift, given.dtype.max + shift)

    def _movement(self, node: ir.Node) -> None:
        sources = node.inputs if node.op_type == "Concat" else node.inputs[:1]
        if node.op_type == "Pad" and len(node.inputs) > 2 and node.inputs[2] is not None:
            filling = constant_of(node.inputs[2])
            if filling is None or filling.any():
                return
        if not all(own in self._bounds for own in sources):
            return
        lows, highs = zip(*(self._bounds[own] for own in sources), strict=True)
        for result in node.outputs if node.op_type == "Split" else node.outputs[:1]:
            is_seen = node.op_type in _MOVEMENTS and self._marked.issuperset(sources)
            if self._note(result, min(lows), max(highs)) and is_seen and len(set(lows)) == 1:
                self._marked.add(result)

    def _product(self, node: ir.Node) -> None:
        x, weights = node.inputs[0], _whole(node.inputs[1])
        if x not in self._bounds or weights is None or not weights.size:
            return
        low, high = min(int(weights.min()), 0), max(int(weights.max()), 0)
        if high - low > 255:
            return
        if x not in self._marked:
            node.replace_input_with(0, self._round_trip(self._wrap(x), self._bounds[x][0]).value)
        zero = max(-128 - low, 0) + min(127 - high, 0)  # Old files have weights around another.
        codes = self._builder.constant(weights + zero, np.int8)
        node.replace_input_with(1, self._dequantized(codes, zero).value)
        self.products += 1
        has_bias = len(node.inputs) > 2 and node.inputs[2] is not None
        is_scaled = (attribute(node, "alpha", 1), attribute(node, "beta", 1)) != (1, 1)
        if not is_scaled and not (has_bias and _whole(node.inputs[2]) is None):
            self._drop_rounding(node.outputs[0])

    def _drop_rounding(self, whole: ir.Value) -> None:
        for reader in whole.consumers():
            if reader.graph is not self._builder.graph:
                continue
            if reader.op_type == "Round":
                self._builder.before = reader
                replace_node(self._builder, reader, [self._wrap(whole)])
            elif reader.op_type in ("Reshape", "Squeeze", "Transpose"):
                self._drop_rounding(reader.outputs[0])

    def _round_trip(self, x: Tensor, low: int) -> Tensor:
        zero = self._builder.constant(-low, np.uint8)
        codes = self._builder.op("QuantizeLinear", x, x.like(1), zero, dtype=np.uint8)
        return self._dequantized(codes, -low)

    def _dequantized(self, codes: Tensor, zero: int) -> Tensor:
        one = self._builder.constant(1, np.float32)
        return self._builder.op("DequantizeLinear", codes, one, codes.like(zero), dtype=np.float32)

    def _replace(self, node: ir.Node, result: Tensor) -> None:
        self._bounds[result.value] = self._bounds[node.outputs[0]]
        self._marked.add(result.value)
        replace_node(self._builder, node, [result])

    def _wrap(self, value: ir.Value | None) -> Tensor:
        assert value is not None
        return self._builder.wrap(value, np.float32)


def _producer(node: ir.Node, op_type: str) -> ir.Node | None:
    found = None if node.inputs[0] is None else node.inputs[0].producer()
    return found if found is not None and (found.domain, found.op_type) == ("", op_type) else None


def _whole(value: ir.Value | None) -> np.ndarray | None:
    """A float32 constant of whole numbers."""
    array = constant_of(value)
    if array is None or array.dtype != np.float32 or not np.isfinite(array).all():
        return None
    return array if (array == np.rint(array)).all() else None


def _operand(node: ir.Node) -> int | None:
    """The second of two, if it is one whole number."""
    array = _whole(node.inputs[1]) if len(node.inputs) == 2 else None
    return None if array is None or array.ndim else int(array)
