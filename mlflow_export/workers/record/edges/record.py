"""Records the source's answers to edge rows, and leaves out those that prove nothing."""

from __future__ import annotations

import functools
import itertools
import time
import timeit
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mlflow_export.comparison.compare import differing_rows
from mlflow_export.comparison.scales import Scales, magnitudes, output_scales
from mlflow_export.graphs.onnx.files import weight_bytes
from mlflow_export.graphs.onnx.recipes import date_formats
from mlflow_export.graphs.onnx.sizing import sizing_inputs
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.records.manifest import DYNAMIC, Limit
from mlflow_export.runtime.batching import join_rows, take_rows
from mlflow_export.runtime.column_types import whole_range
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import USER_ORIGIN, Case, join_cases, row_shapes
from mlflow_export.samples.dates import units_of
from mlflow_export.samples.edges import Edges
from mlflow_export.samples.fit import has_rows
from mlflow_export.samples.frames import within_types
from mlflow_export.sources.contract import Adapter
from mlflow_export.workers.record.edges.aim import aimed_edges
from mlflow_export.workers.record.edges.branches import branch_edges
from mlflow_export.workers.record.edges.calls import Calls, count_values
from mlflow_export.workers.record.edges.dates import InSteps, date_edges
from mlflow_export.workers.record.edges.empty import EmptyAxes, empty_axes
from mlflow_export.workers.record.edges.inside import Inside
from mlflow_export.workers.record.edges.kinds import Edge, EdgeMaker
from mlflow_export.workers.record.edges.noise import (
    NoiseGauge,
    code_columns,
    require_rows,
    weigh,
    without_nan_answers,
)
from mlflow_export.workers.record.edges.rejections import Rejections
from mlflow_export.workers.record.edges.sizes import dynamic_axes, other_sizes
from mlflow_export.workers.record.edges.strings import string_edges
from mlflow_export.workers.record.recorder import Recorder, as_tensors

_SEED = 11
_FP32 = DEFAULT_TOLERANCES["fp32"]
_WIDE = DEFAULT_TOLERANCES["fp16"]
_BASES = 8
_DRAWN = ("generated", "shuffled")
_BASE_ORIGINS = (USER_ORIGIN, "example", *_DRAWN, "smoothed", "fixed")
# The rows of each kind: many for a small model, and for a large one as many as these allow.
_MOST_ROWS = 64
_VALUES_A_KIND = 1 << 17
_BYTES_A_KIND = 1 << 28
_SIZES_A_ROW = 3  # a fault in rounding a size may show at one size in twenty
_MOST_SLOW_SIZES = 24
_QUICK_SECONDS = 0.004
_MOST_INSPECTED_BYTES = 600 << 20  # looking inside a graph takes another copy of its weights
_LARGEST = np.finfo(np.float32).max  # past this an answer is infinite in some runtimes
_LARGEST_SIZE = 1024
_COSTLY_BELOW = 8


