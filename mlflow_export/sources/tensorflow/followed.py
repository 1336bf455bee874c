"""TensorFlow and Keras, for the calls that followed code makes (`sources.networks`)."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import onnx_ir as ir
import tensorflow as tf

from mlflow_export.errors import ExportError, UnsupportedError, summarize
from mlflow_export.graphs.onnx.builder import Builder
from mlflow_export.graphs.tensorflow.frozen import tf_spec
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.networks.steps import Framework, Program
from mlflow_export.sources.tensorflow.models import KerasModel, TracedModel
from mlflow_export.sources.tensorflow.to_onnx import graph_to_onnx
from mlflow_export.tracing.blockers import Blocked

_PACKAGES = ("tensorflow", "keras", "tf_keras")


@dataclass(frozen=True)
class _Call:
    layer: Any
    predicts: bool

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("training"):
            raise Blocked("The model is called in training mode", "Pass training=False.")
        if not self.predicts:
            return self.layer(*args, **kwargs)
        data = tf.nest.map_structure(_as_predict_takes, args[0])
        return self.layer(data, training=False)


def _as_predict_takes(tensor: Any) -> Any:
    return tf.cast(tensor, keras.backend.floatx()) if tensor.dtype.is_floating else tensor


class _Model(TracedModel):
    def __init__(self, program: Program) -> None:
        self._program = program

    def run(self, inputs: Mapping[str, Any]) -> Any:
        return tf.autograph.experimental.do_not_convert(self._program.__call__)(*inputs.values())


class _TensorFlow(Framework):
    tensor_type = tf.Tensor

    def owns(self, function: Any) -> bool:
        owner = getattr(function, "__self__", function)
        modules = [getattr(function, "__module__", "")] + [
            k.__module__ for k in type(owner).__mro__
        ]
        return any(str(module).partition(".")[0] in _PACKAGES for module in modules)

    def tensor(self, array: np.ndarray) -> Any:
        return tf.constant(array)

    def array(self, tensor: Any) -> np.ndarray:
        return np.asarray(tensor.numpy())

    def dtype_for(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        makers = (tf.constant, tf.convert_to_tensor, keras.ops.convert_to_tensor)
        if not any(function is own for own in makers) or args[2:] or "shape" in kwargs:
            return NotImplemented
        dtype = args[1] if args[1:] else kwargs.get("dtype")
        return None if dtype is None else tf.as_dtype(dtype).as_numpy_dtype

    def network_in(self, function: Any) -> _Call | None:
        layer, name = getattr(function, "__self__", function), getattr(function, "__name__", "")
        if not isinstance(layer, keras.layers.Layer) or name == "call":
            return None
        if (backend := keras.backend.backend()) != "tensorflow":
            raise Blocked(f"Keras runs on {backend}", "Set KERAS_BACKEND=tensorflow.")
        if name.startswith("predict"):
            return _Call(layer, predicts=True)
        return _Call(layer, predicts=False) if layer is function or name == "__call__" else None

    def running(self, networks: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()  # a random draw shows in the trial, and in the graph

    def count(self, tensor: Any) -> Any:
        return tensor.shape[0] or tf.shape(tensor)[0]

    def reshape(self, tensor: Any, shape: Sequence[int]) -> Any:
        return tf.reshape(tensor, shape)

    def for_each_row(self, function: Callable[..., Any], tensors: Sequence[Any]) -> Any:
        return tf.vectorized_map(lambda own: function(*own), tuple(tensors))

    def to_onnx(
        self, program: Program, inputs: tuple[TensorSpec, ...], outputs: Sequence[TensorSpec],
        trace: Tensors, opset: int,
    ) -> ir.Model:  # fmt: skip
        for call in program.networks:
            if isinstance(call.layer, keras.Model):
                KerasModel(call.layer, takes_dict=False)  # it corrects the model's layers
        try:
            frozen = _Model(program).freeze({spec.name: tf_spec(spec) for spec in inputs})
        except ExportError:
            raise
        except Exception as error:
            raise UnsupportedError(
                f"The model cannot be traced to a graph and frozen: {summarize(error)}\n"
                "Check that it runs inside tf.function."
            ) from error
        if any("Random" in node.op for node in frozen.nodes()):
            raise UnsupportedError("This depends on chance.\nUse the mean in place of a draw.")
        named = {s.name: own for s, own in zip(outputs, frozen.outputs.values(), strict=True)}
        model = graph_to_onnx(replace(frozen, outputs=named), inputs, outputs, opset)
        if any(_relu_drops_nan(call.predicts) for call in program.networks):
            _drop_nan_in_relu(model.graph)
        return model


@functools.cache
def _relu_drops_nan(predicts: bool) -> bool:
    """That depends on the kernels that TensorFlow chooses for this processor."""
    dense = keras.layers.Dense(8, "relu", kernel_initializer="ones")
    model, rows = keras.Sequential([keras.Input((4,)), dense]), np.full((8, 4), np.nan, np.float32)
    return not np.isnan(model.predict_on_batch(rows) if predicts else model(rows)).any()


def _drop_nan_in_relu(graph: ir.Graph) -> None:
    builder = Builder(graph)
    for node in list(graph):
        if node.op_type == "Relu" and node.inputs[0] is not None:
            builder.before, x = node, builder.wrap(node.inputs[0], np.float32)
            node.replace_input_with(0, x.replace(x.is_nan(), 0).value)


FRAMEWORK = _TensorFlow()
