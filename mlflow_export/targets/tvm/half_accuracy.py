"""Decide whether a library may compute in float16 on the cores that can.

Sums in float16 round far more than float16 weights alone do. They also overflow above 65504, but
the library notices that, and answers such a row in float32.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.comparison import holdout
from mlflow_export.comparison.accuracy import AccuracyJudge, require_enough
from mlflow_export.comparison.compare import compare
from mlflow_export.comparison.edges import EdgeJudge, differing_kinds, with_fp16_noise
from mlflow_export.comparison.scales import output_scales
from mlflow_export.comparison.variation import worst_blur
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.runner import Runner, Tensors
from mlflow_export.runtime.session import Session
from mlflow_export.samples.cases import Case, fitting, read_cases
from mlflow_export.samples.edges import read_edges

_MOST_TOLERANCE_USED = 0.5
"""A twin rounds a little otherwise than a phone, and the app's rows are not the check's."""
_BEYOND_ROUNDING = 100
_MOST_BLUR = 0.2


def objection_to_half(
    job: ConvertJob, manifest: Mapping[str, Any], in_half: Runner, in_single: Runner
) -> str | None:
    """Run all of the check's rows. `in_single` has the same weights, and computes in float32."""
    batched = job.calling.batched
    if not (cases := fitting(read_cases(job.cases), job.inputs, batched)):
        return "there is no row to try it on"
    run, scales = Session(in_half, manifest).run, output_scales(cases)
    answers = [run(case.inputs) for case in cases]
    comparison = compare(cases, answers, job.tolerance, scales)
    used = max(output.tolerance_used or 0 for output in comparison.outputs)
    if _MOST_TOLERANCE_USED < used < _BEYOND_ROUNDING:
        return (
            f"float16 arithmetic uses {used:.0%} of the tolerance (check.rtol and check.atol), and "
            f"may use {_MOST_TOLERANCE_USED:.0%}"
        )
    if comparison.problems or used > _MOST_TOLERANCE_USED:
        return "float16 arithmetic does not give the source's answers"
    single = Session(in_single, manifest).run
    exact = [single(case.inputs) for case in cases]
    if all(map(_is_same, answers, exact)):
        return "float16 arithmetic overflows on ordinary rows"
    in_float = [replace(case, outputs=own) for case, own in zip(cases, exact, strict=True)]
    if (blurred := worst_blur(in_float, answers)).share > _MOST_BLUR:
        return f"in float16 arithmetic, {blurred}"
    outputs = [TensorSpec.model_validate(spec) for spec in manifest["outputs"]]
    if not _keeps_accuracy(job, cases, answers, outputs):
        return "float16 arithmetic comes too near check.max_drop"
    edges = with_fp16_noise(fitting(read_edges(job.cases).cases, job.inputs, batched))
    judge = EdgeJudge(run, job.calling, job.tolerance, scales)
    wrong = [trial.case for trial in judge.trials(edges) if trial.state == "differing"]
    # What is wrong in float32 too is no reason, and the check reports it.
    retried = replace(judge, run=single).trials(wrong)
    mended = [replace(trial, state="differing") for trial in retried if trial.state != "differing"]
    if kinds := ",".join(differing_kinds(mended)):
        return (
            "float16 arithmetic is wrong on edge rows that float32 gets right. If such rows never "
            f"occur, say so with --set check.skip={kinds}"
        )
    return None


def _is_same(in_half: Tensors, in_single: Tensors) -> bool:
    """Floats that are equal to the last bit have come from the same arithmetic."""
    floats = [name for name, own in in_half.items() if own.dtype.kind == "f"]
    return bool(floats) and all(np.array_equal(in_half[name], in_single[name]) for name in floats)


def _keeps_accuracy(
    job: ConvertJob,
    cases: Sequence[Case],
    answers: Sequence[Tensors],
    outputs: Sequence[TensorSpec],
) -> bool:
    if job.accuracy is None:
        return True
    batched = job.calling.batched
    judge = AccuracyJudge(job.accuracy, cases, outputs, batched)
    require_enough(holdout.user_rows(cases, batched), True)
    answered = [replace(case, outputs=got) for case, got in zip(cases, answers, strict=True)]
    wanted, given = (holdout.split(own, batched) for own in (cases, answered))
    tuning = judge.measure(wanted.tuning, [row.outputs for row in given.tuning])
    judging = judge.measure(wanted.judging, [row.outputs for row in given.judging])
    return judge.passes(tuning, with_margin=True) and judge.passes(judging)
