"""Gives a graph one matrix in place of several inputs of a column each."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from mlflow_export.graphs.onnx.builder import STRING, Builder, Tensor, onnx_type
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.records.manifest import DYNAMIC, TensorSpec


def with_packed_inputs(path: Path, inputs: Sequence[TensorSpec], scratch: Path) -> Path:
    """`pack_inputs` from file to file."""
    if any(spec.parts for spec in inputs):
        pack_inputs(model := ir.load(path), inputs)
        save_working(model, path := Path(tempfile.mkdtemp(dir=scratch), "packed.onnx"))
    return path


def pack_inputs(model: ir.Model, inputs: Sequence[TensorSpec]) -> None:
    """Make the graph take `inputs`. It has their `parts` now, or those that it reads."""
    if not any(spec.parts for spec in inputs):
        return
    graph = model.graph
    present = {value.name: value for value in graph.inputs}
    builder = Builder(graph)
    builder.scope = "packing"
    ends = []
    for spec in inputs:
        if not spec.parts:
            ends += [present.pop(spec.name)] if spec.name in present else []
            continue
        dtype = onnx_type(STRING if spec.dtype == "string" else spec.dtype)
        shape = ir.Shape(["batch" if spec.shape[0] == DYNAMIC else spec.shape[0], spec.shape[1]])
        ends.append(ir.val(spec.name, dtype, shape))
        places = {present.pop(p.name): i for i, p in enumerate(spec.parts) if p.name in present}
        _read_from(builder.wrap(ends[-1]), places, spec.parts)
    graph.inputs.clear()
    graph.inputs.extend([*ends, *present.values()])
    NameFixPass()(model)


def _read_from(matrix: Tensor, places: Mapping[ir.Value, int], parts: Sequence[TensorSpec]) -> None:
    builder = matrix.builder
    for node in dict.fromkeys(node for column in places for node in column.consumers()):
        if node.op_type == "Concat" and node.attributes.get_int("axis") == 1:
            _take_together(node, matrix, places)
    for column, place in places.items():
        if column.uses():
            builder.before = builder.graph[0]
            taken = matrix.take([place] if parts[place].shape[1:] else place).value
            taken.shape = column.shape
            column.replace_all_uses_with(taken)


def _take_together(node: ir.Node, matrix: Tensor, places: Mapping[ir.Value, int]) -> None:
    """Most graphs start by joining the columns, which then costs one operator and not one each."""
    matrix.builder.before = matrix.builder.graph[0]
    joined: list[ir.Value | None] = []
    for is_ours, run in itertools.groupby(node.inputs, lambda value: value in places):
        if is_ours:
            joined.append(matrix.take([places[value] for value in run if value]).value)
        else:
            joined += run
    node.resize_inputs(len(joined))
    for place, value in enumerate(joined):
        node.replace_input_with(place, value)
