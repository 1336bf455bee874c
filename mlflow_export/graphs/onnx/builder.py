"""Writes ONNX nodes with NumPy's notation, at any opset from 13 on."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

LOWEST_OPSET = 13
PRODUCER = "mlflow-export"
"""The `producer_name` of a model that was written with a `Builder`."""
ML_DOMAIN = "ai.onnx.ml"
STRING = np.dtype(object)


class Builder:
    """Adds nodes to `graph`: at its end, or in front of the node `before`."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self.opset = graph.opset_imports[""]
        self.before: ir.Node | None = None
        self.scope = "graph"
        """Starts the names of new nodes, so that an error can say which estimator they are."""
        self._taken = {value.name for node in graph.all_nodes() for value in node.outputs}
        self._taken |= {node.name for node in graph.all_nodes()}
        self._taken |= {*graph.initializers, *(value.name for value in graph.inputs)}
        self._numbers = itertools.count()

    def name(self, kind: str) -> str:
        names = (f"{self.scope}/{kind}_{number}" for number in self._numbers)
        return next(name for name in names if name not in self._taken)

    @contextlib.contextmanager
    def named(self, scope: str) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        yield
        self.scope = outer

    def wrap(self, value: ir.Value, dtype: Any = None) -> Tensor:
        """`dtype` is for a value whose type the graph does not state."""
        return Tensor(self, value, self.dtype_of(value, dtype))

    @staticmethod
    def dtype_of(value: ir.Value, dtype: Any = None) -> np.dtype:
        if value.dtype is not None:
            dtype = STRING if value.dtype == ir.DataType.STRING else value.dtype.numpy()
        return np.dtype(dtype)

    def constant(self, values: Any, dtype: Any = None) -> Tensor:
        array = np.asarray(values, dtype)
        tensor: Any
        if array.dtype.kind in "OU":
            texts = [str(text).encode() for text in array.ravel()]
            tensor = ir.StringTensor(texts, shape=ir.Shape(array.shape))
        else:
            tensor = ir.tensor(np.array(array, order="C"))
        value = ir.Value(
            name=self.name("constant"),
            type=ir.TensorType(tensor.dtype),
            shape=ir.Shape(array.shape),
            const_value=tensor,
        )
        self.graph.register_initializer(value)
        return self.wrap(value)

    def op(self, op_type: str, *inputs: Tensor, dtype: Any = None, **attributes: Any) -> Tensor:
        """Add a node with one output, of the first input's type unless `dtype` is given."""
        dtypes = [inputs[0].dtype if dtype is None else dtype]
        return self.node(op_type, inputs, dtypes, **attributes)[0]

    def node(
        self,
        op_type: str,
        inputs: Sequence[Tensor | None],
        dtypes: Sequence[Any],
        domain: str = "",
        **attributes: Any,
    ) -> list[Tensor]:
        node = ir.node(
            op_type,
            [None if tensor is None else tensor.value for tensor in inputs],
            attributes,
            domain=domain,
            num_outputs=len(dtypes),
            name=self.name(op_type),
        )
        for value, dtype in zip(node.outputs, dtypes, strict=True):
            value.name, value.dtype = self.name("value"), onnx_type(dtype)
        if self.before is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self.before, node)
        return [self.wrap(value) for value in node.outputs]


