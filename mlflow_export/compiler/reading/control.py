"""Control flow and sequences, resolved while tracing: loops unroll and sequences are lists."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from mlflow_export.compiler.graph import Tensor, attributes, unsupported
from mlflow_export.compiler.reading.tracer import Expander, Scope, Tracer

_MOST_PASSES = 20_000


def _if(tracer: Tracer, proto: onnx.NodeProto, inputs: list[Any], scope: Scope) -> list[Any]:
    attrs, condition = attributes(proto), inputs[0]
    if condition.data is not None:
        branch = attrs["then_branch" if condition.data.all() else "else_branch"]
        return tracer.graph(branch, {}, scope)
    before, results = tracer.branches, []
    for name, taken in (("then_branch", True), ("else_branch", False)):
        tracer.branches = (*before, (condition, taken))
        results.append(tracer.graph(attrs[name], {}, scope))
    tracer.branches = before
    return [tracer.either(proto, condition, *pair) for pair in zip(*results, strict=True)]


def _loop(tracer: Tracer, proto: onnx.NodeProto, inputs: list[Any], scope: Scope) -> list[Any]:
    body = attributes(proto)["body"]
    limit, condition, *state = inputs
    going = condition or Tensor.of(True)
    passes = []
    for count in itertools.count():
        if limit is not None and limit.data is not None and count >= limit.data.item():
            break
        if going.data is None or (limit is not None and limit.data is None):
            raise unsupported(proto, "its number of passes depends on the input's values")
        if not going.data.all():
            break
        if count >= _MOST_PASSES:
            raise unsupported(proto, f"it makes over {_MOST_PASSES:,} passes")
        again, *rest = _pass(tracer, body, [Tensor.of(count, "int64"), going, *state], scope)
        going = going if condition is None else again
        passes.append(rest[len(state) :])
        state = rest[: len(state)]
    if not passes and len(proto.output) > len(state):
        raise unsupported(proto, "it makes no pass, so its result has no shape")
    return [*state, *(tracer.stack(column, 0) for column in zip(*passes, strict=True))]


def _scan(tracer: Tracer, proto: onnx.NodeProto, inputs: list[Any], scope: Scope) -> list[Any]:
    attrs = attributes(proto)
    carried = len(inputs) - attrs["num_scan_inputs"]
    state, scanned = inputs[:carried], inputs[carried:]
    zeros = [0] * (len(inputs) + len(proto.output))
    axes, backward = attrs.get("scan_input_axes", zeros), attrs.get("scan_input_directions", zeros)
    length = scanned[0].shape[axes[0]]
    if not 0 < length <= _MOST_PASSES:
        raise unsupported(proto, f"it makes {length:,} passes")
    passes = []
    for count in range(length):
        items = [
            tracer.item(tensor, axes[n], length - 1 - count if backward[n] else count)
            for n, tensor in enumerate(scanned)
        ]
        results = _pass(tracer, attrs["body"], [*state, *items], scope)
        state = results[:carried]
        passes.append(results[carried:])
    axes = attrs.get("scan_output_axes", zeros)
    backward = attrs.get("scan_output_directions", zeros)
    return state + [
        tracer.stack(column[::-1] if backward[n] else column, axes[n])
        for n, column in enumerate(zip(*passes, strict=True))
    ]


def _pass(tracer: Tracer, body: onnx.GraphProto, values: Sequence[Any], scope: Scope) -> list[Any]:
    names = [value.name for value in body.input]
    return tracer.graph(body, dict(zip(names, values, strict=True)), scope)


def _sequence(tracer: Tracer, proto: onnx.NodeProto, inputs: list[Any], _: Scope) -> list[Any]:
    attrs = attributes(proto)

    def known(position: int, default: Any) -> Any:
        if position >= len(inputs) or inputs[position] is None:
            return default
        if inputs[position].data is None:
            raise unsupported(proto, f"its input {position} is computed at run time")
        return inputs[position].data.tolist()

    match proto.op_type:
        case "SequenceEmpty" | "SequenceConstruct":
            return [list(inputs)]
        case "SequenceLength":
            return [Tensor.of(len(inputs[0]), "int64")]
        case "SequenceAt":
            return [inputs[0][np.ravel(known(1, 0))[0]]]
        case "SequenceInsert":
            at = np.ravel(known(2, len(inputs[0])))[0]
            return [[*inputs[0][:at], inputs[1], *inputs[0][at:]]]
        case "SequenceErase":
            items = list(inputs[0])
            del items[np.ravel(known(1, -1))[0]]
            return [items]
        case "ConcatFromSequence" if attrs.get("new_axis"):
            return [tracer.stack(inputs[0], attrs["axis"])]
        case "ConcatFromSequence":
            return [tracer.op("Concat", *inputs[0], axis=attrs["axis"])]
    tensor, axis, split = inputs[0], attrs.get("axis", 0), known(1, None)
    length = tensor.shape[axis]
    if split is None and not attrs.get("keepdims", 1):
        return [[tracer.item(tensor, axis, index) for index in range(length)]]
    if isinstance(split, list):
        edges = [0, *itertools.accumulate(split)]
    else:
        edges = [*range(0, length, split or 1), length]
    return [[tracer.slice(tensor, axis, *pair) for pair in itertools.pairwise(edges)]]


EXPANDERS: dict[str, Expander] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "ConcatFromSequence": _sequence,
    "SplitToSequence": _sequence,
    **{
        f"Sequence{action}": _sequence
        for action in ("Empty", "Construct", "Length", "At", "Insert", "Erase")
    },
}
