"""Lets the loops that cannot be unrolled keep a dynamic batch."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from mlflow_export.graphs.tensorflow.frozen import FrozenGraph, node_name, value_of

_SHAPE_INPUT = {"TensorListReserve": 0, "TensorListStack": 1}


def with_batch_sized_lists(frozen: FrozenGraph, first_input: str) -> FrozenGraph:
    """Compute at run time the shape of a list's items where it is written as (-1, units).

    The converter refuses the constant ("requires element_shape to be static"), and takes the
    computed one. That the open size is the batch is an assumption, which the check tests.
    """
    nodes = {node.name: node for node in frozen.graph.node}
    shapes = {}
    for node in (node for node in frozen.graph.node if node.op in _SHAPE_INPUT):
        written = nodes[node_name(node.input[_SHAPE_INPUT[node.op]])]
        sizes = value_of(written).ravel().tolist() if written.op == "Const" else []
        if len(sizes) > 1 and sizes[0] == -1 and -1 not in sizes[1:]:
            shapes[node.name] = sizes[1:]
    if not shapes:
        return frozen
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen.graph, name="")
        batch = tf.shape(graph.get_tensor_by_name(frozen.inputs[first_input]))[:1]
        computed = {name: tf.concat([batch, sizes], 0).name for name, sizes in shapes.items()}
    edited = graph.as_graph_def()
    for node in (node for node in edited.node if node.name in computed):
        node.input[_SHAPE_INPUT[node.op]] = computed[node.name]
    return replace(frozen, graph=edited).pruned()
