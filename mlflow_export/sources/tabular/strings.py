"""The strings that production sends, and that training rarely had."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.batching import count_rows, take_rows
from mlflow_export.runtime.blanks import RESERVED
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.generate import UNSEEN_CATEGORY, Cell

_MOST_COLUMNS = 40


def awkward_strings(
    rows: Tensors, inputs: Sequence[TensorSpec], choices: Mapping[Cell, Sequence[Any]]
) -> Tensors | None:
    """Variants of `rows` with one such string in each, for every string column in turn.

    The columns whose categories the model knows come first, for when there are too many.
    """
    columns = [
        (spec, index)
        for spec in inputs
        if spec.dtype == "string"
        for index in range(math.prod(spec.shape[1:]))
    ]
    columns.sort(key=lambda column: (column[0].name, column[1]) not in choices)
    changes = [
        (spec.name, index, text)
        for spec, index in columns[:_MOST_COLUMNS]
        for text in _variants(spec, choices.get((spec.name, index), ()))
    ]
    if not changes:
        return None
    varied = take_rows(rows, np.arange(len(changes)) % count_rows(rows))
    varied = {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in varied.items()}
    for row, (name, index, text) in enumerate(changes):
        varied[name].reshape(len(changes), -1)[row, index] = text
    return {name: a.astype(str) if a.dtype.kind == "O" else a for name, a in varied.items()}


def _variants(spec: TensorSpec, known: Sequence[Any]) -> list[str]:
    """Where the model looks for no blank, the reserved spellings show that it treats all alike."""
    blanks = spec.blanks.model_dump() if spec.blanks else {**RESERVED, "nan": ""}
    word = next((str(text) for text in known[::-1] if text not in blanks.values()), "word")
    near = (word.swapcase(), f" {word}", f"{word} ", f"{word}\u00a0\n")
    return [*blanks.values(), " ", "\t", *near, "nan", "None", UNSEEN_CATEGORY]
