"""int8 for ONNX: QuantizeLinear and DequantizeLinear pairs, by ONNX Runtime's quantizer."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass, NameFixPass

from mlflow_export.errors import UnsupportedError, summarize
from mlflow_export.graphs.onnx.files import save_working, weight_bytes
from mlflow_export.graphs.onnx.interface import with_opset
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.precision.layers import Layer, Operator, find_layers
from mlflow_export.precision.search import calibration_feeds, lower_precision
from mlflow_export.precision.weight_codes import RoundedWeights
from mlflow_export.precision.wide_products import narrow_products
from mlflow_export.runtime.onnx_runner import OnnxRunner
from mlflow_export.runtime.runner import Tensors
from mlflow_export.system.versions import if_taken

_WEIGHT_POSITIONS = {"Conv": 1, "ConvTranspose": 1, "Gemm": 1, "MatMul": 1, "Gather": 0}
# In a convolutional network these then run in int8 too. Elsewhere they only add error.
_BETWEEN_CONVOLUTIONS = ("Relu", "Clip", "Add", "MaxPool", "AveragePool", "Concat")
_PER_CHANNEL_OPSET = 13
_LARGE_BYTES = 1 << 30
_STEPS = 64  # from zero to a filter's largest weight, with `reduce_range`


class _Feeds:
    """The calibration reader that ONNX Runtime expects."""

    def __init__(self, feeds: Sequence[Tensors], names: Sequence[str]) -> None:
        self._feeds, self._names = iter(feeds), names

    def get_next(self) -> Tensors | None:
        if (feed := next(self._feeds, None)) is None:
            return None
        arrays = ((name, feed[name]) for name in self._names)
        return {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in arrays}


def write_int8(
    job: ConvertJob, converted: Converted, model: ir.Model, save: Callable[[ir.Model], None]
) -> Converted:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime import quantization

    if model.opset_imports.get("", _PER_CHANNEL_OPSET) < _PER_CHANNEL_OPSET:
        model = with_opset(model, _PER_CHANNEL_OPSET)
        converted = converted.model_copy(update={"details": {"opset": _PER_CHANNEL_OPSET}})
    narrow_products(model)
    model = NameFixPass()(LiftConstantsToInitializersPass(size_limit=0)(model).model).model
    model.graph.sort()
    layers = find_layers([_describe(node) for node in model.graph])
    kinds = {node.name: node.op_type for node in model.graph}
    convolutional = "Conv" in kinds.values() and "LayerNormalization" not in kinds.values()
    op_types = [*_WEIGHT_POSITIONS, *(_BETWEEN_CONVOLUTIONS if convolutional else ())]
    names = [str(value.name) for value in model.graph.inputs]
    large = weight_bytes(model) > _LARGE_BYTES
    save_working(model, source := job.scratch / "float.onnx")
    assert job.onnx is not None
    rounded = RoundedWeights(job.onnx, calibration_feeds(job), job.scratch)
    cached = if_taken(
        quantization.quantize_static, calibration_cache_path=job.scratch / "ranges.json"
    )

    def write(lowered: Sequence[Layer], calibration: Sequence[Tensors]) -> None:
        nodes = [layer.name for layer in lowered] + [
            name
            for layer in lowered
            for name in layer.operators
            if kinds[layer.name] == "Conv" and kinds[name] in _BETWEEN_CONVOLUTIONS
        ]
        for earlier in job.scratch.glob("int8.*"):
            earlier.unlink()  # weights would be appended to it
        trial = _with_rounded_weights(ir.load(source), lowered, rounded)
        save_working(trial, prepared := job.scratch / "int8.rounded.onnx")
        try:
            quantization.quantize_static(
                prepared,
                job.scratch / "int8.onnx",
                _Feeds(calibration, names),
                op_types_to_quantize=op_types,
                nodes_to_quantize=nodes,
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                # With 8-bit weights, sums overflow on x86 processors that lack VNNI; unsigned
                # weights do not, but run slower there than float32.
                reduce_range=True,
                use_external_data_format=large,
                # Scores that are rounded to 8 bits tie.
                extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]},
                **cached,
            )
        except Exception as error:
            raise UnsupportedError(
                f"ONNX Runtime cannot quantize the graph: {summarize(error)}\n"
                "Use onnx.precision=fp16."
            ) from error
        save(ir.load(job.scratch / "int8.onnx"))

    return lower_precision(job, converted, layers, write, OnnxRunner)


def _with_rounded_weights(
    model: ir.Model, lowered: Sequence[Layer], rounded: RoundedWeights
) -> ir.Model:
    names = {layer.name for layer in lowered}
    for node in (node for node in model.graph if node.name in names and node.op_type != "Gather"):
        weight = node.inputs[1]
        assert weight is not None and weight.const_value is not None
        array = rounded.of(weight.const_value.numpy(), _STEPS)
        weight.const_value = ir.Tensor(array, name=weight.name)
    return model


def _describe(node: ir.Node) -> Operator:
    producers = (value.producer() for value in node.inputs if value is not None)
    weights = 0
    if node.domain == "" and node.op_type in _WEIGHT_POSITIONS:
        value = node.inputs[_WEIGHT_POSITIONS[node.op_type]]
        tensor = None if value is None else value.const_value
        if tensor is not None and tensor.dtype == ir.DataType.FLOAT and len(tensor.shape) > 1:
            weights = tensor.size
    return Operator(str(node.name), tuple(str(p.name) for p in producers if p), weights)
