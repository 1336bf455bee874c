"""Gives the compiler the job's graph in fp16 or int8.

The search's trials run in ONNX Runtime, which opens a graph far sooner than a library is built.
Only the graph that it settles on is compiled, and the check judges that library.
"""

from __future__ import annotations

import functools
import platform
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from mlflow_export.errors import ExportError, UnsupportedError, summarize
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.inner_values import open_graph
from mlflow_export.graphs.onnx.quantized import as_integer_graph
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.precision.half import write_half
from mlflow_export.precision.integer.quantizer import Quantizer
from mlflow_export.precision.layers import Layer
from mlflow_export.precision.search import calibration_feeds, lower_precision
from mlflow_export.runtime.onnx_runner import run_session
from mlflow_export.runtime.runner import Runner, Tensors

_GRAPH = "lowered.onnx"
# Otherwise ONNX Runtime's sums of 8-bit weights overflow on x86 processors that lack VNNI.
_EXACT = {"session.disable_quant_qdq": "1", "session.x64quantprecision": "1"}
_AS_IT_IS = "The source is quantized already, so the library has its own scales and integers."


def with_precision(job: ConvertJob, convert: Callable[[ConvertJob], Converted]) -> Converted:
    """Call `convert` once, with a job whose graph has the precision that is asked for."""
    assert job.onnx is not None
    if job.rule == "whole" and (graph := as_integer_graph(job.onnx, job.scratch / _GRAPH)):
        converted = convert(job.model_copy(update={"onnx": graph}))
        notes = () if job.precision == "fp32" else (_AS_IT_IS,)
        return converted.model_copy(update={"notes": (*converted.notes, *notes)})
    if job.precision == "fp32":
        return convert(job)
    (folder := job.scratch / job.precision).mkdir()
    try:
        lowered = _lower(job.model_copy(update={"folder": folder}), job.onnx)
    except ExportError:
        raise
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        raise UnsupportedError(
            f"{job.precision} is tried out in ONNX Runtime, which cannot run the graph: "
            f"{summarize(error)}\nLeave `precision` at fp32."
        ) from error
    converted = convert(job.model_copy(update={"onnx": folder / _GRAPH}))
    return converted.model_copy(
        update={
            "details": converted.details | lowered.details,
            "warnings": (*lowered.warnings, *converted.warnings),
        }
    )


def _lower(job: ConvertJob, source: Path) -> Converted:
    """Leave the graph in the job's folder."""
    plain = Converted(inputs=job.inputs, outputs=job.outputs)
    save = functools.partial(_save, job.folder)
    if job.precision == "fp16":
        return write_half(job, plain, source, save, _TrialRunner)
    quantizer = Quantizer(source, calibration_feeds(job), job.folder)

    def write(bits: int, lowered: Sequence[Layer], _: object) -> None:
        save(quantizer.graph(lowered, bits))

    full = functools.partial(write, 8)
    if not _is_for_x86(job):
        return lower_precision(job, plain, quantizer.layers, full, _TrialRunner)
    # Without VNNI, a layer whose weights have 7 bits is about 1.5 times as fast.
    narrow = functools.partial(write, 7)
    return lower_precision(job, plain, quantizer.layers, narrow, _TrialRunner, finer=full)


def _is_for_x86(job: ConvertJob) -> bool:
    chosen = job.options.get("platform")
    return chosen == "linux-x86_64" or (chosen == "host" and platform.machine() == "x86_64")


def _save(folder: Path, model: ir.Model) -> None:
    for earlier in folder.glob(f"{_GRAPH}*"):
        earlier.unlink()
    model.graph.sort()
    save_working(model, folder / _GRAPH)


class _TrialRunner(Runner):
    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        super().__init__(folder, manifest, threads)
        self._session, self._feed = open_graph(folder / _GRAPH, threads, _EXACT)

    def run(self, inputs: Tensors) -> Tensors:
        return run_session(self._session, self._feed(inputs))
