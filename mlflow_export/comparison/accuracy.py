"""Judges an fp16 or int8 export by the accuracy that it loses on labelled samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from mlflow_export.comparison.compare import Comparison
from mlflow_export.comparison.holdout import count_different
from mlflow_export.comparison.quantized import dequantized
from mlflow_export.errors import UsageError
from mlflow_export.jobs.accuracy import AccuracyBar, Truth
from mlflow_export.records.manifest import Accuracy, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import USER_ORIGIN, Case

if TYPE_CHECKING:
    from mlflow_export.comparison.classes import ClassOutput

CONFIDENCE = 0.95
LEAST_ROWS = 20
"""Of those that judge."""
_LEAST_DIFFERENT = 0.75
_LIKE_A_PERCENTAGE = 0.1


class AccuracyJudge:
    """Raises `UsageError` where the true answers cannot judge this model."""

    def __init__(
        self, bar: AccuracyBar, cases: Sequence[Case], specs: Sequence[TensorSpec], batched: bool
    ) -> None:
        # Not at the top: it brings pandas, which most checks and converters do without.
        from mlflow_export.comparison.classes import find_class_outputs

        self._bar, self._specs, self._truth = bar, specs, Truth.read(bar.truth)
        self._outputs = find_class_outputs(self._real(cases), self._truth, batched)

    def measure(self, rows: Sequence[Case], answers: Sequence[Tensors]) -> Accuracy:
        """On the samples among `rows`. Of a label and its scores, the worse counts."""
        pairs = [pair for pair in zip(rows, answers, strict=True) if pair[0].origin == USER_ORIGIN]
        wanted = self._real([row for row, _ in pairs])
        given = self._real([replace(row, outputs=answer) for row, answer in pairs])
        measured = [self._measure(output, wanted, given) for output in self._outputs]
        least = min(accuracy.agreement for accuracy in measured)
        return max(measured, key=lambda own: own.drop).model_copy(update={"agreement": least})

    def passes(self, accuracy: Accuracy, with_margin: bool = False) -> bool:
        """The margin is one standard error, so that it is likely to pass on other rows too."""
        most, least = self._bar.max_drop, self._bar.agreement
        if with_margin:
            error = math.sqrt(accuracy.lost + accuracy.gained) / accuracy.rows
            most, least = most - error, least and (1 + least) / 2
        return accuracy.drop <= most + 1e-12 and accuracy.agreement >= least - 1e-12

    def without_classes(self, comparison: Comparison) -> Comparison:
        """`comparison`, less what it holds against the outputs that accuracy judges."""
        names = {output.name for output in self._outputs}
        failed = [output.name for output in comparison.outputs if not output.passed]
        problems = zip(failed, comparison.problems, strict=True)
        waived = {"passed": True, "tolerance_used": None}
        return Comparison(
            tuple(
                o.model_copy(update=waived) if o.name in names else o for o in comparison.outputs
            ),
            tuple(problem for name, problem in problems if name not in names),
        )

    def verdict(self, accuracy: Accuracy, comparison: Comparison) -> Comparison:
        """`comparison`, with the accuracy's verdict added."""
        if self.passes(accuracy):
            return comparison
        problem = (
            f"Output '{accuracy.output}' loses {_points(accuracy.drop)} of accuracy, and "
            f"check.max_drop allows {_points(accuracy.max_drop)}. Of {accuracy.rows} held-out "
            f"samples, the source gets {accuracy.source:.1%} right and the export "
            f"{accuracy.export:.1%}; {_interval(accuracy)}. Use a higher precision."
        )
        if accuracy.drop <= accuracy.max_drop + 1e-12:
            problem = (
                f"The export gives the source's class for {accuracy.agreement:.1%} of "
                f"{accuracy.rows} held-out samples, and check.agreement asks for "
                f"{self._bar.agreement:.1%}. Without that option, accuracy alone decides."
            )
        outputs = tuple(
            output.model_copy(update={"passed": False})
            if output.name == accuracy.output
            else output
            for output in comparison.outputs
        )
        return Comparison(outputs, (*comparison.problems, problem))

    def warnings(
        self, accuracy: Accuracy, rows: Sequence[Case], samples: Sequence[Case]
    ) -> list[str]:
        """`rows` are those of the `samples` that `accuracy` was measured on."""
        first, warnings = self._outputs[0], []
        if accuracy.drop <= accuracy.max_drop + 1e-12 < accuracy.high:
            warnings.append(
                f"The export may lose more than check.max_drop, {_points(accuracy.max_drop)} of "
                f"accuracy: it lost {_points(accuracy.drop)} on {accuracy.rows} held-out samples, "
                f"and {_interval(accuracy)}. More labelled samples would narrow that."
            )
        commonest = np.bincount(first.true_classes(rows)).max() / accuracy.rows
        if accuracy.source - commonest <= accuracy.max_drop:
            warnings.append(
                f"An export that always gave the commonest class would pass too: it would get "
                f"{commonest:.1%} right, and the source gets {accuracy.source:.1%}. Lower "
                "check.max_drop (0.01 is one point), or pass more samples of the other classes."
            )
        if accuracy.max_drop >= _LIKE_A_PERCENTAGE and accuracy.drop > accuracy.max_drop / 100:
            warnings.append(
                f"check.max_drop={accuracy.max_drop:g} allows {_points(accuracy.max_drop)} of "
                f"accuracy, and the export lost {_points(accuracy.drop)}. If you meant a "
                f"percentage, write {accuracy.max_drop:g}%."
            )
        if (different := count_different(samples)) < _LEAST_DIFFERENT * len(samples):
            warnings.append(
                f"Only {different:,} of the {len(samples):,} samples are different rows. Copies "
                "are not held out from each other, and make the confidence interval too narrow."
            )
        if first.by_folder_order:
            warnings.append(
                "The model has no names for its classes, so they were taken to be the samples' "
                "folders in sorted order. --labels FILE gives their order."
            )
        return warnings

    def _real(self, cases: Sequence[Case]) -> list[Case]:
        return [replace(case, outputs=dequantized(case.outputs, self._specs)) for case in cases]

    def _measure(
        self, output: ClassOutput, wanted: Sequence[Case], given: Sequence[Case]
    ) -> Accuracy:
        true, before, after = output.true_classes(wanted), *map(output.classes, (wanted, given))
        lost = int(np.sum((before == true) & (after != true)))
        gained = int(np.sum((before != true) & (after == true)))
        low, high = paired_interval(lost, gained, len(true))
        return Accuracy(
            truth=self._truth.column,
            output=output.name,
            rows=len(true),
            source=float(np.mean(before == true)),
            export=float(np.mean(after == true)),
            lost=lost,
            gained=gained,
            drop=(lost - gained) / len(true),
            low=low,
            high=high,
            confidence=CONFIDENCE,
            max_drop=self._bar.max_drop,
            agreement=float(np.mean(before == after)),
        )


