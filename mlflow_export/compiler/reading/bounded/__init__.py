"""Sizes that depend on values.

Such a tensor is padded to the largest size that it can have, and its counts are scalars in the
graph. Rules rewrite each operator on it into operators on fixed shapes, so the later stages know
nothing of this. An operator without a rule is refused.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from mlflow_export.compiler.graph import Node, Tensor, unsupported
from mlflow_export.compiler.reading.bounded import computing, indexing, moving, selecting
from mlflow_export.compiler.reading.bounded.counts import either
from mlflow_export.compiler.reading.bounded.sizing import Padded, Sizing, bounds
from mlflow_export.compiler.reading.tracer import Expander, Scope, Tracer

__all__ = ["BoundedTracer", "Padded"]

_RULES = computing.RULES | indexing.RULES | moving.RULES | selecting.RULES
_SIZING_INPUTS = {
    **dict.fromkeys(("Expand", "Pad", "Reshape", "Split", "SplitToSequence", "Tile"), (1,)),
    **dict.fromkeys(("Compress", "NonMaxSuppression", "NonZero", "Range", "RoiAlign"), range(5)),
    "ConstantOfShape": (0,),
    "Slice": (1, 2),
    "TopK": (1,),
}
"""Where one of these inputs is computed at run time, the rule applies without any padding."""
_PASSING_ON = ("CastLike", "Identity", "If", "Loop", "Sequence")
"""The starts of the names of operators that do not look at a value's shape."""
_LONGEST_INSERTION = 64
"""A TopK that takes more is quicker with a heap."""


class BoundedTracer(Tracer):
    def __init__(
        self,
        opsets: Mapping[str, int],
        keep: Collection[str],
        expanders: Mapping[str, Expander],
        bound: int | None,
    ) -> None:
        super().__init__(opsets, keep, expanders)
        self._sizing = Sizing(self, bound)

    def apply(self, proto: onnx.NodeProto, inputs: list[Any], scope: Scope) -> Sequence[Any]:
        op, is_standard = proto.op_type, proto.domain in ("", "ai.onnx")
        is_padded = any(isinstance(value, Padded) for value in inputs)
        has_rule = is_standard and op in _RULES and not any(isinstance(x, list) for x in inputs)
        if has_rule and (is_padded or _is_sized_at_run_time(op, inputs)):
            return self._by_rule(proto, inputs)
        if is_padded and not (is_standard and op.startswith(_PASSING_ON)):
            return self._by_definition(proto, inputs)
        outputs, arithmetic = super().apply(proto, inputs, scope), self._sizing.arithmetic
        if not any(map(arithmetic.has_followed, inputs)):
            return outputs
        return [arithmetic.folded(own) if isinstance(own, Tensor) else own for own in outputs]

    def either(self, proto: onnx.NodeProto, condition: Tensor, yes: Any, no: Any) -> Any:
        if isinstance(yes, list) or (a := Padded.of(yes)).rank != (b := Padded.of(no)).rank:
            raise unsupported(proto, "the shape of its result depends on the input's values")
        if not a.open_axes and a.sizes == b.sizes:
            return super().either(proto, condition, yes, no)
        sizing = self._sizing
        (truth,) = sizing.counts(Node(proto, (), (), self.opsets[""]), Padded.of(condition))
        sizes = tuple(either(truth, *pair) for pair in zip(a.sizes, b.sizes, strict=True))
        both = (sizing.fit(own.tensor, bounds(sizes)) for own in (a, b))

        def head(rows: int) -> Any:
            cut = (self._head(own, rows) for own in (a, b))
            return self.either(proto, condition, *cut)

        chosen = sizing.each("Where", self.reshape(condition, ()), *both)
        return _plain(Padded(chosen, sizes, head if a.head or b.head else None))

    def stack(self, tensors: Sequence[Any], axis: int) -> Any:
        if not any(isinstance(own, Padded) for own in tensors):
            return super().stack(tensors, axis)
        proto = onnx.helper.make_node("Unsqueeze", [], ["y"], axes=[axis])
        return self.op("Concat", *(self._by_rule(proto, [own])[0] for own in tensors), axis=axis)

    def delivered(self, result: Padded) -> tuple[Tensor, Tensor]:
        """Return an output with zeros for padding, and the sizes of its open axes."""
        counts = self._sizing.vector([result.sizes[axis] for axis in result.open_axes])
        return self._sizing.filled(result, 0), self._sizing.cast(counts, "int32")

    def _by_rule(self, proto: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
        given = [Padded.of(value) if value else None for value in inputs]
        node = Node(proto, tuple(own.tensor if own else None for own in given), (), self.opsets[""])
        made = _RULES[proto.op_type](self._sizing, node, *given)
        if isinstance(made, Padded) and (at := _row_source(node, given, made)) is not None:
            branches = self.branches

            def head(rows: int) -> Any:
                before, self.branches = self.branches, branches
                cut = [*inputs[:at], inputs[at].head(rows), *inputs[at + 1 :]]
                (result,) = self._by_rule(proto, cut)
                self.branches = before
                return result

            made = replace(made, head=head)
        return [_plain(own) for own in (made if isinstance(made, list) else [made])]

    def _by_definition(self, proto: onnx.NodeProto, inputs: list[Any]) -> Sequence[Any]:
        """A definition that is written for these very shapes would take padding for data."""
        op, opset = proto.op_type, self.opsets[""]
        if op == "Dropout":
            _, kept = super().apply(proto, [Padded.of(inputs[0]).tensor, *inputs[1:]], {})
            return [inputs[0], replace(inputs[0], tensor=kept, head=None)]
        if proto.domain in ("", "ai.onnx") and onnx.defs.has(op, opset):
            schema: Any = onnx.defs.get_schema(op, opset)
            is_fixed = schema.has_function and not schema.has_context_dependent_function
            if is_fixed and (body := self._definition(proto, inputs)):
                return self._call(body, proto, inputs)
        raise unsupported(proto, "the shape of its input depends on the input's values")

    def _head(self, value: Padded, rows: int) -> Any:
        return value.head(rows) if value.head else self.slice(_plain(value), 0, 0, rows)


def _is_sized_at_run_time(op: str, inputs: Sequence[Tensor | None]) -> bool:
    given = [x for n, x in enumerate(inputs) if x and n in _SIZING_INPUTS.get(op, ())]
    if op == "TopK" and inputs[0] and inputs[0].data is None and given[0].data is not None:
        return bool(given[0].data.item() > _LONGEST_INSERTION)
    return any(x.data is None for x in given)


def _row_source(node: Node, inputs: Sequence[Padded | None], out: Padded) -> int | None:
    """Return the input with a `head` whose first rows are enough for the result's first rows."""
    at = int(node.op == "Gather" and node.attrs.get("axis", 0) == 0)
    source = inputs[at]
    if not (source and source.head and out.sizes[:1] == source.sizes[:1]):
        return None
    match node.op:
        case "Cast" | "Flatten" | "Squeeze" | "Unsqueeze":
            return at
        case "Gather":
            return at if at or node.attrs["axis"] % source.rank else None
        case "Reshape":
            shape = node.inputs[1]
            return at if shape and shape.data is not None else None
        case "Slice":
            return (
                at if all(axis % source.rank for axis in node.integers("axes", 3) or [0]) else None
            )
    return None


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.tensor if isinstance(value, Padded) and not value.open_axes else value
