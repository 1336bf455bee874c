"""Asks the source and its graph at sizes that the graph was not made for."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mlflow_export.comparison.compare import differing_rows
from mlflow_export.comparison.scales import output_scales
from mlflow_export.errors import summarize
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.inner_values import graph_as_source
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.records.manifest import DYNAMIC
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case
from mlflow_export.sources.contract import Adapter, Axes
from mlflow_export.workers.record.edges.sizes import resized
from mlflow_export.workers.record.recorder import Recorder

_MOST_VALUES = 1 << 25  # that the source is asked about
_LONGEST_COMPARED = 4200  # attention in a graph takes memory by the square of this
_RAMPS = ((1, 3), (3, 1))

Sizes = dict[tuple[str, int], int]


@dataclass(frozen=True)
class Outcome:
    is_harmless: bool
    """At each size tried, the source raises or the graph gives its answers."""
    differing: Case | None = None
    """The call that the graph gets wrong; None if it was too large to compare."""
    rejected: Tensors | None = None
    """A call for which the source raises, if it does for all."""


class SizeTrials:
    def __init__(self, adapter: Adapter, recorder: Recorder, graph: ir.Model, scratch: Path):
        self._adapter, self._recorder = adapter, recorder
        self._graph, self._scratch = graph, scratch
        drawn = next((case for case in recorder.cases if case.rows > 1), recorder.cases[0])
        self.base = (drawn.head(2) if recorder.batched else drawn).inputs

    def with_alike(self, axes: Axes) -> Iterable[Axes]:
        """`axes`; and they together with those of other inputs that may have to be as long."""
        lengths = {self.base[name].shape[axis] for name, axis in axes if axis}
        others = tuple(
            (spec.name, axis)
            for spec in self._adapter.inputs
            for axis, size in enumerate(spec.shape)
            if axis and size == DYNAMIC and self.base[spec.name].shape[axis] in lengths
            if all(spec.name != name for name, _ in axes)
        )
        return dict.fromkeys((axes, axes + others))

    def outcome(self, tried: Iterable[Sizes]) -> Outcome:
        rng, rejected, answers = np.random.default_rng(0), None, False
        for number, sizes in enumerate(tried):
            values = sum(
                math.prod(sizes.get((name, axis), own) for axis, own in enumerate(array.shape))
                for name, array in self.base.items()
            )
            if values > _MOST_VALUES:
                return Outcome(is_harmless=number > 0)
            for ramp in _RAMPS:
                inputs = _with_ramp(resized(self.base, sizes, rng), sizes, ramp)
                try:
                    case = Case("sizes", 0, inputs, self._recorder.call(inputs))
                except Exception as error:
                    print(f"The model rejects the sizes {sizes}: {summarize(error)}")
                    rejected = inputs
                    break
                if max(sizes.values()) > _LONGEST_COMPARED:
                    return Outcome(is_harmless=False)
                if not self._agrees(case):
                    return Outcome(is_harmless=False, differing=case)
                answers = True
        return Outcome(is_harmless=True, rejected=None if answers else rejected)

    def graph_answers(self, inputs: Tensors) -> Tensors | None:
        try:
            return self._opened(inputs)
        except Exception as error:
            print(f"The graph fails at sizes that it was not made for: {summarize(error)}")
            return None

    def _agrees(self, case: Case) -> bool:
        if (found := self.graph_answers(case.inputs)) is None:
            return False
        scales = output_scales(self._recorder.cases)
        return not differing_rows(case, found, DEFAULT_TOLERANCES["fp32"], scales).any()

    @functools.cached_property
    def _opened(self) -> Callable[[Tensors], Tensors]:
        save_working(self._graph, path := self._scratch / "bounded.onnx")
        return graph_as_source(path, self._recorder.cases[0], self._recorder.batched)


def _with_ramp(inputs: Tensors, sizes: Sizes, ramp: tuple[int, int]) -> Tensors:
    """Steps that are all alike would hide from a maximum or a mean that some were cut off."""
    inputs = dict(inputs)
    for (name, axis), size in sizes.items():
        if (array := inputs[name]).dtype.kind == "f":
            factors = np.linspace(*ramp, size).reshape(-1, *[1] * (array.ndim - axis - 1))
            inputs[name] = array * factors.astype(array.dtype)
    return inputs
