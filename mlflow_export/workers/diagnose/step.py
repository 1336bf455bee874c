"""The diagnosing worker: is the ONNX graph wrong, or what the target made of it?"""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mlflow_export.comparison.compare import compare
from mlflow_export.comparison.edges import EdgeJudge, differing_kinds
from mlflow_export.comparison.scales import output_scales
from mlflow_export.errors import summarize
from mlflow_export.graphs.onnx.builder import PRODUCER
from mlflow_export.graphs.onnx.inner_values import graph_as_source, onnx_values
from mlflow_export.graphs.onnx.splits import choosing_nodes
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.jobs.diagnose import Diagnosis, DiagnosisJob, Probe
from mlflow_export.records.manifest import Manifest, Tolerance
from mlflow_export.routes import target_route
from mlflow_export.runtime.batching import take_rows
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case, fitting, read_cases
from mlflow_export.samples.edges import read_edges
from mlflow_export.system import dotted
from mlflow_export.workers.diagnose.suspects import suspect


def run(job: DiagnosisJob) -> Diagnosis:
    conversion = job.conversion
    assert conversion.onnx is not None
    manifest = Manifest.read(conversion.folder)
    cases = read_cases(conversion.cases)
    model = ir.load(conversion.onnx)
    edges = read_edges(conversion.cases).cases
    row = _case_of(job.row, [*cases, *edges], manifest)
    inputs = _one_call(row, manifest)
    is_edge = any(case.origin == row.origin for case in edges)
    if agrees := _graph_agrees(conversion, cases, row if is_edge else None):
        finding = _divergence(job, model, inputs)
    else:
        finding = (
            "The ONNX step itself is at fault: the ONNX graph made from the source, from which "
            "this target starts, already differs from the source."
        )
        if is_edge:
            usual = [_one_call(case, manifest) for case in _ordinary_rows(cases, manifest)]
            finding = f"{finding} {suspect(model, inputs, usual, conversion.scratch)}".rstrip()
    cause = _likely_cause(model, narrowed=agrees and not target_route(job.target).has_float64)
    return Diagnosis(finding=f"{finding}\n{cause}" if cause else finding)


def _likely_cause(model: ir.Model, narrowed: bool) -> str | None:
    """Trees and neighbours turn a difference in the last bit into another answer."""
    nodes = choosing_nodes(model.graph) if model.producer_name == PRODUCER else {}
    for node, estimator in nodes.items():
        if narrowed and any(value.dtype == ir.DataType.DOUBLE for value in model.graph.inputs):
            return (
                f"The likely cause: this target rounds float64 to float32, which can change what "
                f"{estimator} chooses. Use --to onnx or tvm."
            )
        if node.op_type == "TopK":
            return (
                f"The likely cause: {estimator} has neighbours at the same distance, and picks "
                "one by the state of its search. Scaling the features makes such ties rare."
            )
    return None


def _divergence(job: DiagnosisJob, model: ir.Model, inputs: Tensors) -> str:
    conversion = job.conversion
    assert conversion.onnx is not None
    if (probe_name := target_route(job.target).probe) is None:
        return "The ONNX graph is right, so the fault is in what this target made of it."
    producers = {v.name: node for node in model.graph for v in node.outputs if v.name}
    try:
        wanted = onnx_values(conversion.onnx, list(producers), inputs, conversion.scratch)
    except Exception as error:
        return f"The ONNX graph raises as the source does: {summarize(error, 300)}"

    def agrees(name: str, got: np.ndarray) -> bool:
        return _agrees(got, wanted[name], conversion.tolerance)

    probe: Probe = dotted.load(probe_name)
    first = probe(conversion, wanted, inputs, agrees)
    if first is None:
        return "The ONNX graph is right, and no single operator could be shown to diverge."
    node = producers[first]
    return (
        f"The ONNX graph is right. The first operator whose output diverges from it is "
        f"{node.op_type} (node {list(model.graph).index(node)}, output '{first}')."
    )


def _graph_agrees(job: ConvertJob, cases: Sequence[Case], edge: Case | None) -> bool:
    """On the edge row that failed, if one did; else on the ordinary rows."""
    assert job.onnx is not None
    # The graph is in full precision, so a variant's wider tolerance would hide its fault.
    is_own = job.precision == "fp32" or job.rule == "whole"  # A quantized source's graph rounds.
    tolerance = job.tolerance if is_own else DEFAULT_TOLERANCES["fp32"]
    usable = fitting(cases, job.inputs, job.calling.batched)
    try:
        graph = graph_as_source(job.onnx, usable[0], job.calling.batched)
    except Exception as error:
        print(f"The ONNX graph fails: {error}")
        return False
    judge = EdgeJudge(graph, job.calling, tolerance, output_scales(usable))
    return not differing_kinds(judge.trials(usable if edge is None else [edge]))


def _case_of(row: str | None, cases: Sequence[Case], manifest: Manifest) -> Case:
    """The row of that name, or else the first; its whole call, where rows affect each other."""
    batched = manifest.calling.batched
    cases = fitting(cases, manifest.inputs_by_column, batched)
    chosen, index = cases[0], 0
    if match := re.fullmatch(r"(.+)\[(\d+)\]", row or ""):
        for case in cases:
            if case.origin == match[1] and 0 <= int(match[2]) - case.first_row < case.rows:
                chosen, index = case, int(match[2]) - case.first_row
    return chosen.part(index, index + 1) if batched else chosen


def _ordinary_rows(cases: Sequence[Case], manifest: Manifest) -> list[Case]:
    batched = manifest.calling.batched
    usable = fitting(cases, manifest.inputs_by_column, batched)[:3]
    return [row for case in usable for row in case.head(4).each_row()] if batched else usable


def _one_call(case: Case, manifest: Manifest) -> Tensors:
    if not manifest.calling.batched:
        return case.inputs
    return take_rows(case.inputs, np.zeros(max(manifest.inputs[0].shape[0], 1), int))


def _agrees(got: np.ndarray, want: np.ndarray, tolerance: Tolerance) -> bool:
    """A value that the target has laid out or typed otherwise cannot be judged, and passes."""
    if got.shape != want.shape or want.dtype.kind not in "biuf" or got.dtype.kind not in "biuf":
        return True
    case = Case("", 0, {"value": want.ravel()[None]}, {"value": want.astype(float).ravel()[None]})
    return not compare([case], [{"value": got.astype(float).ravel()[None]}], tolerance).problems
