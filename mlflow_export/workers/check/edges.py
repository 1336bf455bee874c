"""Runs one build on the edge rows. What differs becomes a limit, a warning or a refusal."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from mlflow_export.comparison.edges import (
    EdgeJudge,
    Trial,
    breaks,
    differing_kinds,
    spread,
    summary,
    with_fp16_noise,
    within,
)
from mlflow_export.comparison.far_off import far_off_warnings
from mlflow_export.comparison.limits import find_limits, is_past_float64, of_empty_axes
from mlflow_export.comparison.quantized import dequantized
from mlflow_export.comparison.scales import Scales, output_scales
from mlflow_export.errors import summarize
from mlflow_export.jobs.check import CheckJob
from mlflow_export.records.manifest import DYNAMIC, Check, Manifest, Tolerance
from mlflow_export.routes import target_route
from mlflow_export.runtime.runner import Runner
from mlflow_export.runtime.session import Session
from mlflow_export.samples.cases import Case, fitting
from mlflow_export.samples.edges import Edges
from mlflow_export.workers.check.narrow import without_unseen_rejections

# 8 bits are judged on many rows together. One row is held to this, to tell when it is far off.
_ONE_ROW_IN_8_BITS = Tolerance(rtol=0.1, atol=0.2)


def check_edge_rows(
    job: CheckJob,
    runner: Runner,
    manifest: Manifest,
    check: Check,
    ordinary: Sequence[Case],
    edges: Edges,
    scales: Scales,
) -> tuple[Check, Manifest]:
    """Return `check` with the edge rows' verdict, and `manifest` with the limits that it needs."""
    calling = manifest.calling
    cases = fitting(edges.cases, manifest.inputs_by_column, calling.batched)
    if runner.row_limit is not None:
        cases = spread(cases, runner.row_limit - check.rows, calling.batched)
    if job.precision == "fp16":
        cases = with_fp16_noise(cases)
    session = Session(runner, manifest.model_dump())
    tolerance = job.tolerance if job.rule == "each_value" else _ONE_ROW_IN_8_BITS
    alone_too = manifest.inputs[0].shape[:1] == (DYNAMIC,) and not edges.rows_interact
    judge = EdgeJudge(session.run, calling, tolerance, scales, manifest.limits, alone_too)
    if job.rule == "whole":
        cases, real = (
            [replace(case, outputs=dequantized(case.outputs, manifest.outputs)) for case in own]
            for own in (cases, ordinary)
        )
        judge = replace(
            judge,
            run=lambda inputs: dequantized(session.run(inputs), manifest.outputs),
            scales=output_scales(real),
        )
    empty = judge.trials([case for case in cases if _has_empty_axis(case, manifest)])
    if not job.published:
        limits = of_empty_axes([trial for trial in empty if trial.state == "differing"])
        manifest = manifest.model_copy(update={"limits": (*manifest.limits, *limits)})
        empty = within(empty, limits)
    cases = [case for case in cases if not _has_empty_axis(case, manifest)]
    trials = judge.trials(cases)
    is_narrow = not target_route(manifest.target).has_float64
    if is_narrow and job.onnx is not None:
        trials = without_unseen_rejections(trials, job.onnx, ordinary[0], calling.batched)
    is_exact = job.rule == "each_value" and job.precision == "fp32"
    if differing_kinds(trials) and not job.published:
        failed = _runtimes_faults(job, manifest, judge, trials, ordinary[0], is_exact)
        failed, others = (
            [replace(trial, case=_without_dates(trial.case, manifest)) for trial in own]
            for own in (failed, trials)
        )
        usual = [_without_dates(case, manifest) for case in ordinary]
        limits = find_limits(failed, others, usual, is_narrow)
        manifest = manifest.model_copy(update={"limits": (*manifest.limits, *limits)})
        trials = within(trials, limits)
    trials += empty
    warnings = list(check.warnings)
    update: dict[str, object] = {"edges": summary(trials, edges)}
    if (kinds := differing_kinds(trials)) and is_exact:
        problem, outputs = judge.problem(trials)
        update |= {"passed": False, "problem": problem, "outputs": outputs}
    elif kinds:
        warning = (
            f"At this precision the export differs from the source on edge rows of these kinds: "
            f"{', '.join(kinds)}. Use it on rows like those that it was checked on."
        )
        warnings.append(warning)
    if job.rule == "held_out":
        warnings += far_off_warnings(trials, scales)
    if manifest.runner is None and (reasons := _unguarded(runner, manifest, judge, cases)):
        warnings.append(
            f"{reasons[0]} The library gives an answer, so the app must not pass such input; see "
            "`rejected` in export.json."
        )
    return check.model_copy(update=update | {"warnings": tuple(warnings)}), manifest


def _has_empty_axis(case: Case, manifest: Manifest) -> bool:
    specs = (spec for spec in manifest.inputs_by_column if 0 not in spec.shape)
    return any(case.inputs[spec.name].size == 0 for spec in specs)


def _without_dates(case: Case, manifest: Manifest) -> Case:
    """A date's ticks are past every limit on whole numbers, and explain no difference."""
    dates = {spec.name for spec in manifest.inputs_by_column if spec.unit}
    return replace(case, inputs={n: own for n, own in case.inputs.items() if n not in dates})


def _unguarded(
    runner: Runner, manifest: Manifest, judge: EdgeJudge, cases: Sequence[Case]
) -> list[str]:
    """For a target without a loader: the source's reasons to raise that its files do not heed."""
    rejected = [case for case in cases if not case.outputs]
    rows = (
        [row for case in rejected for row in case.each_row()] if judge.calling.batched else rejected
    )
    bare = replace(judge, run=Session(runner, manifest.model_dump() | {"rejected": ()}).run)
    reasons = []
    for limit in {limit.reason: limit for limit in manifest.rejected[:8]}.values():
        tried = list(itertools.islice((row for row in rows if breaks(row, [limit])), 4))
        reasons += [limit.reason] if differing_kinds(bare.trials(tried)) else []
    return reasons


def _runtimes_faults(
    job: CheckJob,
    manifest: Manifest,
    judge: EdgeJudge,
    trials: Sequence[Trial],
    ordinary: Case,
    is_exact: bool,
) -> list[Trial]:
    """The differing rows, unless the graph shows the translation to be wrong on any of them."""
    failed = [trial for trial in trials if trial.state == "differing"]
    if not is_exact:  # rounding explains the others, and they get a warning
        failed = [trial for trial in failed if trial.case.origin == "large_integer"]
    answered = [
        t.case
        for t in failed
        if t.case.outputs and not is_past_float64(_without_dates(t.case, manifest))
    ]
    if job.onnx is None or not answered:
        return failed
    # Not at the top: most checks need no graph, and its imports take longer than a small check.
    from mlflow_export.graphs.onnx.inner_values import graph_as_source

    try:
        graph = graph_as_source(job.onnx, ordinary, manifest.calling.batched)
    except Exception as error:
        print(f"The ONNX graph does not load: {summarize(error)}")
        return []
    retried = replace(judge, run=graph).trials(answered)
    return [] if differing_kinds(retried) else failed
