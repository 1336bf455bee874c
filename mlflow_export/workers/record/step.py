"""The source worker: load the model once, record its answers, and write what targets start from."""

from __future__ import annotations

import functools
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir
from mlflow.models import Model

from mlflow_export.comparison.source import require_repeatable, unvarying_outputs
from mlflow_export.comparison.timing import rough_latency_ms
from mlflow_export.errors import ExportError, summarize
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.interface import with_opset
from mlflow_export.graphs.onnx.text.inputs import describe_inputs
from mlflow_export.jobs.loose import WARNING_KEY
from mlflow_export.jobs.record import Graph, GraphRequest, Recording, SourceJob
from mlflow_export.records.causes import append_line
from mlflow_export.records.manifest import DYNAMIC, Limit, TensorSpec
from mlflow_export.records.outcome import attempt, collect
from mlflow_export.routes import source_route
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import dtype_name
from mlflow_export.samples.calls import write_calls
from mlflow_export.samples.cases import Case, write_cases
from mlflow_export.samples.edges import write_edges
from mlflow_export.sources.contract import Adapter
from mlflow_export.system import dotted
from mlflow_export.system.versions import installed_versions
from mlflow_export.workers.record.column_rules import column_rules
from mlflow_export.workers.record.detection.step import write_detector
from mlflow_export.workers.record.edges.calls import Calls
from mlflow_export.workers.record.edges.record import EdgeRecorder
from mlflow_export.workers.record.given_rows import bind_inputs
from mlflow_export.workers.record.limited_rows import without_limited_rows
from mlflow_export.workers.record.metadata import (
    complete_metadata,
    find_metadata,
    with_normalization,
)
from mlflow_export.workers.record.recorder import Recorder
from mlflow_export.workers.record.shapes import whole_shapes
from mlflow_export.workers.record.signature import built_in_params, inherited_fields
from mlflow_export.workers.record.size_limits import size_limits
from mlflow_export.workers.record.true_answers import with_truth

_MOST_TRIAL_BYTES = 20 << 20


@dataclass
class _Recorded:
    adapter: Adapter
    recording: Recording
    trace: Tensors
    """The rows for the converter to trace."""
    recorder: Recorder
    golden_from_samples: bool
    edges: EdgeRecorder
    rejected: tuple[Limit, ...] | None = None

    def with_edges(self, graph: ir.Model | None) -> Recording:
        """Edge rows are recorded once, with the first graph that there is to aim them by."""
        if self.rejected is None:
            with tempfile.TemporaryDirectory(dir=self.recording.cases.parent) as scratch:
                graph = graph or self._trial_graph(Path(scratch))
                wrong: list[Case] = []
                if graph is not None:
                    wrong = self._limit_sizes(graph, Path(scratch))
                    self._describe_columns(graph, Path(scratch))
                edges, rejected = self.edges.record(graph, Path(scratch))
            empty = self.edges.empty_axes(graph)
            write_edges(self.recording.cases, edges.with_more([*wrong, *empty.cases]))
            self.rejected = (*rejected, *empty.rejected)
            limits = (*self.recording.limits, *empty.limits)
            self.recording = self.recording.model_copy(update={"limits": limits})
        return self.recording.model_copy(update={"rejected": self.rejected})

    def _limit_sizes(self, graph: ir.Model, scratch: Path) -> list[Case]:
        """Returns the calls that take a branch which the graph lacks, and break no limit."""
        limits, wrong = size_limits(self.adapter, self.recorder, graph, scratch)
        if limits:
            self.recorder.keep_within(limits)
            self._write_cases_again()
            self.recording = self.recording.model_copy(update={"limits": limits})
        return [] if "sizes" in self.edges.skip else wrong

    def _describe_columns(self, graph: ir.Model, scratch: Path) -> None:
        if not self.recorder.batched:
            return
        if (kept := without_limited_rows(self.recorder.cases, graph, scratch)) is not None:
            self.recorder.cases = kept
            self._write_cases_again()
        calls, base = Calls(self.recorder.call, by_row=True), self.recorder.cases[0].head(1).inputs
        rules = column_rules(self.adapter, calls, base, graph, scratch)
        self.recording = self.recording.model_copy(update={"column_rules": rules})

    def _write_cases_again(self) -> None:
        shutil.rmtree(self.recording.cases)
        shutil.rmtree(self.recording.golden)
        write_cases(self.recording.cases, self.recorder.cases)
        write_cases(self.recording.golden, self.recorder.golden(self.golden_from_samples))

    def _trial_graph(self, scratch: Path) -> ir.Model | None:
        """For a target that does not start from ONNX."""
        if self.edges.model_bytes > _MOST_TRIAL_BYTES:
            return None
        warnings = list(self.adapter.warnings)
        try:
            return self.adapter.to_onnx(self.recording.outputs, self.trace, None, scratch)
        except Exception as error:
            print(f"There is no ONNX graph to aim edge rows by: {summarize(error)}")
            return None
        finally:
            self.adapter.warnings[:] = warnings


def run(job: SourceJob) -> Recording:
    """Each graph has an outcome of its own, so that a crash spares those written before it."""
    adapter, graphs = load(job), job.graphs
    if (detector := adapter.detector()) is not None:
        graphs = tuple(own for own in job.graphs if "postprocess" not in own.embed)
        for request in (own for own in job.graphs if own not in graphs):
            step = functools.partial(write_detector, adapter, detector, job, request)
            attempt(
                functools.partial(_with_caution, step, job.caution), request.outcome(job.output)
            )
        if job.graphs and not graphs:
            return collect(job.graphs[0].outcome(job.output), Graph).recording
    elif job.detection.model_dump(exclude_none=True):
        adapter.warnings.append("The model is not a known detector, so `detection` has no effect.")
    recorded = record(adapter, job)
    for request in sorted(graphs, key=lambda request: request.form == "onnx"):
        step = functools.partial(write_graph, recorded, job, request)
        attempt(functools.partial(_with_caution, step, job.caution), request.outcome(job.output))
    return recorded.with_edges(None) if job.judges_published else recorded.recording


