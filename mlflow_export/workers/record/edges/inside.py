"""Looks inside the source's graph, to aim edge rows and to see which of them are unspecified."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mlflow_export.errors import summarize
from mlflow_export.graphs.onnx import sites
from mlflow_export.graphs.onnx.inner_values import value_reader
from mlflow_export.runtime.batching import take_rows
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case
from mlflow_export.sources.contract import Adapter


class Inside:
    def __init__(self, model: ir.Model | None, adapter: Adapter, batch: int, scratch: Path):
        """`model` is None where there is no graph to be had. `batch` pads a row, if above one."""
        self._model, self._batch, self._scratch = model, batch, scratch
        drop_nan = () if adapter.passes_nan_on else (*sites.MAY_DROP_NAN, *adapter.also_drop_nan)
        self._adapter, self._drop_nan = adapter, drop_nan
        self.sites = [] if model is None else sites.find_sites(model.graph)
        self._open = [] if model is None else sites.open_ended(model.graph, drop_nan)
        self._open_if_finite = [] if model is None else sites.open_ended(model.graph, ())

    def read(self, unit: Tensors) -> Tensors | None:
        """The sites' operands and the graph's outputs; None where the graph raises."""
        try:
            return self._reader(self._padded(unit)) if self._reader else None
        except Exception:
            return None

    def is_unspecified(self, case: Case, agrees: Callable[[Tensors], bool]) -> bool:
        """`agrees` says whether the graph's outputs are the source's."""
        special = any(
            a.dtype.kind == "f" and not np.isfinite(a).all() for a in case.inputs.values()
        )
        if special and self._drop_nan and self._source_replaces(case.inputs):
            special = False
        nodes = self._open if special else self._open_if_finite
        if self._model is None:
            return special and bool(self._drop_nan)
        if not nodes:
            return False
        if (found := self.read(case.inputs)) is None:
            return special  # NaN became an index
        present = [(node, found[value.name]) for node, value in nodes if value.name in found]
        # Where the graph sorts NaN as the source does, a runtime that does not must get a limit.
        sorts_nan = any(node.op_type == "TopK" and np.isnan(own).any() for node, own in present)
        if special and sorts_nan and agrees(found):
            return False
        # torch's argmax takes the first NaN, which its translation makes the first infinity.
        by_nan = special and not self._drop_nan
        if any(sites.has_tie(*pair, first_infinity_counts=by_nan) for pair in present):
            return True
        # A NaN that the graph makes of finite input may be the very fault that is looked for.
        dropped = self._drop_nan if special else ()
        is_open = any(sites.is_unspecified(node, operand, dropped) for node, operand in present)
        return is_open and (special or agrees(found))

    def _padded(self, unit: Tensors) -> Tensors:
        return take_rows(unit, np.zeros(self._batch, int)) if self._batch > 1 else unit

    def _source_replaces(self, unit: Tensors) -> bool:
        try:
            return self._adapter.replaces_special_values(self._padded(unit))
        except Exception as error:
            print(f"The source's inner values cannot be read: {summarize(error)}")
            return False

    @functools.cached_property
    def _reader(self) -> Callable[[Tensors], Tensors] | None:
        if self._model is None:
            return None
        values = [value for site in self.sites for value in site.values]
        values += [value for _, value in self._open]
        try:
            return value_reader(self._model, [*self._model.graph.outputs, *values], self._scratch)
        except Exception as error:  # each target reports what is wrong with the graph
            print(f"The graph's inner values cannot be read: {summarize(error)}")
            return None
