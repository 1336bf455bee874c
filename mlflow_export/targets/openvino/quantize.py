"""int8 for OpenVINO, by NNCF."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import nncf
import openvino
from nncf.quantization.range_estimator import RangeEstimatorParametersSet

from mlflow_export.errors import UnsupportedError, summarize
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.precision.layers import Layer, Operator, find_layers
from mlflow_export.precision.search import calibration_feeds, lower_precision
from mlflow_export.precision.weight_codes import RoundedWeights
from mlflow_export.runtime.openvino_runner import OpenVinoRunner
from mlflow_export.runtime.runner import Tensors

_WEIGHT_POSITIONS = {
    "Convolution": (1,),
    "GroupConvolution": (1,),
    "ConvolutionBackpropData": (1,),
    "MatMul": (1, 0),
    "Gather": (0,),
    "LSTMSequence": (4,),
    "GRUSequence": (3,),
}
_NOT_COMPUTED = ("Parameter", "Constant", "Result")
_STEPS = 63.5  # from zero to a filter's largest weight, with the overflow fix


def write_int8(
    job: ConvertJob, converted: Converted, model: Any, save: Callable[[Any], None]
) -> Converted:
    nodes = model.get_ordered_ops()
    _name_uniquely(nodes)
    operators = _describe(nodes)
    layers = find_layers(operators)
    names = [port.get_any_name() for port in model.inputs]
    has_attention = any(node.get_type_name() == "MVN" for node in nodes)
    # NNCF rescales a transformer's weights, which would move them off their steps.
    assert job.onnx is not None
    rounded = (
        None if has_attention else RoundedWeights(job.onnx, calibration_feeds(job), job.scratch)
    )

    def write(lowered: Sequence[Layer], calibration: Sequence[Tensors]) -> None:
        chosen = {name for layer in lowered for name in layer.operators}
        ignored = [operator.name for operator in operators if operator.name not in chosen]
        try:
            quantized = nncf.quantize(
                _with_rounded_weights(model.clone(), lowered, rounded),
                nncf.Dataset([{name: feed[name] for name in names} for feed in calibration]),
                subset_size=len(calibration),
                preset=nncf.QuantizationPreset.MIXED,
                model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
                ignored_scope=nncf.IgnoredScope(names=ignored, validate=False),
                advanced_parameters=nncf.AdvancedQuantizationParameters(
                    # With 8-bit weights, sums overflow on x86 processors that lack VNNI.
                    overflow_fix=nncf.OverflowFix.ENABLE,
                    # The default, the mean of the rows' ranges, clips half of the rows.
                    activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
                ),
            )
        except Exception as error:
            raise UnsupportedError(
                f"NNCF cannot quantize the graph: {summarize(error)}\nUse openvino.precision=fp16."
            ) from error
        save(quantized)

    return lower_precision(job, converted, layers, write, OpenVinoRunner)


def _with_rounded_weights(
    model: Any, lowered: Sequence[Layer], rounded: RoundedWeights | None
) -> Any:
    names = {layer.name for layer in lowered}
    for node in model.get_ops():
        if rounded is None or node.get_friendly_name() not in names:
            continue
        port = node.input(1)
        if (source := port.get_source_output().get_node()).get_type_name() == "Reshape":
            port = source.input(0)  # a grouped convolution's
            source = port.get_source_output().get_node()
        if source.get_type_name() == "Constant" and source.get_element_type() == openvino.Type.f32:
            constant = openvino.opset13.constant(rounded.of(source.get_data(), _STEPS))
            port.replace_source_output(constant.output(0))
    return model


def _name_uniquely(nodes: Sequence[Any]) -> None:
    """NNCF finds nodes by name, and a copy of the model renames those that have none set."""
    taken: set[str] = set()
    for node in nodes:
        name = node.get_friendly_name()
        while name in taken:
            name += "_"
        taken.add(name)
        node.set_friendly_name(name)


def _describe(nodes: Sequence[Any]) -> list[Operator]:
    """The operators whose results depend on the input."""
    variable = {node.get_friendly_name() for node in nodes if node.get_type_name() == "Parameter"}
    operators = []
    for node in nodes:
        inputs = node.input_values()
        names = [value.get_node().get_friendly_name() for value in inputs]
        if node.get_type_name() in _NOT_COMPUTED or variable.isdisjoint(names):
            continue
        variable.add(node.get_friendly_name())
        weights = sum(
            _count_weights(inputs[position])
            for position in _WEIGHT_POSITIONS.get(node.get_type_name(), ())
            if names[position] not in variable
        )
        operators.append(Operator(node.get_friendly_name(), tuple(names), weights))
    return operators


def _count_weights(value: Any) -> int:
    shape = value.get_partial_shape()
    if value.get_element_type().get_type_name() != "f32" or shape.is_dynamic or len(shape) < 2:
        return 0
    return math.prod(shape.to_shape())
