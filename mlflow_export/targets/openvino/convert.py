"""Converts the source's ONNX graph to OpenVINO IR."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
import openvino

from mlflow_export.errors import UnsupportedError, summarize
from mlflow_export.graphs.onnx import to_tensor_graph
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.lowering.narrowing import narrow_to_float32
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.normalization.model_info import model_info
from mlflow_export.precision.half import write_half
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.openvino_config import CONFIG
from mlflow_export.runtime.openvino_runner import OpenVinoRunner
from mlflow_export.targets.openvino.float32_effect import with_measured_rounding
from mlflow_export.targets.openvino.packing import with_packed_inputs
from mlflow_export.targets.openvino.repairs import repair
from mlflow_export.targets.packing import as_asked

_MISSING_OPERATORS = re.compile(r"No conversion rule found for operations?: ([^\n]+)")
_FAILED_OPERATORS = re.compile(r"Conversion is failed for: ([^\n]+)")


def convert(job: ConvertJob) -> Converted:
    assert job.onnx is not None
    graph = to_tensor_graph(job.onnx, job.scratch, float64=False)
    inputs = tuple(spec for spec in job.inputs if spec.name not in graph.dropped)
    job = job.model_copy(update={"inputs": inputs})
    outputs = tuple(
        spec.model_copy(update={"dtype": "int64", "categories": graph.categories[spec.name]})
        if spec.name in graph.categories
        else spec
        for spec in job.outputs
    )
    converted = Converted(inputs=as_asked(job, inputs), outputs=outputs, details={"config": CONFIG})
    match job.precision:
        case "fp16":
            save_graph = functools.partial(_save_graph, job)
            converted = write_half(job, converted, graph.path, save_graph, OpenVinoRunner)
        case "int8":
            from mlflow_export.targets.openvino.quantize import write_int8  # NNCF is slow to load

            if narrow_to_float32(source := ir.load(path := graph.path), keep_interface=False):
                save_working(source, path := job.scratch / "narrow.onnx")
                job, converted = _in_float32(job, converted)
            return write_int8(job, converted, _read(path, job), functools.partial(_save, job))
        case _:
            _save(job, _read(graph.path, job))
    return with_measured_rounding(job, converted)


def _in_float32(job: ConvertJob, converted: Converted) -> tuple[ConvertJob, Converted]:
    """The loader still takes and returns float64 where the source did."""

    def narrowed(specs: Sequence[TensorSpec], **more: str) -> tuple[TensorSpec, ...]:
        update = {"dtype": "float32", **more}
        return tuple(s.model_copy(update=update) if s.dtype == "float64" else s for s in specs)

    outputs = narrowed(converted.outputs, source_dtype="float64")
    job = job.model_copy(update={"inputs": narrowed(job.inputs)})
    inputs = as_asked(job, job.inputs)
    return job, converted.model_copy(update={"inputs": inputs, "outputs": outputs})


def _read(path: Path, job: ConvertJob) -> openvino.Model:
    try:
        model = openvino.Core().read_model(path)
    except Exception as error:
        raise UnsupportedError(f"{_explain(error)}\nUse --to onnx.") from error
    repair(model)
    return _with_interface(model, job.inputs, job.outputs)


def _explain(error: Exception) -> str:
    if missing := _MISSING_OPERATORS.search(str(error)):
        return f"OpenVINO has no operator for {missing[1].strip()}."
    if failed := _FAILED_OPERATORS.search(str(error)):
        return f"OpenVINO cannot convert this use of {failed[1].strip()} ({summarize(error)})."
    return f"OpenVINO cannot read the graph: {summarize(error)}"


def _with_interface(
    model: openvino.Model, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> openvino.Model:
    """Give the model exactly the manifest's inputs and outputs, in order, each under one name.

    OpenVINO drops Identity nodes and merges their names, and a consumer then gets any of them.
    """
    parameters = [_parameter(model, spec) for spec in inputs]
    ends = [model.output(spec.name).get_node().input_value(0) for spec in outputs]
    for parameter, spec in zip(parameters, inputs, strict=True):
        parameter.output(0).set_names({spec.name})
    results = []
    for index, (end, spec) in enumerate(zip(ends, outputs, strict=True)):
        if end in ends[:index] or end.get_node().get_type_name() == "Parameter":
            end = openvino.opset13.convert(end, end.get_element_type()).output(0)
        end.set_names({spec.name})
        results.append(openvino.opset13.result(end, name=f"{spec.name}/result"))
        results[-1].output(0).set_names({spec.name})
    return openvino.Model(results, parameters, "model")


def _parameter(model: openvino.Model, spec: TensorSpec) -> openvino.Node:
    for port in model.inputs:
        if spec.name in port.get_names():
            return port.get_node()
    # The graph has no use for this input, but callers who follow the signature will pass it.
    return openvino.opset13.parameter(list(spec.shape), np.dtype(spec.dtype), name=spec.name)


def _save_graph(job: ConvertJob, graph: ir.Model) -> None:
    for earlier in job.scratch.glob("half.onnx*"):
        earlier.unlink()
    save_working(graph, path := job.scratch / "half.onnx")
    _save(job, _read(path, job))


def _save(job: ConvertJob, model: openvino.Model) -> None:
    model = with_packed_inputs(model, as_asked(job, job.inputs))
    if job.metadata:
        model.set_rt_info(json.dumps(job.metadata), ["meta_data"])
    for key, value in model_info(job.metadata, job.inputs, job.outputs).items():
        model.set_rt_info(value, ["model_info", key])
    (job.folder / "model.bin").unlink(missing_ok=True)  # an earlier attempt's may be mapped
    # The default, fp16 weights, breaks the tolerance of many models.
    openvino.save_model(model, job.folder / "model.xml", compress_to_fp16=False)
