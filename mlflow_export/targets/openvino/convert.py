"""Converts the source's ONNX graph to OpenVINO IR."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnx_ir as ir
import openvino

from mlflow_export.errors import UnsupportedError, summarize
from mlflow_export.graphs.onnx import TensorGraph, to_tensor_graph
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.lowering.narrowing import narrow_to_float32
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.normalization.model_info import model_info
from mlflow_export.precision.half import write_half
from mlflow_export.records.causes import Cause, Obstructed
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.guards import GUARD_OUTPUT
from mlflow_export.runtime.openvino_config import CONFIG
from mlflow_export.runtime.openvino_runner import OpenVinoRunner
from mlflow_export.targets.openvino.float32_effect import with_measured_rounding
from mlflow_export.targets.openvino.packing import with_packed_inputs
from mlflow_export.targets.openvino.repairs import repair
from mlflow_export.targets.packing import as_asked, graph_inputs_as_asked

_Spec = TypeVar("_Spec", bound=TensorSpec)
_MISSING_OPERATORS = re.compile(
    r"(?:No conversion rule found for|does not support the following ONNX) operations?: ([^\n]+)"
)
_FAILED_OPERATORS = re.compile(r"Conversion is failed for: ([^\n]+)")


@dataclass(frozen=True)
class _Ends:
    """The IR's inputs, by column and as they are saved, and its outputs."""

    columns: Sequence[TensorSpec]
    inputs: Sequence[TensorSpec]
    outputs: Sequence[str]


def convert(job: ConvertJob) -> Converted:
    assert job.onnx is not None
    graph = to_tensor_graph(job.onnx, job.scratch, float64=False, inputs=job.inputs)
    inputs = tuple(spec for spec in job.inputs if spec.name not in graph.dropped)
    job, converted, ends = _planned(job.model_copy(update={"inputs": inputs}), graph)
    match job.precision:
        case "fp16":
            save_graph = functools.partial(_save_graph, job, ends)
            converted = write_half(job, converted, graph.path, save_graph, OpenVinoRunner)
        case "int8":
            from mlflow_export.targets.openvino.quantize import write_int8  # NNCF is slow to load

            if narrow_to_float32(source := ir.load(path := graph.path), keep_interface=False):
                save_working(source, path := job.scratch / "narrow.onnx")
                job, converted, ends = _planned(*_in_float32(job, graph))
            save = functools.partial(_save, job, ends)
            return write_int8(job, converted, _read(path, ends), save)
        case _:
            _save(job, ends, _read(graph.path, ends))
    return with_measured_rounding(job, converted)


def _planned(job: ConvertJob, graph: TensorGraph) -> tuple[ConvertJob, Converted, _Ends]:
    inputs = as_asked(job, job.inputs)
    converted = Converted(
        inputs=inputs,
        outputs=graph.labelled(job.outputs),
        graph_inputs=graph_inputs_as_asked(job, inputs, graph.graph_inputs),
        guards=graph.guards,
        details={"config": CONFIG},
    )
    outputs = [spec.name for spec in job.outputs] + [GUARD_OUTPUT] * bool(graph.guards)
    ends = _Ends(graph.graph_inputs or job.inputs, converted.graph_inputs or inputs, outputs)
    return job, converted, ends


def _in_float32(job: ConvertJob, graph: TensorGraph) -> tuple[ConvertJob, TensorGraph]:
    """The loader still takes and returns float64 where the source did."""

    def narrowed(specs: Sequence[_Spec], **more: str) -> tuple[_Spec, ...]:
        update = {"dtype": "float32", **more}
        return tuple(s.model_copy(update=update) if s.dtype == "float64" else s for s in specs)

    outputs = narrowed(job.outputs, source_dtype="float64")
    return (
        job.model_copy(update={"inputs": narrowed(job.inputs), "outputs": outputs}),
        replace(graph, graph_inputs=graph.graph_inputs and narrowed(graph.graph_inputs)),
    )


def _read(path: Path, ends: _Ends) -> openvino.Model:
    try:
        model = openvino.Core().read_model(path)
    except Exception as error:
        raise _refusal(error) from error
    repair(model)
    return _with_interface(model, ends.columns, ends.outputs)


def _refusal(error: Exception) -> UnsupportedError:
    advice, lines, causes = "Use --to onnx.", [], []
    for pattern, sentence in (
        (_MISSING_OPERATORS, "OpenVINO has no operator for"),
        (_FAILED_OPERATORS, "OpenVINO cannot convert this use of"),
    ):
        if names := ", ".join(dict.fromkeys(map(str.strip, pattern.findall(str(error))))):
            detail = f" ({summarize(error)})" if pattern is _FAILED_OPERATORS else ""
            lines.append(f"{sentence} {names}{detail}.")
            causes += [Cause("operator", f"{sentence} {n}", advice) for n in names.split(", ")]
    if not causes:
        return UnsupportedError(f"OpenVINO cannot read the graph: {summarize(error)}\n{advice}")
    return Obstructed("\n".join((*lines, advice)), causes)


def _with_interface(
    model: openvino.Model, inputs: Sequence[TensorSpec], outputs: Sequence[str]
) -> openvino.Model:
    """Give the model exactly the manifest's inputs and outputs, in order, each under one name.

    OpenVINO drops Identity nodes and merges their names, and a consumer then gets any of them.
    """
    parameters = [_parameter(model, spec) for spec in inputs]
    ends = [model.output(name).get_node().input_value(0) for name in outputs]
    for parameter, spec in zip(parameters, inputs, strict=True):
        parameter.output(0).set_names({spec.name})
    results = []
    for index, (end, name) in enumerate(zip(ends, outputs, strict=True)):
        if end in ends[:index] or end.get_node().get_type_name() == "Parameter":
            end = openvino.opset13.convert(end, end.get_element_type()).output(0)
        end.set_names({name})
        results.append(openvino.opset13.result(end, name=f"{name}/result"))
        results[-1].output(0).set_names({name})
    return openvino.Model(results, parameters, "model")


def _parameter(model: openvino.Model, spec: TensorSpec) -> openvino.Node:
    for port in model.inputs:
        if spec.name in port.get_names():
            return port.get_node()
    # The graph has no use for this input, but callers who follow the signature will pass it.
    return openvino.opset13.parameter(list(spec.shape), np.dtype(spec.dtype), name=spec.name)


def _save_graph(job: ConvertJob, ends: _Ends, graph: ir.Model) -> None:
    for earlier in job.scratch.glob("half.onnx*"):
        earlier.unlink()
    save_working(graph, path := job.scratch / "half.onnx")
    _save(job, ends, _read(path, ends))


def _save(job: ConvertJob, ends: _Ends, model: openvino.Model) -> None:
    model = with_packed_inputs(model, ends.inputs)
    if job.metadata:
        model.set_rt_info(json.dumps(job.metadata), ["meta_data"])
    for key, value in model_info(job.metadata, job.inputs, job.outputs).items():
        model.set_rt_info(value, ["model_info", key])
    (job.folder / "model.bin").unlink(missing_ok=True)  # an earlier attempt's may be mapped
    # The default, fp16 weights, breaks the tolerance of many models.
    openvino.save_model(model, job.folder / "model.xml", compress_to_fp16=False)
