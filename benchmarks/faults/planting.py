"""Finds the places in a graph where each kind of fault fits, and writes the faulty graphs."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx_ir.passes.common import IdentityEliminationPass, RemoveUnusedNodesPass


class Facts:
    """What is known of a graph's values, by name."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = onnx.shape_inference.infer_shapes(model).graph
        typed = (*graph.input, *graph.value_info, *graph.output)
        self.types = {value.name: value.type.tensor_type for value in typed}
        self.outputs = [value.name for value in graph.output]
        self.makers = {name: node for node in graph.node for name in node.output}
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        self.fed = {value.name for value in graph.input} - set(tensors)
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                tensors[node.output[0]] = node.attribute[0].t
            elif node.op_type != "Shape" and self.fed.intersection(node.input):
                self.fed.update(node.output)
        self.constants = {name: numpy_helper.to_array(own) for name, own in tensors.items()}
        # By what a value computes, since tf2onnx's names and order of nodes vary from run to run.
        self.digests = {name: _digest(a.shape, a.tolist()) for name, a in self.constants.items()}
        for node in graph.node:
            operands = [self.digests.get(name, name) for name in node.input]
            attributes = sorted(own.SerializeToString() for own in node.attribute)
            for place, name in enumerate(node.output):
                self.digests.setdefault(name, _digest(node.op_type, place, operands, attributes))


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@dataclass
class Spot:
    """One node, and the means to write another way of computing its first output."""

    node: onnx.NodeProto
    facts: Facts
    added: list[onnx.NodeProto] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.op, self.inputs, self.output = self.node.op_type, self.node.input, self.node.output[0]
        self.attributes = {a.name: helper.get_attribute_value(a) for a in self.node.attribute}

    def dtype(self, name: str) -> np.dtype:
        """`object` where it is unknown."""
        if name in self.facts.constants:
            return self.facts.constants[name].dtype
        code = self.facts.types[name].elem_type if name in self.facts.types else 0
        return np.dtype(helper.tensor_dtype_to_np_dtype(code) if code else object)

    def shape(self, name: str) -> list[int]:
        """A size that is unknown is 0."""
        known = self.facts.types.get(name)
        return [size.dim_value for size in known.shape.dim] if known else []

    def scalar(self, name: str) -> float | None:
        array = self.facts.constants.get(name)
        is_number = array is not None and array.size == 1 and array.dtype.kind in "fiu"
        return float(array.item()) if is_number else None

    def origin(self, name: str) -> str:
        """The operator that makes a value, past those that only change its shape or negate it."""
        while (node := self.facts.makers.get(name)) is not None:
            if node.op_type not in ("Reshape", "Unsqueeze", "Squeeze", "Expand", "Not"):
                return node.op_type
            name = node.input[0]
        return ""

    def new(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"planted_{len(self.added)}"
        self.added.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: Any = None) -> str:
        array = np.asarray(value, self.dtype(self.output) if dtype is None else dtype)
        return self.new("Constant", value=numpy_helper.from_array(array))

    def cast(self, name: str, *dtypes: Any) -> str:
        for dtype in dtypes:
            name = self.new("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        return name

    def again(self, *inputs: str, **changes: Any) -> str:
        """The same operator with other inputs or attributes. None takes an attribute away."""
        attributes = {"name": self.node.name and f"{self.node.name}_", **self.attributes, **changes}
        return self.new(self.op, *(inputs or self.inputs), domain=self.node.domain, **attributes)


Slip = Callable[[Spot], Iterator[tuple[str, str]]]
"""Yields what goes wrong, and the value that then takes the place of the node's output."""


@dataclass(frozen=True)
class Fault:
    kind: str
    what: str
    position: int
    spot: Spot
    value: str

    def __str__(self) -> str:
        return f"{self.spot.op} (node {self.position}): {self.what}"

    @property
    def key(self) -> str:
        """The same for this fault in every run."""
        return _digest(self.spot.facts.digests[self.spot.output], self.what)

    def plant(self, clean: onnx.ModelProto) -> onnx.ModelProto:
        """What the fault leaves unused is removed, so that it cannot guide the check."""
        (model := onnx.ModelProto()).CopyFrom(clean)
        nodes, after = model.graph.node, self.position + 1
        nodes[self.position].output[0] = "unplanted"
        added = [*self.spot.added, helper.make_node("Identity", [self.value], [self.spot.output])]
        for offset, node in enumerate(added):
            nodes.insert(after + offset, node)
        faulty = ir.from_proto(model)
        RemoveUnusedNodesPass()(faulty)
        IdentityEliminationPass()(faulty)
        return onnx.shape_inference.infer_shapes(ir.to_proto(faulty))


def possible_faults(model: onnx.ModelProto, slips: Mapping[str, Slip]) -> dict[str, list[Fault]]:
    facts = Facts(model)
    fed = [(n, node) for n, node in enumerate(model.graph.node) if node.output[0] in facts.fed]
    return {
        kind: [
            Fault(kind, what, position, spot, value)
            for position, node in fed
            for spot in [Spot(node, facts)]
            for what, value in slip(spot)
        ]
        for kind, slip in slips.items()
    }
