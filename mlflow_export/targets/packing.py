"""`inputs=packed`: chooses one matrix for the columns of each type."""

from __future__ import annotations

from collections.abc import Container, Sequence

from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.records.manifest import GraphInput, TensorSpec


def as_asked(job: ConvertJob, inputs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    """`inputs`, packed if the job's options say so. A matrix has the place of its first column."""
    if not _packs(job):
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


def graph_inputs_as_asked(
    job: ConvertJob, inputs: Sequence[TensorSpec], graph_inputs: tuple[GraphInput, ...] | None
) -> tuple[GraphInput, ...] | None:
    """`inputs` are from `as_asked`. The graph takes those of which it reads a column, and the
    columns that the loader computes in one more matrix for each type."""
    if graph_inputs is None or not _packs(job):
        return graph_inputs
    read = {spec.name for spec in graph_inputs if not spec.features}
    result = [
        GraphInput(**dict(spec))
        for spec in inputs
        if any(part.name in read for part in spec.parts or (spec,))
    ]
    groups: dict[str, list[GraphInput]] = {}
    for spec in (spec for spec in graph_inputs if spec.features):
        (groups.setdefault(spec.dtype, []) if _is_column(spec) else result).append(spec)
    taken = {spec.name for spec in (*job.inputs, *inputs, *graph_inputs, *job.outputs)}
    for dtype, parts in groups.items():
        matrix = GraphInput(
            name=_unused(f"{dtype}_features", taken),
            dtype=dtype,
            shape=(parts[0].shape[0], len(parts)),
            parts=tuple(TensorSpec(name=own.name, dtype=dtype, shape=own.shape) for own in parts),
            features=tuple(feature for part in parts for feature in part.features or ()),
        )
        result.append(matrix)
    return tuple(result)


def _packs(job: ConvertJob) -> bool:
    is_table = any(_is_column(s) and (s.columns or len(job.inputs) > 1) for s in job.inputs)
    return is_table and job.options.get("inputs") == "packed"


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _is_column(spec: TensorSpec) -> bool:
    return bool(spec.shape) and spec.shape[1:] in ((), (1,)) and spec.quantization is None


def _matrix(parts: Sequence[TensorSpec], taken: Container[str]) -> TensorSpec:
    first = parts[0]
    return TensorSpec(
        name=_unused(f"{'date' if first.unit else first.dtype}_columns", taken),
        dtype=first.dtype,
        shape=(first.shape[0], len(parts)),
        columns=tuple((part.columns or (part.name,))[0] for part in parts),
        unit=first.unit,
        parts=tuple(parts),
    )
