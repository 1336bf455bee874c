"""Recurrent layers over rows of different lengths, written without `sequence_lens`.

With a dynamic batch, OpenVINO ignores that input and runs every row to the end of its padding.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder, Tensor, attribute, concat
from mlflow_export.graphs.onnx.interface import fed_by_inputs

# What a padded step adds to an LSTM's input, output, forget and cell gates, so that its cell holds.
_HOLD = (-1e4, 0, 1e4, 0)


def with_lengths(graph: ir.Graph) -> list[ir.Node]:
    recurrent = [n for n in graph if n.op_type in ("LSTM", "GRU", "RNN") and len(n.inputs) > 4]
    fed = fed_by_inputs(graph) if recurrent else set()
    return [node for node in recurrent if node.inputs[4] in fed and not attribute(node, "layout")]


def lower(node: ir.Node, builder: Builder) -> list[Tensor]:
    direction = attribute(node, "direction", "forward")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    passes = [_one_way(node, builder, *way, len(backwards)) for way in enumerate(backwards)]
    steps, *states = zip(*passes, strict=True)
    return [concat(steps, axis=1), *(concat(state, axis=0) for state in states)]


def _one_way(node: ir.Node, builder: Builder, way: int, backwards: bool, ways: int) -> list[Tensor]:
    given = [None if value is None else builder.wrap(value, np.float32) for value in node.inputs]
    own = [part and part.slice(way, way + 1, axis=0) for part in given]
    assert given[0] is not None and own[1] is not None and node.inputs[4] is not None
    x, lengths = given[0], builder.wrap(node.inputs[4], np.int32).cast(np.int64)

    def in_order(values: Tensor) -> Tensor:
        return builder.op("ReverseSequence", values, lengths) if backwards else values

    count = x.apply("Shape", dtype=np.int64).take(0, axis=0)
    step = builder.op("Range", count.like(0), count, count.like(1)).reshape(-1, 1, 1)
    is_padding, is_last = step >= lengths.reshape(-1, 1), (step + 1).equals(lengths.reshape(-1, 1))
    x = in_order(x).replace(is_padding, 0)
    if node.op_type == "LSTM":
        holding = np.repeat(_HOLD, attribute(node, "hidden_size")).reshape(1, -1, 1)
        x = concat([x, is_padding.cast(x.dtype)], axis=2)
        own[1] = concat([own[1], own[1].like(holding)], axis=2)
    own[0], own[4] = x, None
    settings = {name: a.value for name, a in node.attributes.items() if name != "direction"}
    for name in settings.keys() & {"activations", "activation_alpha", "activation_beta"}:
        each = len(settings[name]) // ways
        settings[name] = settings[name][way * each :][:each]
    dtypes = [x.dtype] * (3 if node.op_type == "LSTM" else 2)
    steps, _, *cell = builder.node(node.op_type, own, dtypes, **settings)
    steps = steps.reduce("Sum").replace(is_padding, 0)
    last = (steps * is_last).reduce("Sum", 0, keep=True)
    return [in_order(steps).unsqueeze(1), last, *cell]
