"""Turns lookups by whole numbers into indexing, for the targets that have no hash tables."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import tensorflow as tf

from mlflow_export.tfgraph.frozen import FrozenGraph

_MAX_SPAN = 1 << 20


def with_dense_tables(frozen: FrozenGraph) -> FrozenGraph:
    """Keras's IntegerLookup needs this: tf2onnx and TFLite only map to and from strings."""
    if not frozen.tables:
        return frozen
    replacements = {}
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen.graph, name="")
        for find in [op for op in graph.get_operations() if op.type == "LookupTableFindV2"]:
            table, wanted, default = find.inputs
            if table.op.type != "HashTableV2":
                continue
            keys, values = frozen.tables[table.op.get_attr("shared_name").decode()]
            fallback = tf.get_static_value(default)
            if (
                fallback is None
                or keys.dtype.kind != "i"
                or values.dtype == object
                or not len(keys)
            ):
                continue
            low, high = int(keys.min()) - 1, int(keys.max()) + 1  # both ends hold the default
            if high - low <= _MAX_SPAN and max(-low, high) < 2**31 - 1:
                dense = np.full(high - low + 1, fallback, values.dtype)
                dense[keys - low] = values
                places = tf.maximum(tf.minimum(wanted, high), low) - low
                replacements[find.name] = tf.gather(dense, places).name
    edited = graph.as_graph_def()
    for node in (node for node in edited.node if node.name in replacements):
        node.op, node.input[:] = "Identity", [replacements[node.name]]
        dtype = node.attr["Tout"].type
        node.ClearField("attr")
        node.attr["T"].type = dtype
    return replace(frozen, graph=edited).pruned()
