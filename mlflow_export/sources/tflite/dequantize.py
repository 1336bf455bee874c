"""Rewrites a quantized TFLite graph as a float one that rounds where the original does.

Left to tf2onnx it would be QuantizeLinear nodes, which TVM lacks, and which other runtimes fuse
into integer kernels that saturate on some processors. Here an integer tensor becomes a float one
that holds `value - zero_point`, so that sums of products are exact, as LiteRT's are.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel

# Where each has its data and its weights. A bias is in units of their scales' product.
_PRODUCTS = {
    "CONV_2D": (0, 1),
    "DEPTHWISE_CONV_2D": (0, 1),
    "FULLY_CONNECTED": (0, 1),
    "TRANSPOSE_CONV": (2, 1),
}
# These only move or choose values, so they need no rounding when the scale stays.
_MOVES = {
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "PAD", "MIRROR_PAD", "MAX_POOL_2D"),
    *("SLICE", "STRIDED_SLICE", "GATHER", "CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V"),
}
_ACTIVATIONS = {
    schema.ActivationFunctionType.RELU: (0, np.inf),
    schema.ActivationFunctionType.RELU6: (0, 6),
    schema.ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
}
# LiteRT computes these in fixed point, and a deep network amplifies each step of difference.
_TABULATED = {"HARD_SWISH", "LEAKY_RELU"}
_AVERAGES = {"AVERAGE_POOL_2D", "RESIZE_BILINEAR"}
_UPWARDS = 2**-12  # resizing rounds halves up
_AWAY_FROM_ZERO = 1 + 2**-18  # average pooling rounds halves outwards, and ROUND to even


def is_quantized(model: LiteModel) -> bool:
    """Whether LiteRT computes with integers: weights that are only stored as such do not count."""
    return any(
        index >= 0 and model.quantization(index) is not None
        for op in model.graph.operators
        if not (model.kind(op) == "DEQUANTIZE" and model.is_constant(op.inputs[0]))
        for index in op.inputs
    )


def to_float(model: LiteModel) -> None:
    """Rewrite `model.graph` in place. Its inputs and outputs keep their types."""
    _Rewrite(model).run()


class _Rewrite:
    def __init__(self, model: LiteModel) -> None:
        self._model = model
        self._operators: list[Any] = []
        self._steps: dict[int, int] = {}
        """For each quantized tensor: the float one with its distance from the zero point."""
        self._real: dict[int, int] = {}

    def run(self) -> None:
        model, graph = self._model, self._model.graph
        for index in graph.inputs:
            if quantization := model.quantization(index):
                self._steps[index] = self._add("ADD", self._add("CAST", index), -quantization[1])
        for op in graph.operators or ():
            self._rewrite(op)
        outputs = []
        for index in graph.outputs:
            if (quantization := model.quantization(index)) is None:
                outputs.append(self._in_real_units(index))
                continue
            shifted = self._add("ADD", self._in_steps(index), quantization[1])
            outputs.append(model.add_like(index, model.dtype(index)))
            self._operators.append(model.new_operator("CAST", [shifted], outputs[-1]))
        graph.operators, graph.outputs = self._operators, outputs
        for tensor in graph.tensors:
            tensor.quantization = None
            if tensor.type == schema.TensorType.INT4:  # unused by now, and unknown to tf2onnx
                tensor.type, tensor.buffer = schema.TensorType.INT8, 0

    def _rewrite(self, op: Any) -> None:
        model, kind = self._model, self._model.kind(op)
        inputs, outputs = list(map(int, op.inputs)), list(map(int, op.outputs))
        if kind == "DEQUANTIZE" and model.is_constant(inputs[0]):
            value = self._constant(inputs[0], real=True)
            self._real[outputs[0]] = model.add_constant(value)
        elif kind == "DEQUANTIZE":
            self._real[outputs[0]] = self._in_real_units(inputs[0])
        elif kind == "QUANTIZE":
            self._round(self._in_real_units(inputs[0]), 1 / self._scale(outputs[0]), outputs[0])
        elif kind in _TABULATED and model.dtype(inputs[0]) in ("int8", "uint8"):
            self._look_up(op, inputs[0], outputs[0])
        else:
            self._compute(op, kind, inputs, outputs)

    def _look_up(self, op: Any, source: int, result: int) -> None:
        """Ask LiteRT for its answer to each of the 256 values."""
        model, lowest = self._model, np.iinfo(self._model.dtype(source)).min
        interpreter = Interpreter(model_content=model.alone(op, [256]))
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, np.arange(lowest, lowest + 256).astype(model.dtype(source)))
        interpreter.invoke()
        table = model.add_constant(interpreter.get_tensor(1).astype("f4") - self._zero(result))
        shifted = self._add("ADD", self._in_steps(source), self._zero(source) - lowest)
        places, self._steps[result] = model.add_like(source, "int32"), model.add_like(result)
        self._operators += [
            model.new_operator("CAST", [shifted], places),
            model.new_operator("GATHER", [table, places], self._steps[result]),
        ]

    def _compute(self, op: Any, kind: str, inputs: list[int], outputs: list[int]) -> None:
        model, options = self._model, op.builtinOptions
        rounded = [index for index in outputs if model.quantization(index)]
        activation = getattr(options, "fusedActivationFunction", 0)
        limits = _ACTIVATIONS.get(activation) if rounded else None
        if limits:
            options.fusedActivationFunction = 0
        if hasattr(options, "asymmetricQuantizeInputs"):
            options.asymmetricQuantizeInputs = False
        scales = [self._scale(i) for i in (*inputs, *outputs) if i >= 0 and model.quantization(i)]
        same_scale = rounded and all(np.array_equal(scale, scales[0]) for scale in scales)
        in_steps = rounded and (kind in _PRODUCTS or (same_scale and kind in _MOVES | _AVERAGES))
        convert = self._in_steps if in_steps else self._in_real_units
        op.inputs = [index if index < 0 else convert(index) for index in inputs]
        op.outputs = [model.add_like(index) if index in rounded else index for index in outputs]
        self._operators.append(op)
        for index, result in zip(outputs, op.outputs, strict=True):
            if index not in rounded:
                continue
            if kind in _PRODUCTS:
                data, weights = (self._scale(inputs[place]) for place in _PRODUCTS[kind])
                # Rounding the sum keeps optimizers from folding the scale into the weights.
                exact = self._add("ROUND", result)
                self._round(exact, (data * weights / self._scale(index)).ravel(), index, limits)
            elif in_steps and kind == "AVERAGE_POOL_2D":
                zero = self._zero(index)
                nudged = self._add("MUL", self._add("ADD", result, zero), _AWAY_FROM_ZERO)
                self._round(self._add("ADD", self._add("ROUND", nudged), -zero), 1, index, limits)
            elif in_steps and kind == "RESIZE_BILINEAR":
                self._round(self._add("ADD", result, _UPWARDS), 1, index)
            elif in_steps and not limits:
                self._steps[index] = result
            else:
                self._round(result, 1 if in_steps else 1 / self._scale(index), index, limits)

    def _round(self, value: int, factor: Any, index: int, limits: Any = None) -> None:
        """Make `value * factor` the content of the quantized tensor `index`."""
        held = np.iinfo(self._model.dtype(index))
        low, high = held.min - self._zero(index), held.max - self._zero(index)
        if limits:
            low = max(low, np.round(limits[0] / self._scale(index)))
            high = min(high, np.round(limits[1] / self._scale(index)))
        rounded = self._add("ROUND", self._add("MUL", value, factor))
        self._steps[index] = self._add("MINIMUM", self._add("MAXIMUM", rounded, low), high)

    def _in_steps(self, index: int) -> int:
        if self._model.quantization(index) is None:
            return self._real.get(index, index)
        if index not in self._steps:
            self._steps[index] = self._model.add_constant(self._constant(index, real=False))
        return self._steps[index]

    def _in_real_units(self, index: int) -> int:
        if index not in self._real and self._model.quantization(index):
            self._real[index] = (
                self._add("MUL", self._steps[index], self._scale(index))
                if not self._model.is_constant(index)
                else self._model.add_constant(self._constant(index, real=True))
            )
        return self._real.get(index, index)

    def _constant(self, index: int, real: bool) -> np.ndarray:
        scale, zero = self._model.quantization(index) or (1, 0)
        steps = self._model.value(index).astype(np.float32) - zero
        return np.asarray(steps * scale if real else steps, np.float32)

    def _add(self, kind: str, value: int, number: Any = None) -> int:
        model = self._model
        numbers = [] if number is None else [model.add_constant(np.asarray(number, np.float32))]
        result = model.add_like(value)
        self._operators.append(model.new_operator(kind, [value, *numbers], result))
        return result

    def _scale(self, index: int) -> Any:
        return (self._model.quantization(index) or (np.float32(1),))[0]

    def _zero(self, index: int) -> Any:
        return (self._model.quantization(index) or (1, 0))[1]
