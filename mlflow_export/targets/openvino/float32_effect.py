"""Measures what it costs a tabular model that OpenVINO rounds float64 inputs to float32.

Trees, neighbours and comparisons turn a rounded input into another answer, but only very near a
boundary. That may be one row in a thousand, which the check's own rows would often miss.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mlflow_export.comparison.scales import output_scales
from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.inner_values import open_graph
from mlflow_export.graphs.onnx.splits import branches, choosing_nodes
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.runtime.batching import count_rows, join_rows, take_rows
from mlflow_export.runtime.guards import GUARD_OUTPUT
from mlflow_export.runtime.onnx_runner import run_session
from mlflow_export.runtime.openvino_runner import OpenVinoRunner
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import Session
from mlflow_export.samples.cases import USER_ORIGIN, Case, read_cases
from mlflow_export.samples.generate import rounded, with_decimals_of

_ROWS = 30_000
_MOST_CALLS = 30
_MOST_VALUES = 1 << 22
_REFUSED_FROM = 10_000  # one row in so many
_BY_CHANCE = 3
_LAST_DIGIT = (
    "The model's code rounds a value that this target computes in float32, so the last digit that "
    "is kept can differ from the source's. onnx and tvm compute in float64."
)
_ROUNDINGS = {"Floor", "Ceil", "Round"}
_STEPS = _ROUNDINGS | {"Mod", "Cast"}


def with_measured_rounding(job: ConvertJob, converted: Converted) -> Converted:
    """Refuse the written IR if rounding often changes an answer, and warn if it ever does."""
    assert job.onnx is not None
    if job.calling.most_rows is None:
        return converted
    graph = ir.load(job.onnx).graph
    nodes = choosing_nodes(graph) if any(spec.dtype == "float64" for spec in job.inputs) else {}
    # Users' code may compute in float64 on whole numbers too, as in `(age * 1.1).round()`.
    if not (nodes := nodes or dict.fromkeys(branches(graph), "the model's code")):
        return converted
    changed, rows = _count_changed(job, converted, job.calling.most_rows)
    finding = (
        f"This target rounds float64 to float32, which changes what {next(iter(nodes.values()))} "
        f"chooses, and so the answer, in {changed:,} of {rows:,} synthetic rows."
    )
    if changed > max(_BY_CHANCE, rows / _REFUSED_FROM):
        raise UnsupportedError(
            f"{finding}\nUse --to onnx or tvm, or train and log the model on float32 rows."
        )
    rounds = any(node.op_type == "Round" for node in branches(graph))
    warnings = (*converted.warnings, *[finding] * bool(changed), *[_LAST_DIGIT] * rounds)
    return converted.model_copy(update={"warnings": warnings})


def _count_changed(job: ConvertJob, converted: Converted, batch: int) -> tuple[int, int]:
    assert job.onnx is not None
    cases = read_cases(job.cases)
    width = sum(array[0].size for array in cases[0].inputs.values())
    rows = _rows_like(cases, min(_ROWS, _MOST_CALLS * batch, _MOST_VALUES // width + 1))
    unguarded = ir.load(job.onnx)
    steps = {node.op_type for node in branches(unguarded.graph)} & _STEPS
    if steps and not any(case.origin in (USER_ORIGIN, "example") for case in cases):
        rows = rounded(rows, np.random.default_rng(0))  # real rows have few decimals
    manifest = converted.model_dump() | {"calling": job.calling.model_dump()}
    # New combinations of values may be such as a guard refuses; those rows are not counted.
    manifest["guards"] = ()
    narrow = Session(OpenVinoRunner(job.folder, manifest), manifest)
    guards.as_output(unguarded.graph)
    RemoveUnusedNodesPass()(unguarded)
    save_working(unguarded, path := job.scratch / "unguarded.onnx")
    exact, feed = open_graph(path)
    scales = {name: scale.whole for name, scale in output_scales(cases).items()}
    # A cent on a small price is an error, however large the other prices are.
    scales |= {name: min(scales[name], 1) for name in _rounded(unguarded.graph) & set(scales)}
    tolerance, changed = job.tolerance, 0
    for start in range(0, count_rows(rows), batch):
        part = take_rows(rows, slice(start, start + batch))
        got, want = narrow.run(part), run_session(exact, feed(part))
        answered = ~want.pop(GUARD_OUTPUT, np.zeros(count_rows(part))).ravel().astype(bool)
        same = [
            np.isclose(got[name], own, tolerance.rtol, tolerance.atol * scales[name], True)
            if name in scales
            else got[name] == own
            for name, own in want.items()
        ]
        differs = ~np.column_stack([own.reshape(len(own), -1) for own in same]).all(axis=1)
        changed += int(np.sum(differs & answered))
    return changed, count_rows(rows)


def _rounded(graph: ir.Graph) -> set[str]:
    """The outputs that are computed from a value that users' code rounds."""
    reached = {node for node in branches(graph) if node.op_type in _ROUNDINGS}
    for node in graph:
        if not reached.isdisjoint(node.predecessors()):
            reached.add(node)
    return {str(output.name) for output in graph.outputs if output.producer() in reached}


def _rows_like(cases: Sequence[Case], count: int) -> Tensors:
    """New rows in the range of the check's. A feature has no more decimals than in real rows."""
    rng = np.random.default_rng(0)
    drawn = join_rows([case.inputs for case in cases if case.origin in ("generated", "shuffled")])
    real = [case.inputs for case in cases if case.origin in (USER_ORIGIN, "example")]
    seen = join_rows(real) if real else drawn
    rows = {}
    for name, array in drawn.items():
        columns = zip(*(a.reshape(len(a), -1).T for a in (array, seen[name])), strict=True)
        features = [_feature_like(own, known, count, rng) for own, known in columns]
        rows[name] = np.stack(features, axis=1).reshape(count, *array.shape[1:])
    return rows


def _feature_like(drawn: np.ndarray, seen: np.ndarray, count: int, rng: np.random.Generator) -> Any:
    values = rng.choice(drawn, count)
    if drawn.dtype != np.float64 or 2 * len(np.unique(drawn)) < len(drawn):
        return values  # perhaps categories, among which a new value would be rejected
    values = values + rng.normal(0, np.nanstd(drawn) / 20, count)
    return with_decimals_of(seen, np.abs(values) if np.nanmin(drawn) >= 0 else values)
