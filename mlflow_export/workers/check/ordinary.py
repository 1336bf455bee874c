"""Runs one build on the ordinary rows, and judges it by the rule that the job names."""

from __future__ import annotations

import json
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mlflow_export.comparison import holdout
from mlflow_export.comparison.compare import Comparison, compare, different_form
from mlflow_export.comparison.golden import read_golden
from mlflow_export.comparison.quantized import (
    between_builds,
    compare_closely,
    compare_quantized,
    compare_replayed,
    dequantized,
)
from mlflow_export.comparison.scales import Scales
from mlflow_export.comparison.variation import blur_warnings, typical_row_warnings
from mlflow_export.errors import ExportError, summarize
from mlflow_export.jobs.check import CheckJob
from mlflow_export.records.manifest import CHECK_REVISION, Check, Manifest
from mlflow_export.routes import target_route
from mlflow_export.runtime.runner import Runner, Tensors
from mlflow_export.runtime.session import Session
from mlflow_export.samples.cases import Case
from mlflow_export.workers.check.accuracy import with_accuracy

_ENOUGH_ROWS = 100


def check_ordinary_rows(
    job: CheckJob, runner: Runner, manifest: Manifest, cases: Sequence[Case], scales: Scales
) -> Check:
    tolerance, rule = job.tolerance, job.rule
    if runner.row_limit is not None:
        cases = first_rows(cases, runner.row_limit, manifest.calling.batched)
    session = Session(runner, manifest.model_dump())
    check = Check.model_validate(
        {
            "executed_on": runner.executed_on,
            "rows": sum(case.rows for case in cases),
            "max_abs_error": None,
            "batch_sizes": sorted({case.rows for case in cases}),
            "tolerance": tolerance,
            "revision": manifest.check.revision
            if manifest.check and job.cases is None
            else CHECK_REVISION,
        }
    )
    answers = []
    for case in cases:
        try:
            answers.append(session.run(case.inputs))
        except ExportError:
            raise
        except Exception as error:
            traceback.print_exc()
            problem = (
                f"The export fails on a batch of {case.rows} that the source answers "
                f"({case.origin} rows): {summarize(error)}"
            )
            return check.model_copy(update={"passed": False, "problem": problem})
    if rule == "each_value":
        comparison = compare(cases, answers, tolerance, scales)
        if job.precision == "fp16" and not comparison.problems:
            check = check.model_copy(update={"warnings": tuple(blur_warnings(cases, answers))})
    elif rule == "whole":
        real = [replace(c, outputs=dequantized(c.outputs, manifest.outputs)) for c in cases]
        answers = [dequantized(answer, manifest.outputs) for answer in answers]
        comparison = compare_closely(real, answers, tolerance)
    elif rule == "replay":
        if target_route(manifest.target).runners is not None:
            golden = first_rows([read_golden(job.folder)], cases[0].rows, manifest.calling.batched)
            tolerance = between_builds(tolerance, golden, [cases[0].outputs])
        comparison = compare_replayed(cases[0], answers[0], tolerance, scales)
    else:
        check, comparison = _judge_held_out(job, check, cases, answers, manifest, scales)
    check, comparison = with_accuracy(job, manifest, cases, answers, check, comparison)
    return check.model_copy(
        update={
            "passed": not comparison.problems,
            "problem": "\n".join(comparison.problems) or None,
            "max_abs_error": comparison.max_abs_error,
            "outputs": comparison.outputs,
        }
    )


def _judge_held_out(
    job: CheckJob,
    check: Check,
    cases: Sequence[Case],
    answers: Sequence[Tensors],
    manifest: Manifest,
    scales: Scales,
) -> tuple[Check, Comparison]:
    """Every answer must have the source's form; values count on the held-out samples alone."""
    if problems := [p for name in cases[0].outputs if (p := different_form(name, cases, answers))]:
        return check, Comparison((), tuple(problems))
    answered = [replace(case, outputs=got) for case, got in zip(cases, answers, strict=True)]
    batched = manifest.calling.batched
    wanted, given = (
        holdout.judging(own, batched, job.calibrated_on_samples) for own in (cases, answered)
    )
    rows = sum(case.rows for case in wanted)
    few = f"int8 was judged on only {rows} rows, which proves little. Pass a few hundred samples."
    answers = [case.outputs for case in given]
    warnings = (*([few] if rows < _ENOUGH_ROWS else []), *typical_row_warnings(wanted, answers))
    return (
        check.model_copy(update={"rows": rows, "warnings": warnings}),
        compare_quantized(wanted, answers, job.tolerance, _count_labels(job.folder), scales),
    )


def first_rows(cases: Sequence[Case], limit: int, batched: bool) -> list[Case]:
    chosen: list[Case] = []
    for case in cases:
        if limit > 0:
            chosen.append(case.head(limit) if batched else case)
            limit -= case.rows
    return chosen


def _count_labels(folder: Path) -> int | None:
    path = folder / "meta_data.json"
    labels = json.loads(path.read_text("utf-8")).get("labels") if path.exists() else None
    return len(labels) if labels else None
