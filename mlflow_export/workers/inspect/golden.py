"""Writes inputs and a model's answers to them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from mlflow_export.errors import ExportError, UsageError, summarize
from mlflow_export.jobs.inspect import GOLDEN_FILES, Fill
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import write_npz


def filled(seeded: Tensors, fill: Fill) -> Tensors:
    return seeded if fill == "seeded" else {n: np.ones_like(a) for n, a in seeded.items()}


def write_golden(folder: Path, inputs: Tensors, call: Callable[[Tensors], Tensors]) -> None:
    try:
        outputs = call(inputs)
    except ExportError:
        raise
    except Exception as error:
        raise UsageError(
            f"The model rejects these inputs ({summarize(error, 300)}).\n"
            "Pass rows that it accepts with --samples FILE."
        ) from error
    for name, tensors in zip(GOLDEN_FILES, (inputs, outputs), strict=True):
        write_npz(folder / name, tensors)
