"""Finds rows for both sides of each branch of a user's code, however deep it is nested.

Aiming moves one cell at a time, and so misses `if plan == "gold": if age > 90:`. Here the values
that other rows have brought are combined at random, and the graph says where each row goes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mlflow_export.errors import summarize
from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.inner_values import value_reader
from mlflow_export.graphs.onnx.splits import branches
from mlflow_export.runtime.batching import join_rows, take_rows
from mlflow_export.runtime.runner import Tensors
from mlflow_export.workers.record.edges.kinds import Edge

_TRIED_ROWS = 8192
_MOST_VALUES = 1 << 20
_MOST_ROWS = 400
_ROWS_A_CALL = 512
_ROWS_A_SIDE = 2


def branch_edges(
    model: ir.Model,
    ordinary: Sequence[Tensors],
    aimed: Sequence[Tensors],
    rng: np.random.Generator,
    scratch: Path,
) -> list[Edge]:
    if not branches(model.graph):
        return []
    model = ir.from_proto(ir.to_proto(model))
    failures = [value for value, _ in guards.detach(model.graph)]
    model.graph.outputs.extend(failures)
    RemoveUnusedNodesPass()(model)
    conditions = {n: n.inputs[0] for n in branches(model.graph) if n.op_type == "Where"}
    read = value_reader(model, [*filter(None, conditions.values()), *failures], scratch)
    rows = _combined(join_rows(ordinary), join_rows(aimed or ordinary), rng)
    parts, answered = [], []
    for start in range(0, len(next(iter(rows.values()))), _ROWS_A_CALL):
        try:
            parts.append(read(part := take_rows(rows, slice(start, start + _ROWS_A_CALL))))
            answered.append(part)
        except Exception as error:  # a text that the export itself refuses
            print(f"Some rows for the branches cannot be run: {summarize(error, 200)}")
    if not parts:
        return []
    rows, found = join_rows(answered), join_rows(parts)
    count = len(next(iter(rows.values())))
    failing = [found[value.name or ""].reshape(count).astype(bool) for value in failures]
    valid = ~np.any([np.zeros(count, bool), *failing], axis=0)
    alone = np.sum([np.zeros(count), *failing], axis=0) == 1
    chosen = np.zeros(count, bool)
    for side in (*(own & alone for own in failing), *_sides(model.graph, conditions, found, valid)):
        if chosen.sum() < _MOST_ROWS and (due := _ROWS_A_SIDE - (side & chosen).sum()) > 0:
            chosen[np.flatnonzero(side & ~chosen)[:due]] = True
    return [Edge("boundary", take_rows(rows, slice(n, n + 1))) for n in np.flatnonzero(chosen)]


def _sides(
    graph: ir.Graph,
    conditions: Mapping[ir.Node, ir.Value | None],
    found: Tensors,
    valid: np.ndarray,
) -> Iterator[np.ndarray]:
    """For each side of each choice: the rows that take it, and whose answer it reaches."""
    reaches = dict.fromkeys(graph.outputs, valid)
    for node in reversed(graph):
        rows = np.any([reaches.get(value, ~valid & valid) for value in node.outputs], axis=0)
        shares = [rows] * len(node.inputs)
        if (condition := conditions.get(node)) is not None and condition.name in found:
            holds = found[condition.name or ""].reshape(len(rows), -1)
            shares = [rows, rows & holds.any(axis=1), rows & ~holds.all(axis=1)]
            yield from shares[1:]
        for value, share in zip(node.inputs, shares, strict=True):
            if value is not None:
                reaches[value] = share | reaches.get(value, False)


def _combined(ordinary: Tensors, aimed: Tensors, rng: np.random.Generator) -> Tensors:
    """Each cell has an ordinary row's value, any distinct one of those, or one that was aimed."""
    width = sum(array[0].size for array in ordinary.values())
    count = min(_TRIED_ROWS, _MOST_VALUES // width + 1)
    share, rows = rng.choice([0.15, 0.4, 0.8], count), {}
    for name, array in ordinary.items():
        columns = []
        for usual, special in zip(
            *(a.reshape(len(a), -1).T for a in (array, aimed[name])), strict=True
        ):
            pools = (np.unique(usual), np.unique(special))
            either = np.where(rng.random(count) < 0.5, *(rng.choice(own, count) for own in pools))
            columns.append(np.where(rng.random(count) < share, either, rng.choice(usual, count)))
        rows[name] = np.stack(columns, axis=1).reshape(count, *array.shape[1:])
    return rows
