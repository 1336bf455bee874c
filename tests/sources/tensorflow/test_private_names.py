"""Fails when a new TensorFlow, Keras or tf2onnx drops a name that it never promised to keep.

A name that is only imported fails with Python's own ImportError, which names it.
"""

import pytest

pytestmark = pytest.mark.slow


def test_tensorflow_has_the_private_names_in_use():
    import tensorflow as tf

    from mlflow_export.graphs.tensorflow import private

    assert private.flat_paths({"b": [1, 2], "a": 3}) == [("a",), ("b", 0), ("b", 1)]
    converter = tf.lite.TFLiteConverter.from_concrete_functions([], tf.Module())
    attributes = set(vars(converter))
    private.calibrate_only(converter)
    assert set(vars(converter)) == attributes, "TFLiteConverter no longer has this switch"
    with tf.Graph().as_default(), tf.compat.v1.colocate_with(tf.constant(1)):
        assert private.COLOCATION in tf.constant(2).op.node_def.attr


def test_keras_has_the_private_names_in_use():
    import keras

    from mlflow_export.sources.tensorflow import private

    dropout, softmax = keras.layers.Dropout(0.1), keras.layers.Softmax()
    model = keras.Sequential([keras.Input((2,)), keras.Sequential([dropout]), softmax])
    assert private.functional_form(model).input.shape == (None, 2)
    assert private.functional_form(keras.Sequential([keras.layers.ReLU()])) is None
    assert dropout in private.all_layers(model)
    assert (private.takes_training(dropout), private.takes_mask(dropout)) == (True, False)
    assert (private.takes_training(softmax), private.takes_mask(softmax)) == (False, True)


def test_tf2onnx_has_the_private_names_in_use():
    from mlflow_export.graphs.onnx.interface import DEFAULT_OPSET
    from mlflow_export.graphs.tf2onnx import private

    assert private.NEWEST_OPSET >= DEFAULT_OPSET
