"""`inputs=packed`: chooses one matrix for the columns of each type."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.records.manifest import TensorSpec


def as_asked(job: ConvertJob, inputs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    """`inputs`, packed if the job's options say so. A matrix has the place of its first column."""
    if job.options.get("inputs") != "packed" or not _is_table(job.inputs):
        return tuple(inputs)
    if not job.calling.batched:
        raise UnsupportedError(
            "This model's rows affect each other or are not its inputs' first axis, so its inputs "
            "are not the columns of a table.\nLeave out inputs=packed."
        )
    groups: dict[object, list[TensorSpec]] = {}
    for spec in inputs:
        kind = (spec.dtype, spec.unit) if _is_column(spec) else spec.name
        groups.setdefault(kind, []).append(spec)
    taken = {spec.name for spec in (*job.inputs, *inputs, *job.outputs)}
    result = []
    for parts in groups.values():
        result.append(_matrix(parts, taken) if _is_column(parts[0]) else parts[0])
        taken.add(result[-1].name)
    return tuple(result)


def _is_table(inputs: Sequence[TensorSpec]) -> bool:
    return any(_is_column(spec) and (spec.columns or len(inputs) > 1) for spec in inputs)


def _is_column(spec: TensorSpec) -> bool:
    return bool(spec.shape) and spec.shape[1:] in ((), (1,)) and spec.quantization is None


def _matrix(parts: Sequence[TensorSpec], taken: Iterable[str]) -> TensorSpec:
    first = parts[0]
    name = f"{'date' if first.unit else first.dtype}_columns"
    while name in taken:
        name += "_"
    return TensorSpec(
        name=name,
        dtype=first.dtype,
        shape=(first.shape[0], len(parts)),
        columns=tuple((part.columns or (part.name,))[0] for part in parts),
        unit=first.unit,
        parts=tuple(parts),
    )
