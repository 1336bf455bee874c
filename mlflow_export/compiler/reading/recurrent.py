"""LSTM, GRU and RNN, unrolled into matrix products and elementwise operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx

from mlflow_export.compiler.graph import Tensor, attributes, unsupported
from mlflow_export.compiler.reading.tracer import Expander, Scope, Tracer

Activation = Callable[[Tensor], Tensor]

_DEFAULT_ACTIVATIONS = {
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "RNN": ["Tanh"],
}
_PARAMETERS = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "Softsign": (),
    "Softplus": (),
    "LeakyRelu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. `x` is a step's input, already multiplied and biased."""

    tracer: Tracer
    attrs: dict[str, Any]
    weights: list[Tensor]
    """The recurrent weights of each gate, transposed."""
    biases: list[Tensor]
    """The recurrent bias of each gate."""
    peepholes: list[Tensor]
    activations: list[Activation]

    def gate(self, x: Tensor, h: Tensor, number: int) -> Tensor:
        return self.tracer.op("Add", self.recur(h, number), self.part(x, number))

    def recur(self, h: Tensor, number: int) -> Tensor:
        return self.tracer.op("Gemm", h, self.weights[number], self.biases[number])

    def part(self, x: Tensor, number: int) -> Tensor:
        size = self.weights[0].shape[0]
        return self.tracer.slice(x, 1, number * size, (number + 1) * size)

    def activate(self, which: int, value: Tensor) -> Tensor:
        if (limit := self.attrs.get("clip")) is not None:
            bounds = (Tensor.of(bound, value.dtype) for bound in (-limit, limit))
            value = self.tracer.op("Clip", value, *bounds)
        return self.activations[which](value)

    def rnn(self, x: Tensor, h: Tensor) -> list[Tensor]:
        return [self.activate(0, self.gate(x, h, 0))]

    def gru(self, x: Tensor, h: Tensor) -> list[Tensor]:
        op = self.tracer.op
        update, reset = (self.activate(0, self.gate(x, h, number)) for number in (0, 1))
        if self.attrs.get("linear_before_reset"):
            new = op("Add", op("Mul", reset, self.recur(h, 2)), self.part(x, 2))
        else:
            new = self.gate(x, op("Mul", reset, h), 2)
        rest = op("Sub", Tensor.of(1, h.dtype), update)
        return [op("Add", op("Mul", rest, self.activate(1, new)), op("Mul", update, h))]

    def lstm(self, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        op = self.tracer.op

        def sigmoid_gate(number: int, cell: Tensor) -> Tensor:
            value = self.gate(x, h, number)
            if self.peepholes:
                value = op("Add", value, op("Mul", self.peepholes[number], cell))
            return self.activate(0, value)

        admit = sigmoid_gate(0, c)
        if self.attrs.get("input_forget"):
            retain = op("Sub", Tensor.of(1, h.dtype), admit)
        else:
            retain = sigmoid_gate(2, c)
        c = op("Add", op("Mul", retain, c), op("Mul", admit, self.activate(1, self.gate(x, h, 3))))
        return [op("Mul", sigmoid_gate(1, c), self.activations[2](c)), c]


def _unroll(tracer: Tracer, proto: onnx.NodeProto, inputs: list[Any], _: Scope) -> list[Any]:
    attrs, op = attributes(proto), tracer.op
    given: list[Any] = [*inputs, *[None] * 8]
    x, w, r, bias, lengths, h, c, peepholes = given[:8]
    swap = partial(op, "Transpose", perm=[1, 0, 2])
    if batch_first := attrs.get("layout"):
        x, h, c = (tensor and swap(tensor) for tensor in (x, h, c))
    (steps, batch, features), (directions, width, size) = x.shape, r.shape
    gates = width // size
    zeros = Tensor.of(np.zeros((directions, batch, size), x.dtype))
    bias = bias or Tensor.of(np.zeros((directions, 2 * width), x.dtype))
    if lengths is not None and lengths.data is not None and (lengths.data == steps).all():
        lengths = None
    activations = _activations(tracer, proto, directions)

    def pieces(tensor: Tensor, direction: int, count: int) -> list[Tensor]:
        whole = tracer.item(tensor, 0, direction)
        return [tracer.slice(whole, 0, n * size, (n + 1) * size) for n in range(count)]

    sequences, finals = [], []
    for direction in range(directions):
        cell = _Cell(
            tracer,
            attrs,
            weights=[op("Transpose", piece) for piece in pieces(r, direction, gates)],
            biases=pieces(bias, direction, 2 * gates)[gates:],
            peepholes=pieces(peepholes, direction, 3) if peepholes else [],
            activations=activations[direction],
        )
        projected = op(
            "Gemm",
            tracer.reshape(x, (steps * batch, features)),
            tracer.item(w, 0, direction),
            tracer.slice(tracer.item(bias, 0, direction), 0, 0, width),
            transB=1,
        )
        initial = (h, c) if proto.op_type == "LSTM" else (h,)
        state = [tracer.item(tensor or zeros, 0, direction) for tensor in initial]
        backward = direction == 1 or attrs.get("direction") == "reverse"
        outputs = {}
        for step in reversed(range(steps)) if backward else range(steps):
            row = tracer.slice(projected, 0, step * batch, (step + 1) * batch)
            new = getattr(cell, proto.op_type.lower())(row, *state)
            outputs[step] = new[0]
            if lengths is not None:
                live = op("Less", Tensor.of(step, "int32"), tracer.reshape(lengths, (batch, 1)))
                outputs[step] = op("Where", live, new[0], Tensor.of(0, x.dtype))
                new = [op("Where", live, *pair) for pair in zip(new, state, strict=True)]
            state = new
        sequences.append(tracer.stack([outputs[step] for step in range(steps)], 0))
        finals.append(state)
    sequence = tracer.stack(sequences, 1)
    states = [tracer.stack(column, 0) for column in zip(*finals, strict=True)]
    if batch_first:
        return [op("Transpose", sequence, perm=[2, 0, 1, 3]), *map(swap, states)]
    return [sequence, *states]


def _activations(tracer: Tracer, proto: onnx.NodeProto, directions: int) -> list[list[Activation]]:
    attrs, defaults = attributes(proto), _DEFAULT_ACTIVATIONS[proto.op_type]
    values = {name: list(attrs.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    spellings = {name.lower(): name for name in _PARAMETERS}
    found: list[Activation] = []
    for given in attrs.get("activations", defaults * directions):
        if (name := spellings.get(given.lower())) is None:
            raise unsupported(proto, f"there is no kernel for its activation {given}")
        parameters = {key: values[key].pop(0) for key in _PARAMETERS[name] if values[key]}
        found.append(partial(tracer.op, name, **parameters))
    return [found[n * len(defaults) : (n + 1) * len(defaults)] for n in range(directions)]


EXPANDERS: dict[str, Expander] = dict.fromkeys(_DEFAULT_ACTIVATIONS, _unroll)
