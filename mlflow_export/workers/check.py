"""The checking worker: open the written files afresh, with the runner that users get."""

from __future__ import annotations

import json
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mlflow_export.comparison import holdout
from mlflow_export.comparison.compare import Comparison, compare, different_form, output_scales
from mlflow_export.comparison.golden import read_golden, read_replay, write_golden, write_replay
from mlflow_export.comparison.quantized import (
    compare_closely,
    compare_quantized,
    compare_replayed,
    dequantized,
)
from mlflow_export.comparison.timing import rough_latency_ms
from mlflow_export.errors import ExportError, summarize
from mlflow_export.jobs.check import Checked, CheckJob
from mlflow_export.jobs.check_options import Rule
from mlflow_export.records.manifest import CHECK_REVISION, Check, Manifest, Tolerance
from mlflow_export.runtime.runner import Runner, Tensors
from mlflow_export.runtime.session import Session
from mlflow_export.samples.cases import USER_ORIGIN, Case, fitting, read_cases
from mlflow_export.targets.runners import open_runners

_ENOUGH_ROWS = 100
_NO_SAMPLES = "No sample has the shape that this export is fixed to, so none was in its check."


def run(job: CheckJob) -> Checked:
    """Run every build of the export. All must pass; the last, the most faithful, is reported."""
    manifest = Manifest.read(job.folder)
    recorded = [] if job.cases is None else read_cases(job.cases)
    cases, scales = _cases(job, manifest, recorded)
    lost_samples = _has_samples(recorded) and not _has_samples(cases)
    classes = None if job.rule == "each_value" else _count_labels(job.folder)
    checks: list[Check] = []
    for runner in (runners := open_runners(job.folder, manifest, job.scratch, job.device)):
        checks.append(
            check_runner(runner, manifest, cases, job.rule, job.tolerance, scales, classes)
        )
        if not checks[-1].passed:
            break
    runs = tuple(
        f"{runner.title} ({check.executed_on}): {check.rows} rows, "
        + ("passed" if check.passed else "failed")
        for runner, check in zip(runners, checks, strict=False)
        if runner.title
    )
    warnings = (*checks[-1].warnings, *([_NO_SAMPLES] if lost_samples else []))
    check = checks[-1].model_copy(update={"runs": runs, "warnings": warnings})
    if not check.passed:
        return Checked(check=check)
    if job.golden is not None:
        check = _with_golden(check, job, manifest, runner)
    latency_ms = getattr(runner, "latency_ms", None)
    if manifest.runner is not None:
        latency_ms = rough_latency_ms(Session(runner, manifest.model_dump()).run, cases)
    return Checked(check=check, latency_ms=latency_ms)


def check_runner(
    runner: Runner,
    manifest: Manifest,
    cases: Sequence[Case],
    rule: Rule,
    tolerance: Tolerance,
    scales: Mapping[str, float] | None = None,
    classes: int | None = None,
) -> Check:
    scales = output_scales(cases) if scales is None else scales
    if runner.row_limit is not None:
        cases = _first_rows(cases, runner.row_limit, manifest.calling.batched)
    session = Session(runner, manifest.model_dump())
    check = Check.model_validate(
        {
            "executed_on": runner.executed_on,
            "rows": sum(case.rows for case in cases),
            "max_abs_error": None,
            "batch_sizes": sorted({case.rows for case in cases}),
            "tolerance": tolerance,
            "revision": CHECK_REVISION,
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
    elif rule == "whole":
        real = [replace(c, outputs=dequantized(c.outputs, manifest.outputs)) for c in cases]
        answers = [dequantized(answer, manifest.outputs) for answer in answers]
        comparison = compare_closely(real, answers, tolerance)
    elif rule == "replay":
        comparison = compare_replayed(cases[0], answers[0], tolerance)
    else:
        check, comparison = _judge_held_out(check, cases, answers, manifest, tolerance, classes)
    return check.model_copy(
        update={
            "passed": not comparison.problems,
            "problem": "\n".join(comparison.problems) or None,
            "max_abs_error": comparison.max_abs_error,
            "outputs": comparison.outputs,
        }
    )


def _judge_held_out(
    check: Check,
    cases: Sequence[Case],
    answers: Sequence[Tensors],
    manifest: Manifest,
    tolerance: Tolerance,
    classes: int | None,
) -> tuple[Check, Comparison]:
    """Every answer must have the source's form; values count on the held-out samples alone."""
    if problems := [p for name in cases[0].outputs if (p := different_form(name, cases, answers))]:
        return check, Comparison((), tuple(problems))
    answered = [replace(case, outputs=got) for case, got in zip(cases, answers, strict=True)]
    wanted, given = (holdout.split(c, manifest.calling.batched).judging for c in (cases, answered))
    rows = sum(case.rows for case in wanted)
    few = f"int8 was judged on only {rows} rows, which proves little. Pass a few hundred samples."
    return (
        check.model_copy(update={"rows": rows, "warnings": (few,) if rows < _ENOUGH_ROWS else ()}),
        compare_quantized(wanted, [case.outputs for case in given], tolerance, classes),
    )


def _count_labels(folder: Path) -> int | None:
    path = folder / "meta_data.json"
    labels = json.loads(path.read_text("utf-8")).get("labels") if path.exists() else None
    return len(labels) if labels else None


def _has_samples(cases: Sequence[Case]) -> bool:
    return any(case.origin.endswith(USER_ORIGIN) for case in cases)


def _cases(
    job: CheckJob, manifest: Manifest, recorded: Sequence[Case]
) -> tuple[list[Case], dict[str, float]]:
    if job.cases is None:
        # Golden rows are few; they are held to the scales that the export passed with.
        cases = [(read_replay if job.rule == "replay" else read_golden)(job.folder)]
        passed = manifest.check.outputs if manifest.check else ()
        return cases, output_scales(cases) | {o.name: o.scale for o in passed if o.scale}
    if not (cases := fitting(recorded, manifest.inputs, manifest.calling.batched)):
        shapes = ", ".join(f"{spec.name} {spec.shape}" for spec in manifest.inputs)
        raise ExportError(
            f"The source has no answer for the shapes that this export is fixed to ({shapes}).\n"
            "Choose `shapes` and `batch` that the model accepts; source.log has its objection."
        )
    return cases, output_scales(cases)


def _first_rows(cases: Sequence[Case], limit: int, batched: bool) -> list[Case]:
    chosen: list[Case] = []
    for case in cases:
        if limit > 0:
            chosen.append(case.head(limit) if batched else case)
            limit -= case.rows
    return chosen


def _with_golden(check: Check, job: CheckJob, manifest: Manifest, runner: Runner) -> Check:
    assert job.golden is not None
    if cases := fitting(read_cases(job.golden), manifest.inputs, manifest.calling.batched):
        write_golden(job.folder, cases, manifest.calling.batched)
        if job.rule == "held_out":
            session = Session(runner, manifest.model_dump())
            write_replay(job.folder, session.run(read_golden(job.folder).inputs))
        return check
    warning = (
        "The export has no golden data, because the model accepts only rows made from the "
        "samples, which may be private. To include them: --set check.golden=samples."
    )
    return check.model_copy(update={"warnings": (*check.warnings, warning)})
