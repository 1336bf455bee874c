"""Compares the export's pyfunc, around torch in place of the graph, with the source's own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.errors import MismatchError, summarize
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.runtime.batching import run_in_batches
from mlflow_export.runtime.prepared import Prepared, Run
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.calls import Call, plain, same_answer

Predict = Callable[[pd.DataFrame], Any]

ADVICE = (
    "Log the model without such settings, or log its network with mlflow.pytorch to export that "
    "alone."
)

_USUAL = DEFAULT_TOLERANCES["fp32"]
_SHAKES = 6


def same_tensors(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> bool:
    return all(
        name in ours and ours[name].shape == row.shape and np.allclose(ours[name], row, 0, 1e-4)
        for name, row in theirs.items()
    )


def answered(
    calls: Sequence[Call],
    source: Predict | None,
    around: Prepared,
    network: Run,
    warnings: list[str],
) -> list[Call]:
    """The calls that the source accepts, with its answers. Without a source, with `around`'s."""
    run, kept, rejection = _remembering(network), [], None
    ours = functools.partial(around.predict, run, params=None)
    for call in calls:
        try:
            theirs = plain((source or ours)(call.data))
        except Exception as error:
            rejection = rejection or error
            continue
        if not same_answer(plain(ours(call.data)), theirs, _USUAL.rtol):
            raise MismatchError(
                "The export's pyfunc would not answer as the source's does (settings: "
                f"{around.settings['options']}).\n{ADVICE}"
            )
        shaken = (around.predict(_shaken(run, seed), call.data, None) for seed in range(_SHAKES))
        steady = all(same_answer(plain(answer), theirs, _USUAL.rtol) for answer in shaken)
        kept.append(replace(call, answer=theirs if steady else None))
    if not kept and rejection is not None:
        warnings.append(
            f"The source's pyfunc rejects plain input ({summarize(rejection, 200)}), so the "
            "export's was not compared with it."
        )
    return kept or list(calls[:1])


def _remembering(network: Run) -> Run:
    """One row at a time, as a pipeline runs, so that near ties fall the same way."""
    known: dict[bytes, Tensors] = {}

    def one(row: Tensors) -> Tensors:
        if (key := b"".join(array.tobytes() for array in row.values())) not in known:
            known[key] = network(row)
        return known[key]

    return lambda rows: run_in_batches(one, rows, 1)


def _shaken(run: Run, seed: int) -> Run:
    """With errors that the check allows a graph. They show an answer that rests on a near tie."""
    rng = np.random.default_rng(seed)

    def shake(array: np.ndarray) -> np.ndarray:
        if array.dtype.kind != "f":
            return array
        size = _USUAL.atol * np.abs(array[np.isfinite(array)]).max(initial=0)
        return array + rng.uniform(-size, size, array.shape).astype(array.dtype)

    return lambda rows: {name: shake(array) for name, array in run(rows).items()}
