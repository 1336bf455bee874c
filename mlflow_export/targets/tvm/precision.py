"""Gives the compiler the job's graph in fp16 or int8.

The search's trials run in ONNX Runtime, which opens a graph far sooner than a library is built.
Only the graph that it settles on is compiled, and the check judges that library.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.inner_values import open_graph
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.precision.half import write_half
from mlflow_export.runtime.onnx_runner import run_session
from mlflow_export.runtime.runner import Runner, Tensors

_GRAPH = "lowered.onnx"


def with_precision(job: ConvertJob, convert: Callable[[ConvertJob], Converted]) -> Converted:
    """Call `convert` once, with a job whose graph has the precision that is asked for."""
    if job.precision == "fp32":
        return convert(job)
    if job.precision == "int8":
        raise UnsupportedError("A compiled library cannot be int8 yet.\nUse precision=fp16.")
    assert job.onnx is not None
    (folder := job.scratch / job.precision).mkdir()
    trial = job.model_copy(update={"folder": folder})
    lowered = Converted(inputs=job.inputs, outputs=job.outputs)
    lowered = write_half(trial, lowered, job.onnx, functools.partial(_save, folder), _TrialRunner)
    converted = convert(job.model_copy(update={"onnx": folder / _GRAPH}))
    return converted.model_copy(
        update={
            "details": converted.details | lowered.details,
            "warnings": (*lowered.warnings, *converted.warnings),
        }
    )


def _save(folder: Path, model: ir.Model) -> None:
    for earlier in folder.glob(f"{_GRAPH}*"):
        earlier.unlink()
    model.graph.sort()
    save_working(model, folder / _GRAPH)


class _TrialRunner(Runner):
    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        super().__init__(folder, manifest, threads)
        self._session, self._feed = open_graph(folder / _GRAPH, threads)

    def run(self, inputs: Tensors) -> Tensors:
        return run_session(self._session, self._feed(inputs))