def onnx_type(dtype: Any) -> ir.DataType:
    dtype = np.dtype(dtype)
    return ir.DataType.STRING if dtype.kind in "OU" else ir.DataType.from_numpy(dtype)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value of the graph. Arrays and numbers that meet it take its type."""

    builder: Builder
    value: ir.Value
    dtype: np.dtype

    __array_ufunc__ = None  # so that `array * tensor` comes here

    def like(self, other: Any) -> Tensor:
        if isinstance(other, Tensor):
            return other.cast(self.dtype)
        return self.builder.constant(other, self.dtype)

    def apply(self, op_type: str, *others: Any, dtype: Any = None, **attributes: Any) -> Tensor:
        return self.builder.op(op_type, self, *map(self.like, others), dtype=dtype, **attributes)

    def cast(self, dtype: Any) -> Tensor:
        if self.dtype == dtype:
            return self
        result = self.apply("Cast", dtype=dtype, to=int(onnx_type(dtype)))
        result.value.shape = self.value.shape
        return result

    def __add__(self, other: Any) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.apply("Sub", other)

    def __rsub__(self, other: Any) -> Tensor:
        return self.like(other) - self

    def __mul__(self, other: Any) -> Tensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.apply("Div", other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return self.like(other) / self

    def __matmul__(self, other: Any) -> Tensor:
        return self.apply("MatMul", other)

    def __neg__(self) -> Tensor:
        return self.apply("Neg")

    def __abs__(self) -> Tensor:
        return self.apply("Abs")

    def __gt__(self, other: Any) -> Tensor:
        return self.apply("Greater", other, dtype=bool)

    def __lt__(self, other: Any) -> Tensor:
        return self.apply("Less", other, dtype=bool)

    def __ge__(self, other: Any) -> Tensor:
        return self.apply("GreaterOrEqual", other, dtype=bool)

    def __and__(self, other: Any) -> Tensor:
        return self.apply("And", other)

    def __or__(self, other: Any) -> Tensor:
        return self.apply("Or", other)

    def __invert__(self) -> Tensor:
        return self.apply("Not")

    def equals(self, other: Any) -> Tensor:
        return self.apply("Equal", other, dtype=bool)

    def is_nan(self) -> Tensor:
        return self.apply("IsNaN", dtype=bool)

    def replace(self, condition: Tensor, other: Any) -> Tensor:
        """`other` where `condition` holds, and else this."""
        return self.builder.op("Where", condition, self.like(other), self, dtype=self.dtype)

    def clip(self, low: float, high: float) -> Tensor:
        return self.apply("Clip", low, high)

    def take(self, indices: Any, axis: int = 1) -> Tensor:
        if not isinstance(indices, Tensor):
            indices = self._integers(indices)
        return self.builder.op("Gather", self, indices, axis=axis)

    def take_along(self, indices: Tensor) -> Tensor:
        """For each row, the columns that the same row of `indices` names."""
        return self.builder.op("GatherElements", self, indices, axis=1)

    def look_up(self, table: Any, dtype: Any = None) -> Tensor:
        """The rows of `table` that this tensor's values name."""
        return self.builder.constant(table, dtype).take(self, axis=0)

    def slice(self, start: int, stop: int | Tensor, axis: int) -> Tensor:
        end = stop if isinstance(stop, Tensor) else self._integers([stop])
        return self.builder.op("Slice", self, self._integers([start]), end, self._integers([axis]))

    def reshape(self, *shape: int) -> Tensor:
        return self.builder.op("Reshape", self, self._integers(shape))

    def unsqueeze(self, axis: int) -> Tensor:
        return self.builder.op("Unsqueeze", self, self._integers([axis]))

    def reduce(self, kind: str, axis: int = 1, keep: bool = False) -> Tensor:
        """`kind` is `Sum`, `Max`, `Min`, `Mean` or `Prod`."""
        if kind == "Sum" or self.builder.opset >= 18:
            axes = self._integers([axis])
            return self.builder.op(f"Reduce{kind}", self, axes, keepdims=int(keep))
        return self.apply(f"Reduce{kind}", axes=[axis], keepdims=int(keep))

    def argmax(self, axis: int = 1) -> Tensor:
        return self.apply("ArgMax", dtype=np.int64, axis=axis, keepdims=0)

    def smallest(self, count: int | Tensor) -> list[Tensor]:
        """Each row's smallest values in rising order, and their positions."""
        k = count if isinstance(count, Tensor) else self._integers([count])
        return self.builder.node("TopK", [self, k], [self.dtype, np.int64], axis=1, largest=0)

    def sigmoid(self) -> Tensor:
        """Not `Sigmoid`, which ONNX Runtime approximates so that small values lose all digits."""
        return 1 / ((-self).apply("Exp") + 1)

    def cosine(self) -> Tensor:
        """ONNX Runtime has `Cos` in float32 only, so whole turns are taken off first."""
        turns = (self / (2 * np.pi)).apply("Floor")
        return (self - turns * (2 * np.pi)).cast(np.float32).apply("Cos").cast(self.dtype)

    def softmax(self) -> Tensor:
        return self.apply("Softmax", axis=-1)

    def log_softmax(self) -> Tensor:
        shifted = self - self.reduce("Max", keep=True)
        return shifted - shifted.apply("Exp").reduce("Sum", keep=True).apply("Log")

    def normalized(self, norm: str, least: float = 0) -> Tensor:
        """Rows of unit `l1`, `l2` or `max` norm. One of norm 0, or below `least`, stays."""
        if norm == "l2":
            size = (self * self).reduce("Sum", keep=True).apply("Sqrt")
        else:
            size = abs(self).reduce("Sum" if norm == "l1" else "Max", keep=True)
        return self / size.replace(size < least if least else size.equals(0), 1)

    def one_hot(self, classes: Any, dtype: Any) -> Tensor:
        """A new last axis that marks which of `classes` each value is."""
        return self.unsqueeze(-1).equals(classes).cast(dtype)

    def _integers(self, values: Any) -> Tensor:
        return self.builder.constant(values, np.int64)


def concat(tensors: Sequence[Tensor], axis: int = 1) -> Tensor:
    """Join in the type that NumPy would choose."""
    if len(tensors) == 1:
        return tensors[0]
    dtype = np.result_type(*(tensor.dtype for tensor in tensors))
    return tensors[0].builder.op("Concat", *(t.cast(dtype) for t in tensors), axis=axis)


def constant_of(value: ir.Value | None) -> np.ndarray | None:
    """The content of an initializer or a Constant node."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    if tensor is None:
        return None
    if tensor.dtype == ir.DataType.STRING:
        texts = [text.decode() for text in tensor.string_data()]  # type: ignore[attr-defined]
        return np.array(texts, dtype=object).reshape(tensor.shape.numpy())
    return tensor.numpy()


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """An attribute's value, with lists and tensors (also `<name>_as_tensor`) as arrays."""
    found = node.attributes.get(f"{name}_as_tensor") or node.attributes.get(name)
    if found is None:
        return default
    if found.type == ir.AttributeType.TENSOR:
        return found.value.numpy()
    if found.type == ir.AttributeType.FLOATS:
        return np.array(found.value, np.float32)
    return np.array(found.value) if isinstance(found.value, list | tuple) else found.value
