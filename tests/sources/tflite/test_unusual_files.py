"""Files as converters other than ours write them."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import mlflow_export
from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel
from mlflow_export.tools.inspect import inspect_model
from tests.support.tensorflow_models import assert_same, exported, normal, sequential

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


def lite(path, function, shape, **settings):
    module = tf.Module()
    module.serve = tf.function(
        lambda x: function(x), input_signature=[tf.TensorSpec(shape, name="x")]
    )
    traced = [module.serve.get_concrete_function()]
    converter = tf.lite.TFLiteConverter.from_concrete_functions(traced, module)
    vars(converter).update(settings)
    path.write_bytes(converter.convert())
    return LiteModel(path.read_bytes())


def kinds(model):
    return set(map(model.kind, model.graph.operators))


def assert_like_litert(path, rows, to="onnx", atol=1e-4):
    want = Interpreter(str(path)).get_signature_runner()(x=rows)
    for pyfunc in exported(path, to).values():
        assert_same(pyfunc.predict(rows), want, atol)


def keras_2_lstm(x, units=4, backwards=False):
    """The converter knows Keras 2's LSTM by these attributes, and replaces the function's body."""
    marks = {"api_implements": f"lstm_{units}", "time_major": False, "go_backwards": backwards}

    @tf.function(experimental_attributes=marks)
    def lstm(x, hidden, cell, kernel, recurrent, bias):
        steps = (x @ kernel + (hidden @ recurrent + bias)[:, None])[..., :units]
        return steps[:, -1], steps, hidden, cell, tf.constant(1.0)

    state = tf.zeros([x.shape[0], units])
    weights = normal(x.shape[-1], 4 * units), normal(units, 4 * units, seed=1) / units
    bias = np.repeat(np.float32([4, 6, 0, 0]), units)  # cells fill up, until TFLite clips them
    return lstm(x, state, state, *map(tf.constant, (*weights, bias)))[1]


def test_fused_lstms_start_from_zero_and_clip_their_cells_as_litert_does(tmp_path):
    path = tmp_path / "lstm.tflite"
    model = lite(path, lambda x: keras_2_lstm(keras_2_lstm(x), 2, backwards=True), (1, 40, 3))
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in kinds(model)
    model.graph.tensors[model.graph.inputs[0]].shapeSignature = [-1, 40, 3]  # as Keras 2's have
    path.write_bytes(model.to_bytes())
    rows = normal(1, 40, 3) / 10 + np.repeat(np.float32([2, -2]), 20)[:, None]
    assert_like_litert(path, rows, ["onnx", "openvino", "tvm"])
    assert "starts each call from zero" in str(mlflow_export.export(path)["onnx"].warnings)


def test_another_kind_of_fused_lstm_is_refused_by_name(tmp_path):
    model = lite(path := tmp_path / "relu.tflite", keras_2_lstm, (1, 2, 3))
    (lstm,) = (op for op in model.graph.operators if "LSTM" in model.kind(op))
    lstm.builtinOptions.fusedActivationFunction = schema.ActivationFunctionType.RELU
    path.write_bytes(model.to_bytes())
    entry = mlflow_export.export(path)["onnx"]
    assert entry.status == "unsupported" and "UNIDIRECTIONAL_SEQUENCE_LSTM" in entry.error


def test_keras_3s_recurrent_loops_and_their_dropouts_seeds_convert(tmp_path):
    stack = layers.LSTM(2, dropout=0.1, return_sequences=True), layers.GRU(2)
    given = [tf.TensorSpec((1, 3, 2), name="x")]
    sequential((3, 2), *stack).export(str(tmp_path), verbose=False, input_signature=given)
    content = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    (path := tmp_path / "loops.tflite").write_bytes(content)
    assert {"WHILE", "READ_VARIABLE"} <= kinds(LiteModel(content))
    assert_like_litert(path, normal(1, 3, 2), ["onnx", "openvino"])


def test_sparse_weights_are_read_singly_and_in_blocks(tmp_path):
    kernel = normal(1, 1, 8, 16) * (normal(1, 1, 8, 16, seed=1) > 1)
    blocks = normal(16, 32) * np.repeat(normal(4, 32, seed=2) > 1, 4, axis=0)
    model = lite(
        path := tmp_path / "sparse.tflite",
        lambda x: tf.reduce_max(tf.nn.conv2d(x, kernel, 1, "SAME"), [1, 2]) @ blocks,
        (None, 3, 3, 8),
        optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY],
    )
    levels = {len(t.sparsity.dimMetadata) for t in model.graph.tensors if t.sparsity}
    assert "DENSIFY" in kinds(model) and levels == {3, 4}
    assert_like_litert(path, normal(5, 3, 3, 8))


def test_integer_activations_and_resizing_give_exactly_literts_values(tmp_path):
    def block(x):
        return tf.image.resize(tf.nn.leaky_relu(x * tf.nn.relu6(x + 3) * (1 / 6)), (8, 8))

    model = lite(
        path := tmp_path / "int8.tflite",
        block,
        (1, 4, 4, 16),
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: [[normal(1, 4, 4, 16) * 2]],
        inference_input_type=tf.int8,
        inference_output_type=tf.int8,
    )
    assert kinds(model) == {"HARD_SWISH", "LEAKY_RELU", "RESIZE_BILINEAR"}
    every_value = np.arange(-128, 128, dtype="int8").reshape(1, 4, 4, 16)
    assert_like_litert(path, every_value, ["onnx", "openvino", "tvm"], atol=0)


def test_an_open_image_size_that_is_stored_too_small_for_the_graph_converts(tmp_path):
    def pooled(x):
        return tf.nn.max_pool2d(tf.nn.conv2d(x, normal(5, 5, 1, 2), 1, "VALID"), 2, 2, "VALID")

    lite(path := tmp_path / "open.tflite", pooled, (None, None, None, 1))
    assert_like_litert(path, normal(2, 11, 14, 1))


@pytest.mark.parametrize("operator", ["FlexErf", "Erf"])
def test_flex_and_custom_operators_are_refused_by_name_and_the_file_can_be_inspected(
    tmp_path, operator
):
    flex = tf.lite.TargetSpec([tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS])
    settings = {"target_spec": flex} if operator == "FlexErf" else {"allow_custom_ops": True}
    model = lite(path := tmp_path / "erf.tflite", tf.math.erf, (None, 3), **settings)
    assert operator in kinds(model)
    entry = mlflow_export.export(path)["onnx"]
    assert entry.status == "unsupported" and f"custom operators: {operator}." in entry.error
    found = inspect_model(path)
    assert (found.inputs[0].shape, found.outputs[0].shape) == ((-1, 3), (-1, 3))
    with pytest.raises(UnsupportedError, match=operator):
        inspect_model(path, golden=tmp_path)
