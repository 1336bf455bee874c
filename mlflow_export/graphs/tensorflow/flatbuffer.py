"""TFLite files as objects that can be edited. This module does not import TensorFlow."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_GREATEST_OLD_CODE = 127


class LiteModel:
    """`graph` is the subgraph that the methods work on."""

    def __init__(self, content: bytes) -> None:
        self.model = schema.ModelT.InitFromPackedBuf(content, 0)
        for buffer in self.model.buffers or ():
            if buffer.offset > 1:  # newer converters put weights behind the flatbuffer
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        self.graph = self.model.subgraphs[0]

    def to_bytes(self) -> bytes:
        return _packed(self.model)

    def alone(self, operator: Any, shape: Sequence[int]) -> bytes:
        """A file of one elementwise operator, whose input is tensor 0 and whose output is 1."""
        model, graph, only = schema.ModelT(), schema.SubGraphT(), copy.copy(operator)
        ends = operator.inputs[0], operator.outputs[0]
        graph.tensors = [copy.copy(self.graph.tensors[index]) for index in ends]
        for tensor in graph.tensors:
            tensor.shape, tensor.shapeSignature, tensor.buffer = list(shape), None, 0
        graph.inputs, graph.outputs = only.inputs, only.outputs = [0], [1]
        graph.operators, only.opcodeIndex = [only], 0
        model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
        model.operatorCodes = [self.model.operatorCodes[operator.opcodeIndex]]
        return _packed(model)

    def kind(self, operator: Any) -> str:
        """A builtin operator's name, such as CONV_2D, or a custom one's."""
        code = self.model.operatorCodes[operator.opcodeIndex]
        if code.customCode:
            return str(code.customCode.decode())
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        return _OPERATORS.get(number, f"operator {number}")

    def name(self, index: int) -> str:
        return str((self.graph.tensors[index].name or b"").decode(errors="replace"))

    def dtype(self, index: int) -> str:
        return _TYPES[self.graph.tensors[index].type]

    def shape(self, index: int) -> tuple[int, ...]:
        shape = self.graph.tensors[index].shape
        return () if shape is None else tuple(map(int, shape))

    def is_constant(self, index: int) -> bool:
        data = self.model.buffers[self.graph.tensors[index].buffer].data
        return index >= 0 and data is not None and len(data) > 0

    def value(self, index: int) -> np.ndarray:
        data = np.asarray(self.model.buffers[self.graph.tensors[index].buffer].data, np.uint8)
        if self.dtype(index) == "int4":  # two to a byte, the low half first
            halves = np.stack([data << 4, data], axis=1).view(np.int8).ravel() >> 4
            return halves[: np.prod(self.shape(index))].reshape(self.shape(index))
        return data.view(self.dtype(index)).reshape(self.shape(index))

    def quantization(self, index: int) -> tuple[np.ndarray, np.ndarray] | None:
        """An integer tensor's scale and zero point, shaped to broadcast against it."""
        found = self.graph.tensors[index].quantization
        if found is None or found.scale is None or "int" not in self.dtype(index):
            return None
        scale = np.asarray(found.scale, np.float32)
        if not scale.any():
            return None
        zero = np.asarray(0 if found.zeroPoint is None else found.zeroPoint, np.float32)
        rank = len(self.shape(index))
        axis = found.quantizedDimension if rank > 1 else 0
        layout = [-1 if i == axis else 1 for i in range(rank)] if scale.size > 1 else []
        return scale.reshape(layout), zero.reshape(layout if zero.size > 1 else [])

    def add_constant(self, value: np.ndarray) -> int:
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(value.tobytes(), np.uint8)
        self.model.buffers.append(buffer)
        index = self._add_tensor(value.dtype.name, list(value.shape), None)
        self.graph.tensors[index].buffer = len(self.model.buffers) - 1
        return index

    def add_like(self, index: int, dtype: str = "float32") -> int:
        """A new tensor with the shape of another."""
        return self._add_tensor(dtype, self.shape(index), self.graph.tensors[index].shapeSignature)

    def new_operator(self, kind: str, inputs: Sequence[int], output: int, version: int = 1) -> Any:
        """An operator with default options, for the caller to place in the graph."""
        number, codes = getattr(schema.BuiltinOperator, kind), self.model.operatorCodes
        operator = schema.OperatorT()
        operator.inputs, operator.outputs = list(inputs), [output]
        if kind in ("ADD", "MUL", "GATHER"):
            operator.builtinOptions = getattr(schema, f"{kind.title()}OptionsT")()
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind.title()}Options")
        known = [(code.builtinCode, code.version) for code in codes]
        if (number, version) not in known:
            codes.append(code := schema.OperatorCodeT())
            code.builtinCode, code.version = number, version
            code.deprecatedBuiltinCode = min(number, _GREATEST_OLD_CODE)
        operator.opcodeIndex = [*known, (number, version)].index((number, version))
        return operator

    def _add_tensor(self, dtype: str, shape: Sequence[int], signature: Any) -> int:
        tensor = schema.TensorT()
        tensor.name = f"added_{len(self.graph.tensors)}".encode()
        tensor.type = getattr(schema.TensorType, dtype.upper())
        tensor.shape, tensor.shapeSignature, tensor.hasRank = list(shape), signature, True
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1


def _packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