def require_enough(samples: Sequence[Case], halved: bool) -> None:
    if (rows := count_different(samples)) < (least := LEAST_ROWS * (1 + halved)):
        raise UsageError(
            f"Accuracy is measured on {'the held-out half of ' * halved}the samples, which takes "
            f"at least {least} different rows, and there are {rows}.\n"
            "Pass a few hundred with --samples."
        )


def paired_interval(lost: int, gained: int, rows: int) -> tuple[float, float]:
    """Tango's score interval for the drop, `(lost - gained) / rows`.

    Unlike Wald's or a bootstrap's, it does not shrink to a point where no row changes.
    """
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)

    def is_plausible(drop: float) -> bool:
        linear = (2 * rows - lost + gained) * drop - lost - gained
        root = math.sqrt(max(linear**2 + 8 * rows * gained * drop * (1 - drop), 0))
        gaining = (root - linear) / (4 * rows)  # the likeliest share, given this drop
        variance = rows * (2 * gaining + drop * (1 - drop))
        return (lost - gained - rows * drop) ** 2 <= z**2 * variance

    def end(outside: float) -> float:
        inside = (lost - gained) / rows
        for _ in range(50):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if is_plausible(middle) else (inside, middle)
        return inside

    return end(-1.0), end(1.0)


def _points(share: float) -> str:
    return f"{100 * share:.2f} points"


def _interval(accuracy: Accuracy) -> str:
    return (
        f"the loss's {accuracy.confidence:.0%} confidence interval is {100 * accuracy.low:.2f} to "
        f"{_points(accuracy.high)}"
    )
