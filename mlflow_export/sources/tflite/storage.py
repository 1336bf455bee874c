"""Turns a TFLite graph's sparse weights, variables and recurrent state into plain constants."""

from __future__ import annotations

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel

_FUSED_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"

# Among its inputs: the data, and each gate's weights, recurrent weights and bias; then the state.
_PLAIN_LSTM = (*range(9), *range(12, 16), 18, 19)
_LSTM_STATE = (18, 19)


def make_dense(model: LiteModel) -> None:
    """tf2onnx would read the stored values as the whole tensor."""
    tensors = model.graph.tensors
    for index in [index for index, tensor in enumerate(tensors) if tensor.sparsity]:
        dense = np.zeros(model.shape(index), model.dtype(index))
        stored = np.asarray(model.model.buffers[tensors[index].buffer].data, np.uint8)
        dense[_places(tensors[index].sparsity, dense.ndim)] = stored.view(dense.dtype)
        holder = model.add_constant(dense)
        tensors[index].buffer, tensors[index].sparsity = tensors[holder].buffer, None
    for op in [op for op in model.graph.operators or () if model.kind(op) == "DENSIFY"]:
        tensors[op.outputs[0]].buffer = tensors[op.inputs[0]].buffer
        model.graph.operators.remove(op)


def _places(sparsity: Any, rank: int) -> tuple[np.ndarray, ...]:
    """Where each stored value belongs. Each level is an axis, or an axis within a block."""
    order, levels = list(sparsity.traversalOrder), sparsity.dimMetadata
    paths = np.zeros((1, 0), np.int64)
    for level in levels:
        if level.format == schema.DimensionType.DENSE:
            counts, steps = level.denseSize, np.tile(np.arange(level.denseSize), len(paths))
        else:
            counts = np.diff(np.asarray(level.arraySegments.values, np.int64))
            steps = np.asarray(level.arrayIndices.values, np.int64)
        paths = np.column_stack([np.repeat(paths, counts, axis=0), steps])
    places = [paths[:, order.index(axis)] for axis in range(rank)]
    for inner, axis in enumerate(() if sparsity.blockMap is None else sparsity.blockMap, rank):
        level = order.index(inner)
        places[axis] = places[axis] * levels[level].denseSize + paths[:, level]
    return tuple(places)


def freeze_variables(model: LiteModel) -> None:
    """Give every read of a variable its first value, in all subgraphs, and drop the writes.

    A Keras 3 layer with dropout counts up its seed even when it drops nothing. The check shows
    whether a write mattered.
    """
    graphs = model.model.subgraphs
    operators = (op for graph in graphs for op in graph.operators or ())
    starts = {o.builtinOptions.initSubgraphIndex for o in operators if model.kind(o) == "CALL_ONCE"}
    first_values = {}
    for number in sorted(range(len(graphs)), key=lambda number: number not in starts):
        graph, names, kept = graphs[number], {}, []
        for op in graph.operators or ():
            if (kind := model.kind(op)) == "VAR_HANDLE":
                names[op.outputs[0]] = op.builtinOptions.sharedName
            elif kind == "ASSIGN_VARIABLE" and number in starts:
                first_values[names[op.inputs[0]]] = graph.tensors[op.inputs[1]]
            elif kind == "READ_VARIABLE" and (first := first_values.get(names.get(op.inputs[0]))):
                read = graph.tensors[op.outputs[0]]
                read.buffer, read.shape, read.shapeSignature = first.buffer, first.shape, None
            elif kind not in ("ASSIGN_VARIABLE", "CALL_ONCE"):
                kept.append(op)
        graph.operators = kept


def start_from_zero(model: LiteModel) -> None:
    """Give each fused LSTM zeros for its state, and refuse any other state."""
    for op in model.graph.operators or ():
        given = tuple(place for place, index in enumerate(op.inputs) if index >= 0)
        if not any(model.graph.tensors[op.inputs[place]].isVariable for place in given):
            continue
        if (
            model.kind(op) != _FUSED_LSTM
            or given != _PLAIN_LSTM
            or op.builtinOptions.fusedActivationFunction != schema.ActivationFunctionType.TANH
        ):
            raise UnsupportedError(
                f"The {model.kind(op)} '{model.name(op.outputs[0])}' keeps state, and of such "
                "operators only Keras's plain LSTM is converted: no peepholes, projection, coupled "
                "gates or layer normalization.\nExport the model that the file was made from."
            )
        op.inputs = list(op.inputs)
        for place in _LSTM_STATE:
            op.inputs[place] = model.add_constant(np.zeros(model.shape(op.inputs[place]), "f4"))
