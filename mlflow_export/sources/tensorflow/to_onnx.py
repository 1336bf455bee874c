"""A frozen graph to ONNX."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
import tensorflow as tf

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.tensorflow.frozen import FrozenGraph
from mlflow_export.graphs.tensorflow.loops import unrolled
from mlflow_export.graphs.tensorflow.stand_ins import with_stand_ins
from mlflow_export.graphs.tf2onnx.call import run_tf2onnx, with_interface
from mlflow_export.graphs.tf2onnx.private import tf_optimize
from mlflow_export.records.manifest import TensorSpec


def graph_to_onnx(
    frozen: FrozenGraph,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    opset: int | None,
) -> ir.Model:
    """tf2onnx knows a plain LSTM. Any other loop is unrolled where it can be, for TVM's sake."""
    frozen = with_stand_ins(frozen)
    flat = unrolled(frozen)
    try:
        model = _convert(frozen, inputs, outputs, opset)
        if flat is None or all(node.op_type != "Loop" for node in model.graph):
            return model
    except UnsupportedError:
        if flat is None:
            raise
    return _convert(flat, inputs, outputs, opset)


def _convert(
    frozen: FrozenGraph,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    opset: int | None,
) -> ir.Model:
    input_names = [frozen.inputs[spec.name] for spec in inputs]
    output_names = [frozen.outputs[spec.name] for spec in outputs]
    with tf.Graph().as_default():
        graph_def = tf_optimize(input_names, output_names, frozen.graph)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
        model = run_tf2onnx(
            graph,
            opset,
            input_names=input_names,
            output_names=output_names,
            initialized_tables={name.encode(): table for name, table in frozen.tables.items()},
        )
    return with_interface(model, input_names, inputs, outputs)