def _with_caution(step: Callable[[], Graph], caution: str | None) -> Graph:
    try:
        return step()
    except Exception as error:
        if caution is None:
            raise
        if isinstance(error, ExportError):
            append_line(error, caution)
            raise
        raise ExportError(f"{summarize(error)}\n{caution}") from error


def load(job: SourceJob) -> Adapter:
    try:
        kind = dotted.load(source_route(job.flavor).adapter)
        adapter: Adapter = kind(job.model, Model.load(job.model), job.options)
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(
            f"The model does not load: {summarize(error)}\n"
            "Check that mlflow.pyfunc.load_model loads it in this environment."
        ) from error
    adapter.warnings += filter(
        None, [job.caution, (adapter.logged.metadata or {}).get(WARNING_KEY)]
    )
    return adapter


def record(adapter: Adapter, job: SourceJob) -> _Recorded:
    """Record the source's interface, and its answers to ordinary rows."""
    metadata = find_metadata(adapter, job)
    given = bind_inputs(adapter, job, metadata)
    recorder = Recorder(adapter, given.samples, given.example)
    trace = recorder.record(whole_shapes(job.shapes, job.batches, adapter.inputs))
    require_repeatable(recorder.cases, recorder.call)
    edges = EdgeRecorder(adapter, recorder, job.skip)
    edges.weigh_ordinary_rows()
    write_cases(job.output / "cases", recorder.cases)
    write_cases(job.output / "golden", recorder.golden(job.golden_from_samples))
    write_calls(job.output / "cases", adapter.calls())
    (assets := job.output / "assets").mkdir()
    adapter.write_assets(assets)
    quantization = adapter.output_quantization()
    recording = Recording(
        inputs=adapter.inputs,
        outputs=tuple(
            spec.model_copy(update={"quantization": quantization.get(spec.name)})
            for spec in describe_outputs(recorder.cases, adapter.inputs, recorder.batched)
        ),
        quantized=adapter.quantized,
        calling=adapter.calling().model_copy(
            update={"batched": recorder.batched, "params": built_in_params(adapter)}
        ),
        cases=job.output / "cases",
        golden=job.output / "golden",
        metadata=metadata,
        mlmodel=inherited_fields(adapter, assets),
        assets=assets,
        requirements=adapter.requirements,
        latency_ms=rough_latency_ms(recorder.call, recorder.cases),
        warnings=(*recorder.warnings, *unvarying_outputs(recorder.cases, recorder.batched)),
    )
    recording = with_truth(recording, adapter, given, recorder.cases, job)
    return _Recorded(
        adapter, complete_metadata(recording, job), trace, recorder, job.golden_from_samples, edges
    )


def write_graph(recorded: _Recorded, job: SourceJob, request: GraphRequest) -> Graph:
    adapter, recording, trace = recorded.adapter, recorded.recording, recorded.trace
    (folder := request.folder(job.output)).mkdir()
    if request.form == "saved_model":
        adapter.to_saved_model(recording.outputs, trace, path := folder / "saved_model")
        recording = recorded.with_edges(None)
    else:
        model = adapter.to_onnx(recording.outputs, trace, request.opset, folder)
        describe_inputs(model, adapter.inputs)
        recording = recorded.with_edges(model)
        recording = recording.model_copy(update={"outputs": _as_typed_by(model, recording.outputs)})
        model, recording = with_normalization(
            model, recording, recorded.edges.gauge, job, request, folder
        )
        if request.opset is not None:
            model = with_opset(model, request.opset)
        save_working(model, path := folder / "graph.onnx")
    warnings = tuple(dict.fromkeys((*recording.warnings, *adapter.warnings)))
    return Graph(
        path=path,
        recording=recording.model_copy(update={"warnings": warnings}),
        converters=installed_versions(source_route(job.flavor).packages),
    )


def describe_outputs(
    cases: Sequence[Case], inputs: Sequence[TensorSpec], batched: bool
) -> tuple[TensorSpec, ...]:
    """A size that differs between the recorded calls, or was always 0, is dynamic."""
    specs = []
    for name, first in cases[0].outputs.items():
        sizes = zip(*(case.outputs[name].shape for case in cases), strict=False)
        shape = [seen[0] if len(set(seen)) == 1 and seen[0] else DYNAMIC for seen in sizes]
        if batched:
            shape[0] = inputs[0].shape[0]
        specs.append(TensorSpec(name=name, dtype=dtype_name(first), shape=tuple(shape)))
    return tuple(specs)


def _as_typed_by(model: ir.Model, outputs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    """Note where the graph has float32 for float64, or int64 for another kind of whole number.

    Any other difference in type stays, and fails the check.
    """
    types = {value.name: value.dtype for value in model.graph.outputs}
    specs = []
    for spec in outputs:
        kind = "U" if spec.dtype == "string" else np.dtype(spec.dtype).kind
        found = types.get(spec.name)
        narrowed = found == ir.DataType.FLOAT and spec.dtype == "float64"
        widened = found == ir.DataType.INT64 and kind in "biu" and spec.dtype != "int64"
        if narrowed or widened:
            dtype = "float32" if narrowed else "int64"
            spec = spec.model_copy(update={"dtype": dtype, "source_dtype": spec.dtype})
        specs.append(spec)
    return tuple(specs)
