"""Runs each build of an export on the recorded rows, or on its golden data."""

from __future__ import annotations

from collections.abc import Sequence

from mlflow_export.comparison.edges import gaps
from mlflow_export.comparison.golden import (
    read_golden,
    read_replay,
    read_scales,
    write_golden,
    write_replay,
)
from mlflow_export.comparison.limits import limit_warnings, refusal_warnings
from mlflow_export.comparison.scales import Scales, output_scales
from mlflow_export.comparison.timing import rough_latency_ms
from mlflow_export.errors import ExportError
from mlflow_export.jobs.check import Checked, CheckJob
from mlflow_export.records.manifest import Check, Manifest
from mlflow_export.runtime.runner import Runner
from mlflow_export.runtime.session import Session
from mlflow_export.samples.cases import USER_ORIGIN, Case, fitting, read_cases
from mlflow_export.samples.edges import Edges, read_edges
from mlflow_export.targets.runners import open_runners
from mlflow_export.workers.check.calls import check_calls
from mlflow_export.workers.check.entry_points import check_entry_points
from mlflow_export.workers.check.golden_rows import write_golden_rows
from mlflow_export.workers.check.one_build import Passed, check_build, is_short_of_time
from mlflow_export.workers.check.picture import draw_boxes

_NO_SAMPLES = "No sample has the shape that this export is fixed to, so none was in its check."


def run(job: CheckJob) -> Checked:
    """Run every build of the export. All must pass; the last, the most faithful, is reported."""
    manifest = Manifest.read(job.folder)
    recorded = [] if job.cases is None else read_cases(job.cases)
    cases, scales = _cases(job, manifest, recorded)
    lost_samples = _has_samples(recorded) and not _has_samples(cases)
    edges = Edges() if job.cases is None else read_edges(job.cases)
    checks: list[Check] = []
    runners = open_runners(job.folder, manifest, job.scratch, job.device)
    for runner in runners if job.every_row else ():
        runner.row_limit = None
    if job.published and job.cases is not None and (job.rule == "held_out" or job.accuracy):
        _require_every_row(runners, cases)  # A verdict on fewer would be chance.
    # Those with time for every row go first, since the others may be compared with them.
    in_turn = sorted(runners, key=lambda own: is_short_of_time(own, cases))
    passed: Passed | None = None
    for runner in in_turn:
        check, manifest = check_build(job, runner, manifest, cases, edges, scales, passed)
        if check.passed:
            passed = passed if is_short_of_time(runner, cases) else (runner, check)
            check, manifest = check_entry_points(
                job, runner, manifest, check, cases, edges, scales, passed
            )
        if check.passed and "text" in manifest.details:
            # Not at the top: it needs `tokenizers`, which only such exports do.
            from mlflow_export.workers.check.text import check_text

            check = check_text(job.folder, runner, manifest, check)
        if check.passed and "frames" in manifest.details:
            # Not at the top: the compiler's imports take longer than the check of a small model.
            from mlflow_export.workers.check.frames import check_frames

            check = check_frames(runner, manifest, check, cases)
        checks.append(check)
        if not check.passed:
            break
    else:
        runner, check = runners[-1], checks[in_turn.index(runners[-1])]
    runs = tuple(
        f"{runner.title} ({check.executed_on}): {check.rows} rows, "
        + ("passed" if check.passed else "failed")
        for runner, check in zip(in_turn, checks, strict=False)
        if runner.title
    )
    warnings = [text for own in checks for text in own.warnings]
    warnings += [*([_NO_SAMPLES] if lost_samples else []), *gaps(edges, recorded)]
    warnings += limit_warnings(manifest.limits, manifest.runner is not None)
    warnings += refusal_warnings(manifest)
    # An emulator gets few edge rows, and the twin before it gets them all.
    fullest = max(
        checks if check.passed else [check], key=lambda c: sum(k.compared for k in c.edges)
    )
    measured = [own.accuracy for own in (checks if check.passed else [check]) if own.accuracy]
    check = check.model_copy(
        update={
            "accuracy": max(measured, key=lambda own: own.drop, default=None),
            "runs": runs,
            "warnings": tuple(dict.fromkeys(warnings)),
            "edges": fullest.edges,
            "skipped": tuple(edges.skipped),
        }
    )
    if check.passed:
        check = check_calls(job, _quickest(runners), manifest, check)
    picture = draw_boxes(job, manifest, _quickest(runners) if check.passed else runner)
    if not check.passed:
        return Checked(check=check, picture=picture)
    if job.published and job.cases is not None:
        _require_every_row(
            runners,
            fitting([*cases, *edges.cases], manifest.inputs_by_column, manifest.calling.batched),
        )
    if job.golden is not None and not job.published:
        check = _with_golden(check, job, manifest, _quickest(runners), scales)
    latency_ms = getattr(runner, "latency_ms", None)
    if manifest.runner is not None and runner.executed_on == "host":
        latency_ms = rough_latency_ms(Session(runner, manifest.model_dump()).run, cases)
    not_run = tuple(text for own in runners for text in own.not_run)
    return Checked(
        check=check, latency_ms=latency_ms, limits=manifest.limits, not_run=not_run, picture=picture
    )


def _quickest(runners: Sequence[Runner]) -> Runner:
    """The last that is not emulated, if there is one."""
    return next((own for own in reversed(runners) if own.row_limit is None), runners[-1])


def _require_every_row(runners: Sequence[Runner], cases: Sequence[Case]) -> None:
    """A published export has no host twin to run what an emulator has no time for."""
    rows = sum(case.rows for case in cases)
    if (most := max(runner.row_limit or rows for runner in runners)) < rows:
        raise ExportError(f"Only {most} of the {rows} rows could be run under the emulator.")


def _has_samples(cases: Sequence[Case]) -> bool:
    return any(case.origin.endswith(USER_ORIGIN) for case in cases)


def _cases(
    job: CheckJob, manifest: Manifest, recorded: Sequence[Case]
) -> tuple[list[Case], Scales]:
    if job.cases is None:
        assert manifest.check is not None
        golden = (read_replay if job.rule == "replay" else read_golden)(job.folder)
        return [golden], read_scales(job.folder, golden, manifest.check)
    if not (cases := fitting(recorded, manifest.inputs_by_column, manifest.calling.batched)):
        shapes = ", ".join(f"{spec.name} {spec.shape}" for spec in manifest.inputs_by_column)
        raise ExportError(
            f"The source has no answer for the shapes that this export is fixed to ({shapes}).\n"
            "Choose `shapes` and `batch` that the model accepts; source.log has its objection."
        )
    return cases, output_scales(cases)


def _with_golden(
    check: Check, job: CheckJob, manifest: Manifest, runner: Runner, scales: Scales
) -> Check:
    assert job.golden is not None
    if cases := fitting(
        read_cases(job.golden), manifest.inputs_by_column, manifest.calling.batched
    ):
        write_golden(job.folder, cases, manifest.calling.batched, scales)
        golden = read_golden(job.folder)
        if job.rule == "held_out":
            write_replay(job.folder, Session(runner, manifest.model_dump()).run(golden.inputs))
        write_golden_rows(job.folder, manifest, runner, golden, job.tolerance, scales)
        return check
    warning = (
        "The export has no golden data, because the model accepts only rows made from the "
        "samples, which may be private. To include them: --set check.golden=samples."
    )
    return check.model_copy(update={"warnings": (*check.warnings, warning)})
