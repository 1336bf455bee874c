"""Makes a limit of each bound on a size past which the graph is not shown to be right."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mlflow_export.comparison.compare import differing_rows
from mlflow_export.comparison.scales import output_scales
from mlflow_export.errors import summarize
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.inner_values import graph_as_source
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.records.manifest import DYNAMIC, Limit
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case
from mlflow_export.sources.contract import Adapter, SizeBound
from mlflow_export.workers.record.edges.sizes import resized
from mlflow_export.workers.record.recorder import Recorder

_MOST_VALUES = 1 << 25  # that the source is asked about
_LONGEST_COMPARED = 4200  # attention in a graph takes memory by the square of this
_RAMPS = ((1, 3), (3, 1))

Sizes = dict[tuple[str, int], int]


def size_limits(
    adapter: Adapter, recorder: Recorder, graph: ir.Model, scratch: Path
) -> tuple[Limit, ...]:
    @functools.cache
    def opened() -> Callable[[Tensors], Tensors]:
        save_working(graph, path := scratch / "bounded.onnx")
        return graph_as_source(path, recorder.cases[0], recorder.batched)

    def agrees(case: Case) -> bool:
        try:
            found, scales = opened()(case.inputs), output_scales(recorder.cases)
            return not differing_rows(case, found, DEFAULT_TOLERANCES["fp32"], scales).any()
        except Exception as error:
            print(f"The graph fails past a bound on its sizes: {summarize(error)}")
            return False

    limits = [
        _limit(bound, name, axis)
        for bound in adapter.size_bounds()
        if not _is_harmless(bound, adapter, recorder, agrees)
        for name, axis in bound.axes
    ]
    return tuple(dict.fromkeys(limits))


def _is_harmless(
    bound: SizeBound, adapter: Adapter, recorder: Recorder, agrees: Callable[[Case], bool]
) -> bool:
    """Whether, at the sizes tried past it, the source raises or the graph gives its answers."""
    drawn = next((case for case in recorder.cases if case.rows > 1), recorder.cases[0])
    base = (drawn.head(2) if recorder.batched else drawn).inputs
    rng = np.random.default_rng(0)
    for number, sizes in enumerate(_sizes_past(bound, adapter, base)):
        values = sum(
            math.prod(sizes.get((name, axis), own) for axis, own in enumerate(array.shape))
            for name, array in base.items()
        )
        if values > _MOST_VALUES:
            return number > 0
        for ramp in _RAMPS:
            inputs = _with_ramp(resized(base, sizes, rng), sizes, ramp)
            try:
                case = Case("sizes", 0, inputs, recorder.call(inputs))
            except Exception as error:
                print(f"The model rejects the sizes {sizes}: {summarize(error)}")
                break
            if max(sizes.values()) > _LONGEST_COMPARED or not agrees(case):
                return False
    return True


def _sizes_past(bound: SizeBound, adapter: Adapter, base: Tensors) -> Iterator[Sizes]:
    """Just past the bound and far past it; also with the axes that may have to be as long."""
    lengths = {base[name].shape[axis] for name, axis in bound.axes if axis}
    alike = [
        (spec.name, axis)
        for spec in adapter.inputs
        for axis, size in enumerate(spec.shape)
        if axis and size == DYNAMIC and base[spec.name].shape[axis] in lengths
    ]
    names = {name for name, _ in bound.axes}
    others = tuple(place for place in alike if place[0] not in names)
    size, usual = bound.size, max(lengths, default=1)
    # `table[:length]` is bounded one short of the table, so the next size shows no branch. A
    # multiple of the usual size suits a model that takes only whole patches.
    above = (size + 2, (2 * size // usual + 1) * usual)
    for past in above if bound.is_upper else (size - 1, size // 2):
        for axes in dict.fromkeys((bound.axes, bound.axes + others)):
            yield dict.fromkeys(axes, past)


def _with_ramp(inputs: Tensors, sizes: Sizes, ramp: tuple[int, int]) -> Tensors:
    """Steps that are all alike would hide from a maximum or a mean that some were cut off."""
    inputs = dict(inputs)
    for (name, axis), size in sizes.items():
        if (array := inputs[name]).dtype.kind == "f":
            factors = np.linspace(*ramp, size).reshape(-1, *[1] * (array.ndim - axis - 1))
            inputs[name] = array * factors.astype(array.dtype)
    return inputs


def _limit(bound: SizeBound, name: str, axis: int) -> Limit:
    field, side = ("high", "up to") if bound.is_upper else ("low", "from")
    reason = (
        f"The model's code branches on a size, and the export holds only the branch for sizes "
        f"{side} {bound.size:,}."
    )
    return Limit.model_validate({"input": name, "axis": axis, "reason": reason, field: bound.size})
