import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import mlflow_export
from mlflow_export.sources.tensorflow.adapter import TensorFlowAdapter
from mlflow_export.sources.tflite.adapter import TfLiteAdapter
from tests.support.tensorflow_models import logged, normal, sequential

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


def lose_guard(monkeypatch, adapter):
    convert = adapter.to_onnx

    def without_guard(*arguments):
        model = convert(*arguments)
        (guard,) = (node for node in model.graph if node.op_type == "Where")
        guard.replace_input_with(1, guard.inputs[2])
        return model

    monkeypatch.setattr(adapter, "to_onnx", without_guard)


def test_nan_guard_that_is_lost_in_front_of_a_maximum_is_refused(monkeypatch):
    x = keras.Input((3,))
    uri = logged(
        keras.Model(x, ops.maximum(ops.where(ops.isnan(x), 0.5, x), 0.0)),
        input_example=normal(5, 3),
    )
    assert mlflow_export.export(uri).ok
    lose_guard(monkeypatch, TensorFlowAdapter)
    assert "of the kind 'nan'" in mlflow_export.export(uri, force=True)["onnx"].error


@pytest.mark.parametrize("form", ["keras", "tflite"])
def test_nan_guard_that_is_lost_in_front_of_kernels_that_drop_nan_is_refused(
    form, monkeypatch, tmp_path
):
    x = keras.Input((4, 2))
    guarded = layers.Conv1D(3, 1, activation="relu")(ops.where(ops.isnan(x), 0.0, x))
    model = keras.Model(x, layers.MaxPooling1D()(guarded))
    if form == "keras":
        uri, adapter = logged(model, input_example=normal(5, 4, 2)), TensorFlowAdapter
    else:
        model.export(str(tmp_path / "saved"), verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved"))
        (uri := tmp_path / "model.tflite").write_bytes(converter.convert())
        adapter = TfLiteAdapter
    entry = mlflow_export.export(uri)["onnx"]
    assert entry.ok, entry.error
    assert next(edge for edge in entry.check.edges if edge.kind == "nan").compared
    lose_guard(monkeypatch, adapter)
    assert "of the kind 'nan'" in mlflow_export.export(uri, force=True)["onnx"].error


def test_nan_that_tensorflows_own_pooling_drops_refuses_nothing():
    model = sequential((4, 4, 2), layers.MaxPooling2D(), layers.Flatten())
    row = normal(1, 4, 4, 2)
    row[0, 0, 0, 0] = np.nan
    assert np.isfinite(model.predict_on_batch(row)).all()
    entry = mlflow_export.export(logged(model, input_example=normal(5, 4, 4, 2)))["onnx"]
    assert entry.ok, entry.error
    assert not next(edge for edge in entry.check.edges if edge.kind == "nan").compared
