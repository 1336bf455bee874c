"""Adds the accuracy that one build loses to its check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mlflow_export.comparison import holdout
from mlflow_export.comparison.accuracy import AccuracyJudge, require_enough
from mlflow_export.comparison.compare import Comparison, unlike_in_form
from mlflow_export.jobs.check import CheckJob
from mlflow_export.records.manifest import Check, Manifest
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case

_WAIVED = (
    "check.agreement=0 waives agreement, so the export may give any class. check.truth and "
    "check.max_drop would bound the accuracy that it loses."
)


def with_accuracy(
    job: CheckJob,
    manifest: Manifest,
    cases: Sequence[Case],
    answers: Sequence[Tensors],
    check: Check,
    comparison: Comparison,
) -> tuple[Check, Comparison]:
    """For int8 it replaces the rule for the outputs that give the class; otherwise it is added."""
    if job.accuracy is None:
        has_labels = any(output.agreement is not None for output in comparison.outputs)
        if job.tolerance.agreement == 0 and job.rule != "replay" and has_labels:
            check = check.model_copy(update={"warnings": (*check.warnings, _WAIVED)})
        return check, comparison
    if unlike_in_form(cases, answers):
        return check, comparison  # which says so
    batched = manifest.calling.batched
    judge = AccuracyJudge(job.accuracy, cases, manifest.outputs, batched)
    require_enough(samples := holdout.user_rows(cases, batched), job.calibrated_on_samples)
    answered = [replace(case, outputs=got) for case, got in zip(cases, answers, strict=True)]
    wanted, given = (
        holdout.judging(own, batched, job.calibrated_on_samples) for own in (cases, answered)
    )
    accuracy = judge.measure(wanted, [row.outputs for row in given])
    if job.rule == "held_out":
        comparison = judge.without_classes(comparison)
    warnings = (*check.warnings, *judge.warnings(accuracy, wanted, samples))
    check = check.model_copy(update={"accuracy": accuracy, "warnings": warnings})
    return check, judge.verdict(accuracy, comparison)
