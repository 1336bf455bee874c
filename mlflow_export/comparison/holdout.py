"""Which of the user's rows shape an int8 export, and which are held back to judge it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.errors import UsageError
from mlflow_export.runtime.batching import join_rows
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import USER_ORIGIN, Case

_SEED = 8
_MIN_ROWS = 4
_MAX_CALIBRATION_ROWS = 300


@dataclass(frozen=True)
class Holdout:
    """The user's rows in shuffled order, each a case of its own."""

    tuning: list[Case]
    """For the converter: to calibrate on, and to choose the layers that stay in float."""
    judging: list[Case]
    """For the check alone."""

    @property
    def calibration(self) -> list[Case]:
        return self.tuning[:_MAX_CALIBRATION_ROWS]


def user_rows(cases: Sequence[Case], batched: bool) -> list[Case]:
    own = [case for case in cases if case.origin == USER_ORIGIN]
    return [row for case in own for row in case.each_row()] if batched else own


def split(cases: Sequence[Case], batched: bool) -> Holdout:
    """Halve the user's rows, in the same way in every process.

    They are shuffled first, because samples often come sorted by class.
    """
    rows = user_rows(cases, batched)
    if len(rows) < _MIN_ROWS:
        raise UsageError(
            f"int8 is calibrated on one half of the samples and judged on the other, which takes "
            f"at least {_MIN_ROWS} rows, and there are {len(rows)}.\n"
            "Pass a few hundred real rows with --samples."
        )
    shuffled = [rows[index] for index in np.random.default_rng(_SEED).permutation(len(rows))]
    return Holdout(tuning=shuffled[: len(rows) // 2], judging=shuffled[len(rows) // 2 :])


def judging(cases: Sequence[Case], batched: bool, calibrated_on_them: bool) -> list[Case]:
    """The rows that judge an export: all of the user's, if it has never seen them."""
    return split(cases, batched).judging if calibrated_on_them else user_rows(cases, batched)


def count_different(rows: Sequence[Case]) -> int:
    contents = (b"".join(array.tobytes() for array in row.inputs.values()) for row in rows)
    return len({hashlib.sha256(content).digest() for content in contents})


def feeds(rows: Sequence[Case], batch: int) -> list[Tensors]:
    """The rows' inputs as a graph takes them: one by one, or in calls of its fixed `batch`."""
    if batch <= 1 or rows[0].rows == batch:
        return [row.inputs for row in rows]
    return [
        join_rows([rows[index % len(rows)].inputs for index in range(start, start + batch)])
        for start in range(0, len(rows), batch)
    ]
