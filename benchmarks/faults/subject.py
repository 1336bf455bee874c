"""A source that is loaded once, and checked against many graphs as if its converter made them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import pickle
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import onnx
import onnx_ir as ir

from mlflow_export.comparison.scales import output_scales
from mlflow_export.errors import MismatchError
from mlflow_export.graphs.onnx.splits import split_values
from mlflow_export.jobs.check_options import EDGE_KINDS
from mlflow_export.jobs.record import SourceJob
from mlflow_export.pipeline import builds
from mlflow_export.pipeline.request import make_request
from mlflow_export.processes import Crew
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import read_cases
from mlflow_export.tracking.resolve import Source
from mlflow_export.workers.record import step
from tests.support.inline import inline_workers

_PREDICTING = ("predict", "predict_in_float64")


@dataclass(frozen=True)
class Verdict:
    refused: bool
    kinds: tuple[str, ...] = ()
    """The kinds of edge row that differ; none where ordinary rows already do."""
    problem: str = ""


class Subject:
    """Runs the pipeline's own steps for `onnx`, with no samples, no options and no store."""

    def __init__(self, folder: Path, flavor: str, work: Path) -> None:
        self._source = Source(folder.as_uri(), "sha256-0", folder.name, flavor, folder)
        self._work = work
        self.adapter = adapter = step.load(SourceJob(model=folder, flavor=flavor, output=work))
        adapter.bind = functools.cache(adapter.bind)
        self._convert = adapter.to_onnx
        self._remembering = {name: _remembered(getattr(adapter, name)) for name in _PREDICTING}
        build = self._export(self._convert_and_keep)
        if build.graph is None:
            raise build.error
        self.clean_verdict = _verdict(build)
        self.ordinary = read_cases(build.graph.recording.cases)
        self.scales = output_scales(self.ordinary)

    def check(self, graph: onnx.ModelProto) -> Verdict:
        with contextlib.ExitStack() as stack:
            if self.adapter.tabular:  # its rows on thresholds must come from this graph too
                found = split_values(ir.from_proto(graph).graph)
                del self.adapter._split_values
                name = "mlflow_export.sources.tabular.drafted.split_values"
                stack.enter_context(mock.patch(name, lambda _: found))
            return _verdict(self._export(lambda *_: ir.from_proto(graph)))

    def _convert_and_keep(self, *arguments: Any) -> ir.Model:
        model = self._convert(*arguments)
        self.clean = ir.to_proto(ir.external_data.load_to_model(model))
        return model

    def _export(self, to_onnx: Any) -> builds.Build:
        shutil.rmtree(work := self._work / "export", ignore_errors=True)
        work.mkdir(parents=True)
        request = make_request(work)
        with (
            inline_workers(),
            mock.patch.object(step, "load", lambda job: self.adapter),
            mock.patch.multiple(self.adapter, to_onnx=to_onnx, **self._remembering),
            mock.patch.object(builds, "_diagnose", lambda *_: None),  # it only words the refusal
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
            Crew(work) as crew,
        ):
            started = builds.record_source(self._source, request, request.targets, crew, work)
            (build,) = builds.convert_and_check(started, self._source, request, crew, lambda *_: 0)
        return build


def _remembered(predict: Callable[[Tensors], Any]) -> Callable[[Tensors], Any]:
    """Most of the check's calls are the same for every graph, and so are the source's answers."""
    known: dict[bytes, Any] = {}

    def ask(inputs: Tensors) -> Any:
        content = [(name, a.dtype.str, a.shape, a.tobytes()) for name, a in inputs.items()]
        if (key := hashlib.sha256(pickle.dumps(content)).digest()) not in known:
            try:
                known[key] = predict(inputs)
            except Exception as error:
                known[key] = error
        if isinstance(known[key], Exception):
            raise known[key].with_traceback(None)
        return known[key]

    return ask


def _verdict(build: builds.Build) -> Verdict:
    """Only the comparison's refusal counts. Any other error is the benchmark's own fault."""
    if build.error is None:
        return Verdict(refused=False)
    if not isinstance(build.error, MismatchError):
        raise build.error
    kinds = (own.kind for own in build.check.edges if own.differing and own.kind in EDGE_KINDS)
    return Verdict(True, tuple(kinds), str(build.error))
