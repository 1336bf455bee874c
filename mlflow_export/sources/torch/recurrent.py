"""Keeps an LSTM, GRU or RNN as one operator with a dynamic sequence length."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from onnxscript import opset18 as op

from mlflow_export.sources.torch import private

_OPERATORS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@contextlib.contextmanager
def shapes_without_unrolling() -> Iterator[None]:
    """To learn a recurrent operator's output shapes, capture runs it step by step.

    That fixes the sequence length, and takes seconds for each hundred steps. The operator itself
    is what gets translated, so here it only says its shapes.
    """
    operators = [getattr(torch.ops.aten, name).input for name in _OPERATORS]
    with private.recurrent_operators_as(operators, _shapes):
        yield


def _shapes(
    sequence: torch.Tensor,
    state: torch.Tensor | Sequence[torch.Tensor],
    weights: Sequence[torch.Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[torch.Tensor, ...]:
    states = [state] if isinstance(state, torch.Tensor) else state
    width = states[0].shape[2] * (2 if bidirectional else 1)
    first, second = sequence.shape[:2]
    if batch_first:  # the real kernel's strides, on which a later `view` or `reshape` is decided
        output = sequence.new_empty((second, first, width)).transpose(0, 1)
    else:
        output = sequence.new_empty((first, second, width))
    return (output, *(item.new_empty(item.shape) for item in states))


def translations() -> dict[Any, Any]:
    """torch translates LSTM and GRU, but not the plain RNN."""
    return {
        torch.ops.aten.rnn_tanh.input: _plain_rnn("Tanh"),
        torch.ops.aten.rnn_relu.input: _plain_rnn("Relu"),
    }


@functools.cache
def _plain_rnn(activation: str) -> Any:
    def rnn(  # type: ignore[no-untyped-def]  # the exporter reads annotations as ONNX types
        sequence,
        state,
        weights,
        has_biases: bool,
        layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ):
        directions, each = 2 if bidirectional else 1, 4 if has_biases else 2

        def stacked(layer: int, index: int) -> Any:
            own = weights[layer * directions * each + index :: each][:directions]
            return op.Concat(*(op.Unsqueeze(weight, [0]) for weight in own), axis=0)

        if batch_first:
            sequence = op.Transpose(sequence, perm=[1, 0, 2])
        last_states = []
        for layer in range(layers):
            steps, last = op.RNN(
                sequence,
                stacked(layer, 0),
                stacked(layer, 1),
                op.Concat(stacked(layer, 2), stacked(layer, 3), axis=1) if has_biases else None,
                None,
                op.Slice(state, [layer * directions], [(layer + 1) * directions], [0]),
                activations=[activation] * directions,
                direction="bidirectional" if bidirectional else "forward",
                hidden_size=state.shape[2],
            )
            sequence = op.Reshape(op.Transpose(steps, perm=[0, 2, 1, 3]), [0, 0, -1])
            last_states.append(last)
        if batch_first:
            sequence = op.Transpose(sequence, perm=[1, 0, 2])
        return sequence, op.Concat(*last_states, axis=0)

    return rnn
