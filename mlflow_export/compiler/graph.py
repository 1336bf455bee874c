"""An ONNX graph whose every tensor has a known type and shape."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.lowering import forest_operator
from mlflow_export.records.causes import Cause, Obstructed
from mlflow_export.records.manifest import TensorSpec

BEST, POSITIONS, REQUIRE = "Best", "Positions", "Require"
"""Operators of our own, which `reading/bounded` adds. `REQUIRE` stays though nothing reads it."""


@dataclass(frozen=True, eq=False)
class Quantized:
    """A constant as `(codes - zero) * step`. All three have its rank, and `codes` its shape."""

    codes: np.ndarray
    zero: np.ndarray
    step: np.ndarray


@dataclass(frozen=True, eq=False)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    data: np.ndarray | None = field(default=None, repr=False)
    """The value, where it is known at compile time."""
    quantized: Quantized | None = field(default=None, repr=False)

    @classmethod
    def of(cls, value: Any, dtype: str | None = None) -> Tensor:
        data = np.asarray(value, dtype)
        return cls("string" if data.dtype.kind in "OUS" else data.dtype.name, data.shape, data)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def onnx_type(self) -> int:
        if self.dtype == "string":
            return onnx.TensorProto.STRING
        return helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))


@dataclass(frozen=True, eq=False)
class Node:
    proto: onnx.NodeProto
    """The operator and its attributes; the names of its inputs and outputs mean nothing."""
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    opset: int
    speculative: bool = False
    """It is in a branch that is computed even when not taken, so a bad index is no error."""

    @property
    def op(self) -> str:
        return self.proto.op_type

    @cached_property
    def attrs(self) -> dict[str, Any]:
        return attributes(self.proto)

    def input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def constant(self, position: int) -> np.ndarray | None:
        """Return an optional input that must be known at compile time."""
        tensor = self.input(position)
        if tensor is not None and tensor.data is None:
            raise self.unsupported(f"its input {position} is computed at run time")
        return None if tensor is None else tensor.data

    def integers(self, attribute: str, position: int) -> list[int] | None:
        """Return a list that is an attribute in old opsets and an input in new ones."""
        value = self.attrs.get(attribute, self.constant(position))
        return None if value is None else [int(item) for item in np.ravel(value)]

    def unsupported(self, reason: str) -> UnsupportedError:
        return unsupported(self.proto, reason)


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    nodes: tuple[Node, ...] = field(repr=False)
    sources: tuple[Tensor, ...]
    """The tensors of `inputs`."""
    results: tuple[Tensor, ...]
    """The tensors of `outputs`."""
    opset: int
    counts: Mapping[str, tuple[str, tuple[int, ...]]] = field(default_factory=dict)
    """For each output that is padded: the output that holds its sizes, and their axes."""

    @property
    def flops(self) -> int:
        """An estimate of the arithmetic in one call."""
        return sum(_flops(node) for node in self.nodes)

    @property
    def rows(self) -> int | None:
        """The size of the first axis, if all inputs and outputs agree on one."""
        sizes = {tensor.shape[0] if tensor.shape else 0 for tensor in self.sources + self.results}
        has_rows = len(sizes) == 1 and self.sources and not self.counts
        return (sizes.pop() or None) if has_rows else None

    @property
    def has_trees(self) -> bool:
        return any(node.op == forest_operator.NAME for node in self.nodes)

    def to_onnx(self) -> onnx.ModelProto:
        """Return the fixed, folded graph as a model, with the same input and output names."""
        names = {tensor: spec.name for tensor, spec in zip(self.sources, self.inputs, strict=True)}
        taken = {spec.name for spec in (*self.inputs, *self.outputs)}
        prefix = "t"
        while any(name.startswith(prefix) for name in taken):
            prefix += "_"
        initializers, nodes = [], []

        def name(tensor: Tensor | None) -> str:
            if tensor is None:
                return ""
            if tensor not in names:
                names[tensor] = f"{prefix}{len(names)}"
                if tensor.data is not None:
                    initializers.append(numpy_helper.from_array(tensor.data, names[tensor]))
            return names[tensor]

        for node in self.nodes:
            nodes.append(renamed(node.proto, [*map(name, node.inputs)], [*map(name, node.outputs)]))
            nodes[-1].ClearField("name")
        for tensor, spec in zip(self.results, self.outputs, strict=True):
            if name(tensor) != spec.name:
                nodes.append(helper.make_node("Identity", [name(tensor)], [spec.name]))
        inputs, outputs = (
            [
                helper.make_tensor_value_info(spec.name, tensor.onnx_type, tensor.shape)
                for spec, tensor in zip(specs, tensors, strict=True)
            ]
            for specs, tensors in ((self.inputs, self.sources), (self.outputs, self.results))
        )
        return helper.make_model_gen_version(
            helper.make_graph(nodes, "main", inputs, outputs, initializers),
            opset_imports=[helper.make_opsetid("", self.opset)],
        )


def attributes(proto: onnx.NodeProto) -> dict[str, Any]:
    """Return a node's attributes as Python values."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(item) for item in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {item.name: plain(helper.get_attribute_value(item)) for item in proto.attribute}


def renamed(proto: onnx.NodeProto, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.NodeProto:
    """Return a copy of a node with other input and output names."""
    return onnx.NodeProto(
        op_type=proto.op_type,
        domain=proto.domain,
        name=proto.name,
        attribute=proto.attribute,
        input=inputs,
        output=outputs,
    )


def unsupported(proto: onnx.NodeProto, reason: str) -> UnsupportedError:
    what, where = f"Cannot compile the operator {proto.op_type}", f"node '{proto.name}'"
    advice = "Use --to onnx, or move that step out of the model."
    return Obstructed(
        f"{what}{f' ({where})' if proto.name else ''}: {reason}. {advice}",
        [Cause("operator", f"{what}: {reason}", advice, where if proto.name else "")],
    )


def _flops(node: Node) -> int:
    first, second, size = node.input(0), node.input(1), node.outputs[0].size
    if node.op == forest_operator.NAME:
        return int(node.attrs["steps"]) * node.outputs[0].shape[0]
    if first is not None and second is not None and second.size:
        if node.op in ("Conv", "ConvInteger"):
            return 2 * size * math.prod(second.shape[1:])
        if node.op == "ConvTranspose":
            return 2 * first.size * math.prod(second.shape[1:])
        if node.op in ("MatMul", "MatMulInteger", "Gemm"):
            return 2 * size * first.shape[0 if node.attrs.get("transA") else -1]
    return size
