"""The shapes that targets will be fixed to, at which the source is recorded too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.samples.fit import has_rows

Shapes = Mapping[str, tuple[int, ...]]


def whole_shapes(
    given: Sequence[Shapes], batches: Sequence[int], inputs: Sequence[TensorSpec]
) -> Sequence[Shapes]:
    """Where inputs share no first axis, as with a GRU's state, `batch` is part of the shapes."""
    if has_rows(inputs):
        return given
    lone = [s for s in inputs if s.shape[:1] == (DYNAMIC,) and DYNAMIC not in s.shape[1:]]
    return [
        {spec.name: (batch, *spec.shape[1:]) for spec in lone} | dict(shapes)
        for shapes in given or ([{}] if lone else [])
        for batch in batches
    ]
