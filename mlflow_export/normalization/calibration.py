"""Score statistics from the model's answers to the user's samples. Never thresholds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mlflow_export.errors import UsageError
from mlflow_export.normalization.postprocess import anomaly_outputs, highest_per_row
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.runner import Tensors


def calibrate(answers: Sequence[Tensors], outputs: Sequence[TensorSpec]) -> dict[str, Any]:
    """Compute them as anomalib does. Those of logarithms need scores that are above zero."""
    score, heat = anomaly_outputs(outputs)
    if (scored := score or heat) is None:
        raise UsageError(
            "normalization.calibrate needs an output with one score or one map for each row, and "
            f"cannot tell which of {[spec.name for spec in outputs]} that is.\n"
            "Name it pred_score or anomaly_map in the model's signature."
        )
    scores = np.concatenate([highest_per_row(answer[scored.name]) for answer in answers])
    if not (np.isfinite(scores).all() and np.ptp(scores) > 0):
        raise UsageError(
            f"normalization.calibrate needs finite scores that differ, and '{scored.name}' runs "
            f"from {scores.min():g} to {scores.max():g} on the {len(scores)} samples.\n"
            "Pass more, and more varied, samples."
        )
    statistics = {"min": scores.min(), "max": scores.max()} | _of_logarithms(scores, "image")
    if heat is not None:
        maps = np.concatenate([answer[heat.name] for answer in answers]).astype(np.float64)
        if score is not None:
            statistics |= {"image_min": scores.min(), "image_max": scores.max()}
        statistics |= {"min": np.nanmin(maps), "max": np.nanmax(maps)}
        planes = maps.reshape(len(maps), *(size for size in maps.shape[1:] if size != 1))
        statistics |= _of_logarithms(planes, "pixel")
    return {key: value.tolist() for key, value in statistics.items()}


def _of_logarithms(values: np.ndarray, level: str) -> dict[str, Any]:
    if not (values > 0).all():
        return {}
    logarithms = np.log(values)
    std = logarithms.std(axis=0, ddof=1)
    return {f"{level}_mean": logarithms.mean(axis=0), f"{level}_std": std} if std.all() else {}
