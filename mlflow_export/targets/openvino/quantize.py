"""int8 for OpenVINO, by NNCF."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import nncf

from mlflow_export.errors import UnsupportedError, summarize
from mlflow_export.runtime.openvino_runner import OpenVinoRunner
from mlflow_export.runtime.runner import Tensors
from mlflow_export.targets.contract import Converted, ConvertJob
from mlflow_export.targets.precision.layers import Layer, Operator, find_layers
from mlflow_export.targets.precision.search import lower_precision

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


def write_int8(
    job: ConvertJob, converted: Converted, model: Any, save: Callable[[Any], None]
) -> Converted:
    nodes = model.get_ordered_ops()
    _name_uniquely(nodes)
    operators = _describe(nodes)
    layers = find_layers(operators)
    has_attention = any(node.get_type_name() == "MVN" for node in nodes)

    def write(lowered: Sequence[Layer], calibration: Sequence[Tensors]) -> None:
        chosen = {name for layer in lowered for name in layer.operators}
        ignored = [operator.name for operator in operators if operator.name not in chosen]
        try:
            quantized = nncf.quantize(
                model.clone(),
                nncf.Dataset(list(calibration)),
                subset_size=len(calibration),
                preset=nncf.QuantizationPreset.MIXED,
                model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
                ignored_scope=nncf.IgnoredScope(names=ignored, validate=False),
                # With 8-bit weights, sums overflow on x86 processors that lack VNNI.
                advanced_parameters=nncf.AdvancedQuantizationParameters(
                    overflow_fix=nncf.OverflowFix.ENABLE
                ),
            )
        except Exception as error:
            raise UnsupportedError(
                f"NNCF cannot quantize the graph: {summarize(error)}\nUse openvino.precision=fp16."
            ) from error
        save(quantized)

    return lower_precision(job, converted, layers, write, OpenVinoRunner)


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
