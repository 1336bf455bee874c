"""Writes the source's graph as `model.onnx`."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from mlflow_export.errors import UnsupportedError, summarize
from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.files import save_final, save_working
from mlflow_export.graphs.onnx.interface import GIVEN_AS_ONNX
from mlflow_export.graphs.onnx.packing import pack_inputs
from mlflow_export.graphs.onnx.recipes import recipe_nodes
from mlflow_export.graphs.onnx.versions import use_lowest_ir_version
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.normalization.model_info import model_info
from mlflow_export.precision.half import write_half
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime.onnx_runner import OnnxRunner
from mlflow_export.targets.onnx.quantize import write_int8
from mlflow_export.targets.onnx.recipes import without_recipes
from mlflow_export.targets.onnx.repairs import repair
from mlflow_export.targets.packing import as_asked, graph_inputs_as_asked


def convert(job: ConvertJob) -> Converted:
    assert job.onnx is not None
    model = ir.load(path := job.onnx)
    own, notes = None, tuple[str, ...]()
    if recipe_nodes(model.graph):
        own, notes = without_recipes(model, job.inputs)
        save_working(model, path := job.scratch / "without_recipes.onnx")
    converted = Converted(
        inputs=(inputs := as_asked(job, job.inputs)),
        outputs=job.outputs,
        graph_inputs=graph_inputs_as_asked(job, inputs, own),
        guards=guards.listed(model.graph),
        details={"opset": model.opset_imports.get("")},
        notes=notes,
    )
    save = functools.partial(_save, job, own or job.inputs, converted.graph_inputs or inputs)
    match job.precision:
        case "fp16":
            converted = write_half(job, converted, path, save, OnnxRunner)
        case "int8":
            converted = write_int8(job, converted, model, save)
        case _:
            save(model)
    del model
    try:
        onnx.checker.check_model(job.folder / "model.onnx")  # by path, which works above 2 GB
    except onnx.checker.ValidationError as error:
        raise UnsupportedError(
            f"The graph is not valid ONNX: {summarize(error)}\n"
            "Try another onnx.opset, or replace that operator in the model."
        ) from error
    return converted


def _save(
    job: ConvertJob, columns: Sequence[TensorSpec], inputs: Sequence[TensorSpec], model: ir.Model
) -> None:
    """`model` takes `columns`, and the file takes `inputs`, which may be those packed."""
    model.graph.sort()
    if model.metadata_props.pop(GIVEN_AS_ONNX, None) is None and job.precision != "int8":
        repair(model)
    _restore_unused_inputs(model.graph, columns)
    _declare_shapes(model.graph, (*columns, *job.outputs))
    pack_inputs(model, inputs)
    if job.calling.batched:
        _name_the_batch(model)
    # torch leaves a stack trace on each node, with the paths of the machine that exported it.
    ClearMetadataAndDocStringPass()(model)
    use_lowest_ir_version(model)
    model.graph.name = model.graph.name or "model"
    if job.metadata:
        model.metadata_props["meta_data"] = json.dumps(job.metadata)
    for key, value in model_info(job.metadata, job.inputs, job.outputs).items():
        model.metadata_props[f"model_info {key}"] = value
    for earlier in job.folder.glob("model.onnx*"):
        earlier.unlink()
    save_final(model, job.folder / "model.onnx")


def _restore_unused_inputs(graph: ir.Graph, inputs: Sequence[TensorSpec]) -> None:
    """Converters drop them, and ONNX Runtime then rejects a caller who follows the signature."""
    present = {value.name for value in graph.inputs}
    for position, spec in enumerate(inputs):
        if spec.name not in present:
            dtype = np.dtype(object if spec.dtype == "string" else spec.dtype)
            kind = ir.TensorType(ir.DataType.from_numpy(dtype))
            graph.inputs.insert(position, ir.Value(name=spec.name, type=kind))


def _declare_shapes(graph: ir.Graph, specs: Sequence[TensorSpec]) -> None:
    """ONNX requires a rank on every input and output, and converters leave some out."""
    shapes = {spec.name: spec.shape for spec in specs}
    for value in (*graph.inputs, *graph.outputs):
        if value.shape is None and value.name in shapes:
            is_input = value.is_graph_input()  # an output's sizes are only those that were seen
            sizes = [size if is_input and size != DYNAMIC else None for size in shapes[value.name]]
            value.shape = ir.Shape(sizes)


def _name_the_batch(model: ir.Model) -> None:
    """Call the dynamic first axis `batch`, where converters leave `s77`, `unk__6` or no name."""
    graph = model.graph
    ends = [v for v in (*graph.inputs, *graph.outputs) if v.shape and v.shape.is_dynamic(0)]
    values = [*graph.inputs, *(value for node in graph.all_nodes() for value in node.outputs)]
    old = {value.shape[0] for value in ends if value.shape} - {ir.SymbolicDim(None)}
    for value in values:
        if value.shape:
            sizes = ["batch" if size in old else size for size in value.shape]
            value.shape = ir.Shape(["batch", *sizes[1:]] if value in ends else sizes)
