"""Decide whether a library with Winograd convolutions is accurate enough to keep.

Winograd's transforms add and subtract neighbouring values before multiplying, so they round more
than the source does, most of all where inputs are large and the filters cancel them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from mlflow_export.comparison.compare import compare
from mlflow_export.comparison.edges import EdgeJudge, differing_kinds, spread
from mlflow_export.comparison.scales import output_scales
from mlflow_export.compiler import Program
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.runtime.runner import Runner
from mlflow_export.runtime.session import Session, shape_fits
from mlflow_export.samples.cases import fitting, read_cases
from mlflow_export.samples.edges import read_edges

_MOST_TOLERANCE_USED = 0.5
"""These are a few of the check's rows, so they must pass with room to spare."""


def uses_winograd(program: Program) -> bool:
    steps = (step for variant in program.variants for step in variant.steps)
    return any(step.label.startswith("Winograd") for step in steps)


def is_accurate(
    job: ConvertJob, converted: Converted, open_runner: Callable[[Mapping[str, Any]], Runner]
) -> bool:
    """Run a row of each call, and the large edge rows. `open_runner` takes a manifest."""
    batched = job.calling.batched
    cases = [
        case
        for case in read_cases(job.cases)
        if all(shape_fits(case.inputs[s.name].shape, s.shape, batched) for s in job.inputs)
    ]
    if not cases:
        return True  # The check says what is wrong.
    probes = [case.head(1) if batched else case for case in cases]
    manifest = converted.model_dump(mode="json") | {"calling": job.calling.model_dump()}
    session, scales = Session(runner := open_runner(manifest), manifest), output_scales(cases)
    answers = [session.run(case.inputs) for case in probes]
    comparison = compare(probes, answers, job.tolerance, scales)
    used = max(output.tolerance_used or 0 for output in comparison.outputs)
    if comparison.problems or used > _MOST_TOLERANCE_USED:
        return False
    # The rounding of one huge value spreads over its whole tile.
    large = [
        case for case in read_edges(job.cases).cases if case.origin == "large" and case.outputs
    ]
    large = fitting(large, job.inputs, batched)
    large = large if runner.row_limit is None else spread(large, runner.row_limit, batched)
    judge = EdgeJudge(session.run, job.calling, job.tolerance, scales)
    return not differing_kinds(judge.trials(large))
