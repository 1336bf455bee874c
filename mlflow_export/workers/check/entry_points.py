"""Checks a build's other ways to an answer, such as a compiled library's `run_batch`."""

from __future__ import annotations

from collections.abc import Sequence

from mlflow_export.comparison.scales import Scales
from mlflow_export.jobs.check import CheckJob
from mlflow_export.records.manifest import Check, Manifest
from mlflow_export.runtime.runner import Runner
from mlflow_export.samples.cases import Case
from mlflow_export.samples.edges import Edges
from mlflow_export.workers.check.one_build import Passed, check_build


def check_entry_points(
    job: CheckJob,
    runner: Runner,
    manifest: Manifest,
    passed: Check,
    cases: Sequence[Case],
    edges: Edges,
    scales: Scales,
    fullest: Passed | None,
) -> tuple[Check, Manifest]:
    """Return the check of the first that fails, or else `passed`, which is the runner's own."""
    for other in runner.other_entry_points():
        check, manifest = check_build(job, other, manifest, cases, edges, scales, fullest)
        if not check.passed:
            problem = f"{check.problem}\nThese answers came from the library's `{other.title}`."
            return check.model_copy(update={"problem": problem}), manifest
    return passed, manifest
