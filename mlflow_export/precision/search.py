"""Lowers the precision of as many layers as the tolerance allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlflow_export.comparison import holdout
from mlflow_export.comparison.accuracy import AccuracyJudge
from mlflow_export.comparison.compare import compare, unlike_in_form
from mlflow_export.comparison.quantized import compare_quantized, relative_error
from mlflow_export.comparison.scales import output_scales
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.precision.layers import Layer
from mlflow_export.records.manifest import Tolerance
from mlflow_export.runtime.features import Features
from mlflow_export.runtime.packing import unpacked
from mlflow_export.runtime.runner import Runner, Tensors
from mlflow_export.runtime.session import Session
from mlflow_export.samples.cases import USER_ORIGIN, Case, fitting, read_cases

Write = Callable[[Sequence[Layer], Sequence[Tensors]], None]
"""Writes the export with these layers lowered, calibrated on these inputs."""

_MAX_GROUPS = 24
_RANKING_ROWS = 16
_LEAST_SHARE = 0.25
_CLEAR_GAIN = 0.85


def lower_precision(
    job: ConvertJob,
    converted: Converted,
    layers: Sequence[Layer],
    write: Write,
    runner: type[Runner],
    finer: Write | None = None,
) -> Converted:
    """Leave the export in the job's folder, with as few layers in float as it takes.

    Where nothing passes, the closest attempt is left, and the check refuses it with its figures.
    `finer` writes the same layers more exactly, at a cost in speed. It is used if that helps.
    """
    precision = job.precision
    trials = _Trials(job, converted, write, runner)
    best = last = trials.attempt(layers)
    if finer and not best.comfortable:
        trials.write = finer
        last = trials.attempt(layers)
        if last.comfortable or last.passed > best.passed or last.error < _CLEAR_GAIN * best.error:
            best = last
        else:
            trials.write = write
    if not best.comfortable and len(layers) > 1:
        groups = trials.most_sensitive_first(layers)
        for kept in _growing_counts(len(groups)):
            lowered = [layer for group in groups[kept:] for layer in group]
            if 2 * len(lowered) < len(layers) and _share(layers, lowered) < _LEAST_SHARE:
                break  # it would be the fp32 export under another name
            last = trials.attempt(lowered)
            if last.beats(best):
                best = last
            if best.comfortable or (best.passed and _share(layers, last.lowered) < 0.7):
                break
    if best is not last:
        trials.write(best.lowered, trials.calibration)
    in_float = [layer.name for layer in layers if layer not in best.lowered]
    share = _share(layers, best.lowered)
    warning = (
        f"{len(in_float)} of {len(layers)} layers, with {1 - share:.1%} of the weights, stay in "
        f"float32, because the answers strayed too far with them in {precision}."
    )
    return converted.model_copy(
        update={
            "details": converted.details | {"precision": precision, "kept_in_float": in_float},
            "warnings": (*converted.warnings, *([warning] if in_float else [])),
        }
    )


def calibration_feeds(job: ConvertJob) -> list[Tensors]:
    """The inputs that an int8 export is calibrated on, as the source takes them."""
    cases, batched = _cases(job), job.calling.batched
    rows = holdout.split(cases, batched).calibration
    if job.rule == "whole":  # A quantized source's exports are judged on the synthetic rows too.
        for case in (case for case in cases if case.origin != USER_ORIGIN):
            rows += case.each_row() if batched else [case]
    return holdout.feeds(rows, job.inputs[0].shape[0] if batched else 1)


def _cases(job: ConvertJob) -> list[Case]:
    """Those that the check runs, so that both hold out the same rows."""
    return fitting(read_cases(job.cases), job.inputs, job.calling.batched)


@dataclass(frozen=True)
class _Attempt:
    lowered: Sequence[Layer]
    passed: bool
    comfortable: bool
    """It passed with room to spare, as it must to pass on other rows too."""
    error: float

    def beats(self, smaller: _Attempt) -> bool:
        if smaller.passed:
            return self.comfortable
        return self.passed or self.error < smaller.error


class _Trials:
    """Writes candidates and runs them, on rows other than those that are held out to judge."""

    def __init__(
        self, job: ConvertJob, converted: Converted, write: Write, runner: type[Runner]
    ) -> None:
        self._job, self.write, self._runner = job, write, runner
        self._manifest = converted.model_dump()
        self._manifest["calling"] = job.calling.model_dump()
        self._cases = _cases(job)
        self._scales = output_scales(self._cases)
        self.calibration: list[Tensors] = []
        batched = job.calling.batched
        self._judge = job.accuracy and AccuracyJudge(
            job.accuracy, self._cases, job.outputs, batched
        )
        if job.precision == "fp16" and self._judge:
            others = [case for case in self._cases if case.origin != USER_ORIGIN]
            self._cases = [*holdout.split(self._cases, batched).tuning, *others]
        if job.precision == "int8":
            self._cases = holdout.split(self._cases, batched).tuning
            self.calibration = calibration_feeds(job)
            if made := self._manifest["graph_inputs"]:
                features = Features(self._manifest["inputs"], made)
                self.calibration = [unpacked(features.compute(f), made) for f in self.calibration]

    def attempt(self, lowered: Sequence[Layer]) -> _Attempt:
        self.write(lowered, self.calibration)
        answers = self._run(self._cases)
        attempt = _Attempt(
            lowered,
            passed=self._passes(answers, with_margin=False),
            comfortable=self._passes(answers, with_margin=True),
            error=relative_error(self._cases, answers),
        )
        print(f"{len(lowered)} layers lowered: error {attempt.error:.3g}, passed {attempt.passed}")
        return attempt

    def most_sensitive_first(self, layers: Sequence[Layer]) -> list[Sequence[Layer]]:
        """Lower one group of neighbours at a time; of two that hurt alike, the smaller is first."""
        step = math.ceil(len(layers) / _MAX_GROUPS)
        groups = [layers[start : start + step] for start in range(0, len(layers), step)]
        cases = self._cases[:_RANKING_ROWS]
        harm = []
        for group in groups:
            self.write(group, self.calibration[:_RANKING_ROWS])
            harm.append(relative_error(cases, self._run(cases)) / _share(layers, group) ** 0.25)
        return [groups[index] for index in sorted(range(len(groups)), key=lambda i: -harm[i])]

    def _run(self, cases: Sequence[Case]) -> list[Tensors]:
        session = Session(self._runner(self._job.folder, self._manifest), self._manifest)
        return [session.run(case.inputs) for case in cases]

    def _passes(self, answers: Sequence[Tensors], with_margin: bool) -> bool:
        job, cases, judge = self._job, self._cases, self._judge
        tolerance = _with_margin(job.tolerance) if with_margin else job.tolerance
        if unlike_in_form(cases, answers):
            return False
        if judge and not judge.passes(judge.measure(cases, answers), with_margin):
            return False
        if job.rule == "each_value":
            return not compare(cases, answers, tolerance, self._scales).problems
        classes = len(job.metadata.get("labels", ())) or None
        comparison = compare_quantized(cases, answers, tolerance, classes, self._scales)
        return not (judge.without_classes(comparison) if judge else comparison).problems


def _with_margin(tolerance: Tolerance) -> Tolerance:
    agreement = tolerance.agreement and (1 + tolerance.agreement) / 2
    return Tolerance(rtol=0.8 * tolerance.rtol, atol=0.8 * tolerance.atol, agreement=agreement)


def _growing_counts(groups: int) -> list[int]:
    """1, 2, 4 and so on, up to all but one."""
    return sorted({min(1 << power, groups - 1) for power in range(groups.bit_length() + 1)})


def _share(layers: Sequence[Layer], part: Sequence[Layer]) -> float:
    return sum(layer.weights for layer in part) / sum(layer.weights for layer in layers)