class EdgeRecorder:
    def __init__(self, adapter: Adapter, recorder: Recorder, skip: Collection[str]) -> None:
        self._adapter, self._recorder, self.skip = adapter, recorder, skip
        self._rng = np.random.default_rng(_SEED)
        self._calls = Calls(recorder.call, recorder.batched and _has_lone_rows(recorder))
        self.model_bytes = recorder.model_bytes
        self._rows, self._sizes = _budget(recorder, self._calls)
        self.costly = self._rows < _COSTLY_BELOW and not adapter.tabular
        self._rows = max(self._rows, _MOST_ROWS // 4) if adapter.tabular else self._rows
        self.gauge = NoiseGauge(
            self._calls, self._in_float64, self.costly, self._rng, code_columns(recorder.cases)
        )
        self._lost_ordinary = 0

    def weigh_ordinary_rows(self) -> None:
        """Give the recorder's cases their noise, and drop the synthetic rows that it swamps."""
        recorder, exact = self._recorder, self._adapter.tabular or self._adapter.quantized
        drawn = [case for case in recorder.cases if case.origin in _DRAWN]
        unanswered = sum(case.rows for case in recorder.cases)
        if self._calls.by_row and not exact:
            recorder.cases = without_nan_answers(recorder.cases)
        unanswered -= sum(case.rows for case in recorder.cases)
        recorder.cases, self._lost_ordinary = weigh(recorder.cases, self.gauge, exact)
        if 2 * self._lost_ordinary > sum(case.rows for case in drawn):
            smooth, lost = weigh(recorder.smoothed(drawn), self.gauge, exact)
            recorder.cases += smooth
            self._lost_ordinary += lost
        self._lost_ordinary += unanswered
        require_rows(recorder.cases)
        self._bases = self._base_rows(drawn[0])

    def record(self, graph: ir.Model | None, scratch: Path) -> tuple[Edges, tuple[Limit, ...]]:
        """Return the edge rows, and the inputs for which the source raises."""
        adapter, ordinary = self._adapter, self._recorder.cases
        batch = adapter.inputs[0].shape[0] if self._calls.by_row else 1
        fits = graph is not None and weight_bytes(graph) < _MOST_INSPECTED_BYTES
        inside = Inside(graph if fits else None, adapter, batch, scratch)
        axes = dynamic_axes(adapter.inputs, self._bases[0][0], has_rows(adapter.inputs))
        sizes = other_sizes(axes, self._bases[0], self._sizes, self._rng)
        edges = [*self._made(inside), *(Edge("sizes", unit) for unit in sizes)]
        if graph is not None and self._calls.by_row:
            edges += string_edges(graph.graph, self._bases[0], adapter.inputs)
            if adapter.tabular:
                aimed = [edge.inputs for edge in edges if edge.kind in ("boundary", "dates")]
                usual = [case.inputs for case in ordinary]
                edges += branch_edges(graph, usual, aimed, self._rng, scratch)
            self._calls = replace(self._calls, text_dates=tuple(date_formats(graph.graph)))
            self.gauge = replace(self.gauge, calls=self._calls)
        edges = [edge for edge in edges if edge.kind not in self.skip]
        affordable = _affordable_test(
            set() if graph is None else sizing_inputs(graph.graph), ordinary
        )
        unasked = Counter(edge.kind for edge in edges if not affordable(edge.inputs))
        edges = [edge for edge in edges if affordable(edge.inputs)]
        scales, finite = output_scales(ordinary), _finite_test(ordinary)
        cases = _asked(edges, self._calls)
        if mixed := self._calls_in_which_rows_interact(cases, scales):
            # Each row is then a call of its own, and the calls that showed it are checked whole.
            self._calls = replace(self._calls, by_row=False)
            self.gauge = replace(self.gauge, calls=self._calls)
            edges += mixed
            cases = _asked(edges, self._calls)
        answered = [n for n, case in enumerate(cases) if case.outputs and finite(case)]
        measured = self.gauge.measure(
            [cases[n] for n in answered], scales, [edges[n].exact for n in answered]
        )
        measured = self._with_large_float64([cases[n] for n in answered], measured, scales)
        kept = [case for case in measured if case and self._is_specified(case, inside, scales)]
        rejected = [case for case in cases if not case.outputs]
        accepted = [self._bases[0][0], *(c.inputs for c in (*ordinary, *cases) if c.outputs)]
        unguarded = [case.inputs for case in rejected]
        if adapter.validates_rows:  # its guards are exact, and a bound on one input may not be
            unguarded = [unit for unit in unguarded if inside.read(unit) is not None]
        finder = Rejections(
            lambda unit: self._calls.accepts(within_types(unit, adapter.inputs)),
            accepted,
            unguarded,
            self._rng,
            units_of(adapter.inputs),
        )
        counted, noisy = _kinds(kept), Counter(generated=self._lost_ordinary)
        return Edges(
            cases=self._in_calls([*kept, *rejected]),
            left_out=_kinds(cases) - _kinds(rejected) - counted + noisy + unasked,
            lost=_kinds([cases[n] for n in answered]) - counted + noisy,
            skipped=tuple(self.skip),
            rows_interact=not self._calls.by_row,
        ), finder.limits(adapter.hints(), axes)

    def empty_axes(self, graph: ir.Model | None) -> EmptyAxes:
        if "sizes" in self.skip:
            return EmptyAxes()
        return empty_axes(self._adapter, self._recorder, graph, _finite_test(self._recorder.cases))

    def _calls_in_which_rows_interact(self, cases: Sequence[Case], scales: Scales) -> list[Edge]:
        """Rows may meet only when one is unusual, as under `if x.max() > 1: x = x / 255`."""
        is_open = self._adapter.inputs[0].shape[:1] == (DYNAMIC,)
        if not self._calls.by_row or not is_open or self._adapter.tabular:
            return []
        found = []
        for kind, run in itertools.groupby(cases, lambda case: case.origin):
            own = [case for case in run if case.outputs and _has_no_nan(case)]
            for group in self._calls.groups([case.inputs for case in own]):
                together, own = own[: len(group)], own[len(group) :]
                alone = self._calls.ask(group, 1) if len(group) > 1 else []
                pairs = zip(together, alone, strict=False)
                if any(one and differing_rows(c, one, _WIDE, scales).any() for c, one in pairs):
                    found.append(Edge(kind, join_rows(group)))
        return found

    def _with_large_float64(
        self, cases: Sequence[Case], measured: Sequence[Case | None], scales: Scales
    ) -> list[Case | None]:
        """A timestamp is too large for float32 and exact in float64, so it is not lost at all."""
        again = [
            number
            for number, case in enumerate(cases)
            if measured[number] is None
            and case.origin == "large"
            and any(array.dtype == np.float64 for array in case.inputs.values())
        ]
        finer = replace(self.gauge, least_step=0).measure([cases[n] for n in again], scales)
        found = dict(zip(again, finer, strict=True))
        return [found.get(number, own) for number, own in enumerate(measured)]

    def _made(self, inside: Inside) -> list[Edge]:
        choices = self._adapter.hints().choices
        flags = [name for name, own in choices.items() if 0 < len(own) < 3 and set(own) <= {0, 1}]
        inputs = self._adapter.inputs
        edges: list[Edge] = []
        for bases in self._bases:
            edges += EdgeMaker(bases, flags, self._rng, units_of(inputs)).make(self._rows)
            edges += date_edges(bases, inputs)
            for base in bases[-2:] if inside.sites and not self.costly else ():
                edges += self._aimed(inside, base)
        for kind, rows in self._recorder.edge_probes.items():
            units = Case(kind, 0, rows, {}).each_row()
            edges += [Edge(kind, self._recorder.as_call(unit.inputs)) for unit in units]
        wholes = [spec.name for spec in inputs if whole_range(spec.nullable)]
        return [
            replace(edge, inputs=within_types(edge.inputs, inputs))
            for edge in edges
            if not any(np.isinf(edge.inputs[name]).any() for name in wholes)
        ]

    def _aimed(self, inside: Inside, base: Tensors) -> list[Edge]:
        steps = InSteps(self._adapter.inputs)
        edges = aimed_edges(
            inside.sites,
            lambda counted: inside.read(steps.back(counted)),
            steps.of(base),
            2 * self._rows,
            self._rng,
        )
        return [replace(edge, inputs=steps.back(edge.inputs)) for edge in edges]

    def _base_rows(self, drawn: Case) -> list[list[Tensors]]:
        """Some ordinary inputs of the usual shape, and of each that a target is fixed to."""
        groups: dict[str, dict[str, list[Tensors]]] = {}
        for case in self._recorder.cases:
            if case.origin in _BASE_ORIGINS or case.origin.startswith("padded "):
                for unit in case.head(_BASES).each_row() if self._calls.by_row else [case]:
                    shape = str([array.shape for array in unit.inputs.values()])
                    groups.setdefault(shape, {}).setdefault(case.origin, []).append(unit.inputs)
        first = drawn.head(1) if self._calls.by_row else drawn
        shape = str([array.shape for array in first.inputs.values()])
        usual = groups.get(shape, {drawn.origin: [first.inputs]})
        fixed = [own for own in groups.values() if "fixed" in own and own is not usual]
        return [
            [unit for turn in itertools.zip_longest(*own.values()) for unit in turn if unit][
                :_BASES
            ]
            for own in (usual, *fixed)
        ]

    def _in_float64(self, inputs: Tensors) -> Tensors:
        def predict(rows: Tensors) -> Tensors:
            answers = self._adapter.predict_in_float64({n: a.copy() for n, a in rows.items()})
            if answers is None:
                raise NotImplementedError
            return as_tensors(answers)

        return self._recorder.call(inputs, predict)

    def _is_specified(self, case: Case, inside: Inside, scales: Scales) -> bool:
        def agrees(found: Tensors) -> bool:
            outputs = {n: found[n].astype(a.dtype) for n, a in case.outputs.items() if n in found}
            outputs = take_rows(outputs, slice(1)) if self._calls.by_row else outputs
            return not differing_rows(case, outputs, _FP32, scales).any()

        return not inside.is_unspecified(case, agrees)

    def _in_calls(self, cases: Sequence[Case]) -> list[Case]:
        """Number the rows within their kind, and join neighbours that one call can take."""
        numbers: Counter[str] = Counter()
        joined = []
        for _, run in itertools.groupby(cases, lambda case: (case.origin, row_shapes(case))):
            alike = list(run)
            for group in self._calls.groups([case.inputs for case in alike]):
                part, alike = alike[: len(group)], alike[len(group) :]
                case = join_cases(part) if len(part) > 1 else part[0]
                joined.append(replace(case, first_row=numbers[case.origin]))
                numbers[case.origin] += case.rows
        return joined


def _asked(edges: Sequence[Edge], calls: Calls) -> list[Case]:
    """Kinds do not share calls, since the source may reject all the rows of one."""
    cases = []
    for kind, run in itertools.groupby(edges, lambda edge: edge.kind):
        units = [edge.inputs for edge in run]
        answers = zip(units, calls.ask(units), strict=True)
        cases += [Case(kind, 0, inputs, answer or {}) for inputs, answer in answers]
    return cases


def _has_no_nan(case: Case) -> bool:
    return not any(a.dtype.kind == "f" and np.isnan(a).any() for a in case.outputs.values())


def _budget(recorder: Recorder, calls: Calls) -> tuple[int, int]:
    """How many rows of each kind to make, and how many sizes, each of which is a call."""
    unit = recorder.cases[0].head(1) if calls.by_row else recorder.cases[0]
    most, values = _MOST_ROWS if calls.by_row else _MOST_ROWS // 4, count_values(unit.inputs)
    ask = functools.partial(calls.ask, [unit.inputs])
    if min(timeit.repeat(ask, timer=time.process_time, number=1, repeat=2)) < _QUICK_SECONDS:
        # Its size says little of a model that is mostly embeddings, or has few layers.
        rows = max(1, min(most, 8 * _VALUES_A_KIND // values))
        return rows, _SIZES_A_ROW * rows
    rows = max(1, min(most, _VALUES_A_KIND // values, _BYTES_A_KIND // recorder.model_bytes))
    return rows, min(_SIZES_A_ROW * rows, _MOST_SLOW_SIZES)


def _has_lone_rows(recorder: Recorder) -> bool:
    """Whether a row gets the same answer alone as it got among others."""
    case = next((case for case in recorder.cases if case.rows > 1), None)
    if case is None:
        return True
    last = case.part(case.rows - 1, case.rows)
    (alone,) = Calls(recorder.call, by_row=True).ask([last.inputs])
    scales = output_scales(recorder.cases)
    return alone is not None and not differing_rows(last, alone, _WIDE, scales).any()


def _affordable_test(
    sizing: Collection[str], ordinary: Sequence[Case]
) -> Callable[[Tensors], bool]:
    """Asked for a sequence of 2^31 steps, a model takes all the memory that there is."""
    most = {
        name: max(_LARGEST_SIZE, *(2 * magnitudes(c.inputs[name]).max(initial=0) for c in ordinary))
        for name in sizing
    }
    return lambda unit: all((np.abs(unit[n].astype(float)) <= own).all() for n, own in most.items())


def _finite_test(ordinary: Sequence[Case]) -> Callable[[Case], bool]:
    """An output that is infinite on ordinary rows too, as masked scores are, may be so here."""
    floats = [name for name, array in ordinary[0].outputs.items() if array.dtype.kind == "f"]
    masked = {n for n in floats for case in ordinary if np.isinf(case.outputs[n]).any()}

    def is_finite(case: Case) -> bool:
        arrays = ((name, case.outputs[name]) for name in floats)
        return all((~np.isnan(a) if n in masked else abs(a) <= _LARGEST).all() for n, a in arrays)

    return is_finite


def _kinds(cases: Sequence[Case]) -> Counter[str]:
    return Counter(case.origin for case in cases)
