"""Walks ONNX nodes in order, computing what is constant and recording the rest."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mlflow_export.compiler.graph import Node, Tensor, attributes, renamed, unsupported
from mlflow_export.compiler.reading.codes import with_codes
from mlflow_export.compiler.reading.evaluate import evaluate, infer, type_proto
from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.lowering import forest_operator

Scope = MutableMapping[str, Any]
"""Values by name: a `Tensor`, or a list of them for an ONNX sequence."""
Expander = Callable[["Tracer", onnx.NodeProto, list[Any], Scope], Sequence[Any]]

MOST_NODES = 200_000
_RANDOM = ("Random", "Bernoulli", "Multinomial")


class Tracer:
    def __init__(
        self, opsets: Mapping[str, int], keep: Collection[str], expanders: Mapping[str, Expander]
    ) -> None:
        """`keep` names the operators to record as they are, though ONNX defines them by others."""
        self.nodes: list[Node] = []
        self.opsets = opsets
        self.branches: tuple[tuple[Tensor, bool], ...] = ()
        """The run-time conditions under which what is being traced counts, with their values."""
        self._keep = {*keep, "Range"}  # Range is defined by a Loop, which errors would then blame.
        self._expanders = expanders
        self._initializers: dict[int, tuple[onnx.GraphProto, dict[str, Tensor]]] = {}

    @property
    def speculative(self) -> bool:
        return bool(self.branches)

    def graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Any], outer: Scope) -> list[Any]:
        """Trace a graph or a subgraph, and return its outputs."""
        if graph.sparse_initializer:
            raise UnsupportedError("Cannot compile sparse weights. Store them as dense tensors.")
        if id(graph) not in self._initializers:  # A loop's passes share its body's weights.
            weights = {t.name: Tensor.of(numpy_helper.to_array(t)) for t in graph.initializer}
            self._initializers[id(graph)] = graph, weights
        scope = ChainMap(dict(inputs), self._initializers[id(graph)][1], outer)
        self._walk(graph.node, scope)
        return [scope[output.name] for output in graph.output]

    def op(self, op_type: str, *inputs: Tensor | None, **attrs: Any) -> Tensor:
        """Apply an operator that has one output."""
        proto = helper.make_node(op_type, [], ["y"], **attrs)
        return self.apply(proto, list(inputs), {})[0]

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.data is not None:
            return Tensor.of(tensor.data.reshape(shape))
        return self.op("Reshape", tensor, Tensor.of(shape, "int64"))

    def slice(self, tensor: Tensor, axis: int, start: int, stop: int) -> Tensor:
        return self.op("Slice", tensor, *(Tensor.of([n], "int64") for n in (start, stop, axis)))

    def item(self, tensor: Tensor, axis: int, index: int) -> Tensor:
        """Return one position along an axis, without that axis."""
        axis %= len(tensor.shape)
        shape = tensor.shape[:axis] + tensor.shape[axis + 1 :]
        return self.reshape(self.slice(tensor, axis, index, index + 1), shape)

    def stack(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        axis %= len(tensors[0].shape) + 1
        parts = [self.reshape(t, (*t.shape[:axis], 1, *t.shape[axis:])) for t in tensors]
        return self.op("Concat", *parts, axis=axis)

    def either(self, proto: onnx.NodeProto, condition: Tensor, yes: Any, no: Any) -> Any:
        """Choose between the results of two branches."""
        return self.op("Where", self.reshape(condition, ()), yes, no)

    def _walk(self, nodes: Iterable[onnx.NodeProto], scope: Scope) -> None:
        for proto in nodes:
            if missing := [name for name in proto.input if name and name not in scope]:
                raise unsupported(proto, f"nothing before it defines its input '{missing[0]}'")
            inputs = [scope[name] if name else None for name in proto.input]
            outputs = self.apply(proto, inputs, scope)
            scope.update(zip(proto.output, outputs, strict=False))

    def apply(self, proto: onnx.NodeProto, inputs: list[Any], scope: Scope) -> Sequence[Any]:
        standard = proto.domain in ("", "ai.onnx")
        if standard and (known := _without_computing(proto, inputs)) is not None:
            return known
        if standard and proto.op_type in self._expanders:
            return self._expanders[proto.op_type](self, proto, inputs, scope)
        if (proto.domain, proto.op_type) == (forest_operator.DOMAIN, forest_operator.NAME):
            sums = Tensor("float64", (inputs[0].shape[0], attributes(proto)["targets"]))
            self.nodes.append(Node(proto, tuple(inputs), (sums,), self.opsets[""]))
            return [sums]
        if proto.op_type.startswith(_RANDOM):
            raise unsupported(proto, "its result is random")
        if any(isinstance(value, list) for value in inputs):
            raise unsupported(proto, "it takes a sequence")
        if all(tensor is None or tensor.data is not None for tensor in inputs):
            return [with_codes(proto, inputs, t) for t in evaluate(proto, inputs, self.opsets)]
        if not standard or not onnx.defs.has(proto.op_type, self.opsets[""]):
            raise unsupported(proto, f"there is no kernel for it (domain '{proto.domain}')")
        if proto.op_type not in self._keep and (body := self._definition(proto, inputs)):
            return self._call(body, proto, inputs)
        outputs = infer(proto, inputs, self.opsets)
        if not any(tensor.size for tensor in outputs):
            return [Tensor.of(np.zeros(tensor.shape, tensor.dtype)) for tensor in outputs]
        if len(self.nodes) >= MOST_NODES:
            raise unsupported(proto, f"the unrolled graph has over {MOST_NODES:,} operators")
        node = Node(proto, tuple(inputs), tuple(outputs), self.opsets[""], self.speculative)
        self.nodes.append(node)
        return outputs

    def _definition(self, proto: onnx.NodeProto, inputs: list[Any]) -> onnx.FunctionProto | None:
        """Return the standard's own definition of an operator by simpler ones, if it has one."""
        opset = self.opsets[""]
        schema: Any = onnx.defs.get_schema(proto.op_type, opset)
        if versions := [v for v in schema.context_dependent_function_opset_versions if v <= opset]:
            names = ["" if tensor is None else f"x{n}" for n, tensor in enumerate(inputs)]
            body = schema.get_context_dependent_function_with_opset_version(
                max(versions),
                renamed(proto, names, proto.output).SerializeToString(),
                [type_proto(tensor).SerializeToString() for tensor in inputs],
            )
        elif versions := [v for v in schema.function_opset_versions if v <= opset]:
            body = schema.get_function_with_opset_version(max(versions))
        else:
            return None
        function = onnx.FunctionProto.FromString(body)
        function.attribute_proto.extend(
            item.default_value for item in schema.attributes.values() if item.default_value.name
        )
        return function if function.node else None

    def _call(self, body: onnx.FunctionProto, call: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
        given = {item.name: item for item in (*body.attribute_proto, *call.attribute)}
        for proto in body.node:
            for item in list(proto.attribute):
                if item.ref_attr_name in given:
                    name = item.name
                    item.CopyFrom(given[item.ref_attr_name])
                    item.name = name
                elif item.ref_attr_name:
                    proto.attribute.remove(item)
        scope: Scope = dict.fromkeys(body.input) | dict(zip(body.input, inputs, strict=False))
        self._walk(body.node, scope)
        return [scope.get(name) for name in body.output]


def _without_computing(proto: onnx.NodeProto, inputs: list[Any]) -> list[Any] | None:
    """Return the outputs of an operator that does not look at its input's values."""
    match proto.op_type:
        case "Identity":
            return inputs
        case "Constant" if proto.attribute[0].name == "value":
            return [Tensor.of(numpy_helper.to_array(proto.attribute[0].t))]
        case "Shape":
            attrs = attributes(proto)
            return [Tensor.of(inputs[0].shape[attrs.get("start") : attrs.get("end")], "int64")]
        case "Size":
            return [Tensor.of(inputs[0].size, "int64")]
        case "Dropout":
            training = inputs[2] if len(inputs) > 2 else None
            if training is not None and (training.data is None or training.data.any()):
                raise unsupported(proto, "it is in training mode, so its result is random")
            return [inputs[0], Tensor.of(np.broadcast_to(True, inputs[0].shape))]
    return None
