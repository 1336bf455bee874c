"""Checks one build, or one of its functions, on as many rows as it has time for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mlflow_export.comparison.quantized import between_builds, compare_replayed, dequantized
from mlflow_export.comparison.scales import Scales, output_scales
from mlflow_export.errors import ExportError, summarize
from mlflow_export.jobs.check import CheckJob
from mlflow_export.records.manifest import Check, Manifest
from mlflow_export.runtime.runner import Runner
from mlflow_export.runtime.session import Session
from mlflow_export.samples.cases import USER_ORIGIN, Case, join_cases
from mlflow_export.samples.edges import Edges
from mlflow_export.workers.check.edges import check_edge_rows
from mlflow_export.workers.check.ordinary import check_ordinary_rows, first_rows

Passed = tuple[Runner, Check]
"""A build that has passed on every row, and its check."""


def is_short_of_time(runner: Runner, cases: Sequence[Case]) -> bool:
    return runner.row_limit is not None and runner.row_limit < sum(case.rows for case in cases)


def check_build(
    job: CheckJob,
    runner: Runner,
    manifest: Manifest,
    cases: Sequence[Case],
    edges: Edges,
    scales: Scales,
    passed: Passed | None,
) -> tuple[Check, Manifest]:
    """8 bits and accuracy are judged on many rows together, so for those `passed` stands in."""
    if is_short_of_time(runner, cases):
        if passed is not None and job.rule in ("held_out", "whole"):
            return _check_beside(job, runner, manifest, cases, passed), manifest
        job = job.model_copy(update={"accuracy": None})
    check = check_ordinary_rows(job, runner, manifest, cases, scales)
    if check.passed and job.cases is not None:
        return check_edge_rows(job, runner, manifest, check, cases, edges, scales)
    return check, manifest


def _check_beside(
    job: CheckJob, runner: Runner, manifest: Manifest, cases: Sequence[Case], passed: Passed
) -> Check:
    """Require the answers of the build that has passed, on a few rows."""
    assert runner.row_limit is not None
    (other, verdict), batched = passed, manifest.calling.batched
    samples_first = sorted(cases, key=lambda case: case.origin != USER_ORIGIN)
    few = first_rows(samples_first, runner.row_limit, batched)
    few = [join_cases(few)] if batched else few
    rows = sum(case.rows for case in few)
    check = verdict.model_copy(update={"executed_on": runner.executed_on, "rows": rows})
    sessions = [Session(own, manifest.model_dump()) for own in (other, runner)]
    real = [replace(case, outputs=dequantized(case.outputs, manifest.outputs)) for case in cases]
    scales = output_scales(real)
    for case in few:
        try:
            want, got = (dequantized(own.run(case.inputs), manifest.outputs) for own in sessions)
        except ExportError:
            raise
        except Exception as error:
            problem = f"The export fails on rows that the source answers: {summarize(error)}"
            return check.model_copy(update={"passed": False, "problem": problem})
        tolerance = job.tolerance
        if job.rule == "held_out":
            tolerance = between_builds(tolerance, [case], [want])
        comparison = compare_replayed(replace(case, outputs=want), got, tolerance, scales)
        if comparison.problems:
            problem = (
                f"Two builds of the export give different answers: {runner.title}, and "
                f"{other.title or 'the library'}, which has passed. This is a fault in "
                "mlflow-export, so please report it."
            )
            failure = {"passed": False, "problem": problem, "outputs": comparison.outputs}
            return check.model_copy(update=failure | {"max_abs_error": comparison.max_abs_error})
    return check
