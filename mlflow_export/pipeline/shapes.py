"""Fixes the inputs' shapes for a target that compiles for one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from mlflow_export.errors import UnsupportedError, UsageError, suggest
from mlflow_export.jobs.target_options import FixedShapeOptions
from mlflow_export.records.manifest import DYNAMIC, Limit, TensorSpec
from mlflow_export.runtime.limits import outside


def fix_shapes(
    inputs: Sequence[TensorSpec], options: FixedShapeOptions, batched: bool
) -> tuple[TensorSpec, ...]:
    """Apply `shapes` and `batch`. Sizes that they leave open stay dynamic."""
    declared = {spec.name: spec.shape for spec in inputs}
    for name, shape in options.shapes.items():
        if name not in declared:
            raise UsageError(f"`shapes` names no input '{name}'. {suggest(name, declared)}")
        if len(shape) != len(declared[name]) or any(
            own not in (DYNAMIC, size) for own, size in zip(declared[name], shape, strict=True)
        ):
            raise UnsupportedError(
                f"Input '{name}' has the shape {declared[name]}, which cannot be fixed to {shape}."
                "\nGive the whole shape, batch first, and change only the sizes that are -1."
            )
    batch = _chosen_batch(declared, options, batched)
    shapes = {
        name: options.shapes.get(name) or ((batch, *own[1:]) if own[:1] == (DYNAMIC,) else own)
        for name, own in declared.items()
    }
    return tuple(spec.model_copy(update={"shape": shapes[spec.name]}) for spec in inputs)


def _chosen_batch(
    declared: Mapping[str, tuple[int, ...]], options: FixedShapeOptions, batched: bool
) -> int:
    if not batched:
        return options.batch
    sizes = {shape[0] for shape in (*declared.values(), *options.shapes.values())} - {DYNAMIC}
    sizes |= {options.batch} - {1}
    if len(sizes) > 1:
        raise UnsupportedError(
            f"The batch is fixed at more than one size ({sorted(sizes)}) by the model, `batch` and "
            "`shapes`.\nMake them agree; to free a model's batch, log it with a dynamic one."
        )
    return sizes.pop() if sizes else 1


def open_limits(limits: Sequence[Limit], inputs: Sequence[TensorSpec]) -> tuple[Limit, ...]:
    """The limits on sizes that a caller can still break. A fixed size must keep to its own."""
    shapes, kept = {spec.name: spec.shape for spec in inputs}, []
    for limit in limits:
        shape, other = shapes[limit.input], limit.over_axis or limit.times_axis or limit.axis or 0
        if not limit.axis or DYNAMIC in (
            size := shape[limit.axis],
            shape[other],
        ):
            kept.append(limit)
        elif outside(vars(limit), np.broadcast_to(0, np.abs(shape))).any():
            raise UnsupportedError(
                f"Input '{limit.input}' cannot have the size {size} on axis {limit.axis}. "
                f"{limit.reason}\nLog the model with an input example of that size."
            )
    return tuple(kept)
