"""fp16: weights are stored in half precision, and widened when the model is loaded.

CPUs compute in float32 whatever the graph says, so this is also the only form of fp16 whose
answers a check on a CPU can vouch for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass, NameFixPass

from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.precision.layers import Layer
from mlflow_export.precision.search import lower_precision
from mlflow_export.runtime.runner import Runner

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")
_LOOKUPS = ("Gather", "GatherElements", "Reshape", "Cast")
_MIN_SIZE = 256  # of other constants; small ones are means, thresholds and the like


def write_half(
    job: ConvertJob,
    converted: Converted,
    graph: Path,
    save: Callable[[ir.Model], None],
    runner: type[Runner],
) -> Converted:
    """Have `save` write the ONNX graph at `graph`, with every weight that can bear it in fp16."""

    def write(lowered: Sequence[Layer], _: object) -> None:
        model, names = _load(graph), {layer.name for layer in lowered}
        for weight in _weights(model):
            if weight.name in names:
                _store_as_half(weight)
        save(NameFixPass()(model).model)

    layers = [
        Layer(str(weight.name), tensor.size)
        for weight in _weights(_load(graph))
        if (tensor := weight.const_value) is not None and _fits_half(tensor)
    ]
    if layers:
        return lower_precision(job, converted, layers, write, runner)
    write((), ())
    warning = "The model has no weights that fp16 can hold, so this export is no smaller."
    return converted.model_copy(update={"warnings": (*converted.warnings, warning)})


def _load(graph: Path) -> ir.Model:
    return NameFixPass()(LiftConstantsToInitializersPass()(ir.load(graph)).model).model


def _weights(model: ir.Model) -> list[ir.Value]:
    return [
        value
        for graph in model.graphs()
        for value in graph.initializers.values()
        if (tensor := value.const_value) is not None
        and tensor.dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE)
        and not (value.is_graph_input() or value.is_graph_output())
        and (tensor.size >= _MIN_SIZE or _is_matrix_of_weights(value, tensor))
        and not _is_compared(value)
    ]


def _is_compared(value: ir.Value) -> bool:
    """A tree's thresholds: rounding one sends rows down another branch, too seldom to be seen."""
    return any(
        node.op_type in _COMPARISONS or (node.op_type in _LOOKUPS and _is_compared(node.outputs[0]))
        for node in value.consumers()
    )


def _is_matrix_of_weights(value: ir.Value, tensor: ir.TensorProtocol) -> bool:
    is_matrix = len(tensor.shape) > 1 and tensor.size > 1
    return is_matrix and any(node.op_type in _WEIGHTED for node in value.consumers())


def _fits_half(tensor: ir.TensorProtocol) -> bool:
    array = tensor.numpy()
    fits = max(-array.min(), array.max()) <= np.finfo(np.float16).max
    del array
    _release(tensor)
    return bool(fits)


def _store_as_half(weight: ir.Value) -> None:
    tensor, graph = weight.const_value, weight.graph
    assert tensor is not None and graph is not None

    def narrow() -> ir.Tensor:
        array = tensor.numpy().astype(np.float16)
        _release(tensor)
        return ir.Tensor(array)

    cast = ir.node("Cast", [None], {"to": int(tensor.dtype)})
    graph.insert_before(graph[0], cast)
    weight.replace_all_uses_with(cast.outputs[0])
    cast.replace_input_with(0, weight)
    cast.outputs[0].name = f"{weight.name}/widened"
    weight.type = ir.TensorType(ir.DataType.FLOAT16)
    shape = ir.Shape(tensor.shape.numpy())
    weight.const_value = ir.LazyTensor(narrow, ir.DataType.FLOAT16, shape, name=weight.name)


def _release(tensor: ir.TensorProtocol) -> None:
    """Unmap a tensor that lies in a file, so that a large model is never in memory whole."""
    if isinstance(tensor, ir.ExternalTensor):
        tensor.release()
