"""Finds by trial an input that a module accepts. A signature may promise more than it takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.fit import has_rows
from mlflow_export.sources.torch.network import Network, to_tensors

TRACED_ROWS = 2  # with one, capture takes the batch for a constant
_OPEN_SIZES = (32, 64, 224, 8)


@dataclass(frozen=True)
class Trial:
    """A call that worked."""

    inputs: tuple[TensorSpec, ...]
    """With the types that it took, and its batch where it took no other."""
    arrays: Tensors
    answer: Any


def first_accepted(
    network: Network, inputs: tuple[TensorSpec, ...], example: Tensors | None
) -> Trial | Exception:
    """Return the first call that works, or else the first call's error."""
    errors = []
    for specs, arrays in _candidates(inputs, example):
        try:
            with torch.no_grad():
                return Trial(specs, arrays, network.answer(*to_tensors(arrays)))
        except Exception as error:
            errors.append(error)
    return errors[0]


def with_batch(inputs: Sequence[TensorSpec], batch: int) -> tuple[TensorSpec, ...]:
    return tuple(spec.model_copy(update={"shape": (batch, *spec.shape[1:])}) for spec in inputs)


def has_open_batch(inputs: Sequence[TensorSpec]) -> bool:
    return has_rows(inputs) and inputs[0].shape[0] == DYNAMIC


def _candidates(
    inputs: tuple[TensorSpec, ...], example: Tensors | None
) -> Iterator[tuple[tuple[TensorSpec, ...], Tensors]]:
    # NumPy's float64 gets into signatures and sample files of models that take only float32.
    narrowed = tuple(
        spec.model_copy(update={"dtype": "float32"}) if spec.dtype == "float64" else spec
        for spec in inputs
    )
    batches = [DYNAMIC]
    if has_open_batch(inputs):
        batches += dict.fromkeys([1, *(len(array) for array in (example or {}).values())])
    for batch in batches:
        for typed in dict.fromkeys((inputs, narrowed)):
            specs = typed if batch == DYNAMIC else with_batch(typed, batch)
            for shapes in dict.fromkeys(_shapes(specs, example, size) for size in _OPEN_SIZES):
                yield specs, _filled(specs, shapes, example)


def _shapes(
    inputs: Sequence[TensorSpec], example: Tensors | None, open_size: int
) -> tuple[tuple[int, ...], ...]:
    shapes = []
    for spec in inputs:
        seen = example[spec.name].shape if example else (open_size,) * len(spec.shape)
        if has_open_batch(inputs):
            seen = (TRACED_ROWS, *seen[1:])
        sizes = zip(spec.shape, seen, strict=True)
        shapes.append(tuple(size if own == DYNAMIC else own for own, size in sizes))
    return tuple(shapes)


def _filled(
    inputs: Sequence[TensorSpec], shapes: Sequence[tuple[int, ...]], example: Tensors | None
) -> Tensors:
    """The example's rows over again, or else ones: valid as indices, masks and lengths."""
    return {
        spec.name: np.resize(example[spec.name] if example else 1, shape).astype(spec.dtype)
        for spec, shape in zip(inputs, shapes, strict=True)
    }
