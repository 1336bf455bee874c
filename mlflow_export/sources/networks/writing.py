"""Converts recorded steps, and writes them into the graph of the code around them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import Builder, Tensor, constant_of
from mlflow_export.graphs.onnx.interface import fed_by_inputs, with_opset
from mlflow_export.graphs.onnx.splicing import NETWORK, splice
from mlflow_export.records.causes import causes_of
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.sources.networks.independence import mixing_step
from mlflow_export.sources.networks.steps import Framework, Program, Step
from mlflow_export.tracing.blockers import OtherRows, Refusal
from mlflow_export.tracing.following.values import Array, Rows
from mlflow_export.tracing.symbols.along import parts
from mlflow_export.tracing.symbols.emit import Emitter, Place, places_of
from mlflow_export.tracing.symbols.expressions import OBJECT, TRUE, Expr, as_objects, make

_MIXES = OtherRows(
    "The result of this call",
    "Keep one axis for the rows, and reduce, normalize and attend along the others only.",
)
_OUTSIDE = "The source model raises for an index that is outside an embedding or another table."


@dataclass(eq=False)
class Outputs:
    """The steps of the same data that became arrays. They share one copy of each network."""

    steps: dict[Step, int] = field(default_factory=dict)
    """Each with its axis for the rows."""
    converted: dict[Step, tuple[Program, Any]] = field(default_factory=dict)


def as_formulas(step: Step, rows: Rows, known: dict[Any, Any]) -> Array:
    """`known` lasts as long as the graph that is being written."""
    if step.exprs is not None:
        exprs = step.exprs.copy() if step.by_row else step.exprs[np.newaxis].copy()
        return Array(exprs, exprs.flat[0].dtype, None if step.by_row else 0, rows)
    program, axis = Program([step]), 0 if step.by_row else step.axis_of_rows()
    outputs = known.setdefault((frozenset(program.data), rows.mask), Outputs())
    if axis is None or step not in outputs.steps:
        if axis is None or (culprit := mixing_step(program)) is not None:
            place = (step if axis is None else culprit or step).place
            raise Refusal([replace(place, what=_MIXES.what, advice=_MIXES.advice)])
        outputs.steps[step] = axis
    sample = step.framework.array(step.results()[0])
    shape = [1 if n == axis and not step.by_row else size for n, size in enumerate(sample.shape)]
    given = (expr for own in program.data for expr in np.ravel(own.exprs))  # type: ignore[arg-type]
    block = make("block", OBJECT, rows.mask, *given, data=(_write, step, outputs))
    exprs = as_objects(parts(block, [sample.dtype] * math.prod(shape))).reshape(shape)
    return Array(exprs, sample.dtype, None if step.by_row else axis, rows)


def _write(emitter: Emitter, args: Sequence[Expr], step: Step, outputs: Outputs) -> list[Place]:
    builder, mask, exprs = emitter.builder, args[0], iter(args[1:])
    if step not in outputs.converted:
        program = Program([own for own in outputs.steps if own not in outputs.converted])
        converted = program, _converted(program, builder.opset)
        outputs.converted |= dict.fromkeys(program.outputs, converted)
    program, proto = outputs.converted[step]
    given = {
        own: tuple(next(exprs) for _ in range(own.filled(1, 0).size))
        for own in Program([step]).data
    }
    written = builder.graph.meta.setdefault("tracing.networks", {})
    if (key := (program, mask, *(given[own] for own in program.data))) not in written:
        chosen = None if mask is TRUE else emitter.matrix([mask])
        inputs = [_input(emitter, given[own], own, chosen) for own in program.data]
        with guards.only_where(builder, chosen), builder.named(NETWORK):
            written[key] = _spliced(builder, ir.from_proto(proto), inputs, program.framework)
    result, axis = written[key][program.outputs.index(step)], outputs.steps[step]
    shape = list(step.results()[0].shape)
    width = math.prod(shape) // (1 if step.by_row else shape[axis])
    if axis:
        order = [axis, *(other for other in range(len(shape)) if other != axis)]
        result = result.apply("Transpose", perm=order)
    emitter.context.note_width(width)
    return places_of(result.reshape(-1, width), width)


def _input(emitter: Emitter, exprs: Sequence[Expr], step: Step, chosen: Tensor | None) -> Tensor:
    matrix = emitter.matrix(exprs)
    emitter.context.note_width(len(exprs))
    if chosen is not None and matrix.dtype.kind != "b":  # the source never sees the other rows
        matrix = matrix.replace(~chosen, 0)
    return matrix.reshape(-1, *step.filled(0, 0).shape[1:])


def _converted(program: Program, opset: int) -> Any:
    def spec(name: str, array: np.ndarray, axis: int = 0) -> TensorSpec:
        shape = tuple(DYNAMIC if n == axis else size for n, size in enumerate(array.shape))
        return TensorSpec(name=name, dtype=array.dtype.name, shape=shape)

    filling = min(max(key[1] for key in step.samples) for step in program.outputs)
    trace = {f"input_{n}": step.filled(2, filling) for n, step in enumerate(program.data)}
    outputs = []
    for number, step in enumerate(program.outputs):
        sample = program.framework.array(step.results()[0])
        sample = sample[np.newaxis] if step.by_row else sample
        outputs.append(spec(f"output_{number}", sample, step.axis_of_rows() or 0))
    inputs = tuple(spec(name, array) for name, array in trace.items())
    try:
        model = program.framework.to_onnx(program, inputs, outputs, trace, opset)
        return ir.to_proto(with_opset(InlinePass()(model).model, opset))
    except UnsupportedError as error:
        place = next((s for s in program.steps if s.is_network), program.outputs[0]).place
        raise Refusal(
            replace(place, what=what, advice=advice.partition("; --set")[0].rstrip(".") + ".")
            for _, what, advice, _ in causes_of(error)
        ) from error


def _spliced(
    builder: Builder, part: ir.Model, inputs: Sequence[Tensor], framework: Framework
) -> list[Tensor]:
    """Indices are guarded, since some runtimes answer for one that is outside its table."""
    fed = fed_by_inputs(part.graph)
    batch = (part.graph.inputs[0].shape or [None])[0]
    lookups = []
    for node in part.graph:
        valid = _valid_indices(node, framework)
        if valid is not None and (given := node.inputs[valid[0]]) is not None and given in fed:
            lookups.append((node, valid, next(iter(given.shape or ()), 0) == batch))
    results = splice(builder, part, inputs)
    for node, (place, least, size), is_by_row in lookups:
        given = node.inputs[place]
        assert given is not None
        builder.before = node
        index = builder.wrap(given, np.int64)  # tf2onnx may not state its type
        index = index.apply("Cast", dtype=np.int64, to=int(ir.DataType.INT64))
        outside = (index < least) | (index >= size)
        node.replace_input_with(place, index.replace(outside, 0).value)
        builder.before = None
        flags = outside.cast(np.float32)
        if is_by_row:
            failed = flags.reshape(0, -1).reduce("Max", keep=True) > 0
        else:
            first = inputs[0].reshape(0, -1).take([0]).cast(np.float32).is_nan()
            failed = first.cast(np.float32) * 0 + flags.reshape(1, -1).reduce("Max", keep=True) > 0
        guards.require(builder, failed, _OUTSIDE)
    return results


def _valid_indices(node: ir.Node, framework: Framework) -> tuple[int, Any, Any] | None:
    """Which input is an index, the least value that the source takes, and the first past those."""
    if node.op_type == "OneHot" and framework.checks_one_hot:
        depth = constant_of(node.inputs[1])
        return None if depth is None else (0, 0, int(depth.item()))
    if node.op_type not in ("Gather", "GatherElements", "GatherND"):
        return None
    table, index = (None if value is None else value.shape for value in node.inputs)
    if table is not None and node.op_type != "GatherND":
        size = table[node.attributes.get_int("axis", 0)]
        return (1, 0, size) if isinstance(size, int) else None
    if table is None or not index or not isinstance(depth := index[-1], int):  # type: ignore[assignment]
        return None
    sizes = list(table)[node.attributes.get_int("batch_dims", 0) :][:depth]
    sizes = [size if isinstance(size, int) else 2**31 - 1 for size in sizes]
    return 1, -np.array(sizes), np.array(sizes)
