"""`inputs=packed`: a matrix with `parts` stands for those inputs, a column each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .runner import Tensors

Spec = Mapping[str, Any]


def by_column(specs: Sequence[Spec]) -> list[Spec]:
    return [part for spec in specs for part in spec.get("parts") or [spec]]


def packed(tensors: Tensors, specs: Sequence[Spec]) -> Tensors:
    """Put each matrix in place of its parts. Other tensors stay."""
    result = dict(tensors)
    for spec in specs:
        if parts := spec.get("parts"):
            result[spec["name"]] = np.column_stack([result.pop(part["name"]) for part in parts])
    return result


def unpacked(tensors: Tensors, specs: Sequence[Spec]) -> Tensors:
    result = dict(tensors)
    for spec in specs:
        if parts := spec.get("parts"):
            for part, column in zip(parts, result.pop(spec["name"]).T, strict=True):
                result[part["name"]] = column.reshape(-1, *part["shape"][1:])
    return result
