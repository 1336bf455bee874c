"""Whole models whose examples are ordinary, on rows that are not."""

import keras
import mlflow
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from keras import layers, ops
from mlflow.models import infer_signature

import mlflow_export
from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel
from tests.support.tensorflow_models import assert_same, exported, logged, normal, sequential

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


def test_a_guarded_ratio_and_a_softplus_hold_for_zero_and_large_rows():
    sales = keras.Input((2,))
    price = ops.where(sales[:, 1:] > 0, sales[:, :1] / sales[:, 1:], 0.0)
    model = keras.Model(sales, ops.softplus(price))
    uri = logged(model, input_example=np.float32([[20, 8], [31, 9], [12, 5]]))
    rows = np.float32([[0, 0], [5, 0], [900, 2], [-60, 2]])
    for pyfunc in exported(uri, ["onnx", "openvino", "tvm", "tflite", "tf_frozen"]).values():
        assert_same(pyfunc.predict(rows), model.predict_on_batch(rows))


def test_a_tflite_file_keeps_litert_s_floor_and_norm(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None, 2], "int32"), tf.TensorSpec([None, 2])])
    def function(minutes, vector):
        parts = {"soft": tf.nn.softplus(vector), "tenths": vector // 0.1}
        return parts | {
            "hours": minutes // 60,
            "rest": minutes % 60,
            "unit": tf.nn.l2_normalize(vector, 1),
        }

    concrete = function.get_concrete_function()
    content = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module()).convert()
    (path := tmp_path / "model.tflite").write_bytes(content)
    rows = {"minutes": np.int32([[-1, 2**24 + 45]]), "vector": np.float32([[1e-7, 0]])}
    answer = exported(path, "onnx")["onnx"].predict(rows)
    np.testing.assert_array_equal(answer["hours"], rows["minutes"] // 60)
    np.testing.assert_array_equal(answer["rest"], rows["minutes"] % 60)
    np.testing.assert_allclose(answer["unit"], [[0.1, 0]], rtol=1e-5)


def test_the_graph_itself_raises_for_an_index_that_tensorflow_raises_for(tmp_path):
    model = sequential((2,), layers.Embedding(5, 3), dtype="int32")
    exported(logged(model, input_example=np.int32([[1, 4]])), "onnx", output_dir=tmp_path)
    session = onnxruntime.InferenceSession(next(tmp_path.rglob("model.onnx")))
    last = np.int32([[-1, -5]])  # Keras counts these from the end
    assert_same(session.run(None, {"Features": last})[0], model.predict_on_batch(last))
    with pytest.raises(tf.errors.InvalidArgumentError):
        model.predict_on_batch(last - 1)
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"Features": last - 1})


def test_gelu_keeps_the_form_that_runtimes_have_a_kernel_for(tmp_path):
    uri = logged(sequential((3,), layers.Dense(2, "gelu")), input_example=normal(2, 3))
    exported(uri, ["onnx", "tflite"], output_dir=tmp_path)
    graph = onnx.load(next(tmp_path.rglob("model.onnx"))).graph
    assert "Erf" in {node.op_type for node in graph.node}
    lite = LiteModel(next(tmp_path.rglob("model.tflite")).read_bytes())
    assert [lite.kind(op) for op in lite.graph.operators] == ["FULLY_CONNECTED", "GELU"]


def test_params_change_nothing_as_in_the_source():
    model, rows = sequential((3,), layers.Dense(2), layers.Dropout(0.5)), normal(2, 3)
    uri = logged(model, signature=infer_signature(rows, params={"training": True}))
    source, export = mlflow.pyfunc.load_model(uri), exported(uri, "onnx")["onnx"]
    for params in (None, {"training": False}):
        assert_same(export.predict(rows, params), source.predict(rows, params))


class Plans(tf.Module):
    def __init__(self):
        entries = tf.lookup.KeyValueTensorInitializer(
            ["", "é", " a"], tf.constant([1, 2, 3], "int64")
        )
        self.table = tf.lookup.StaticHashTable(entries, 0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="plan")])
    def __call__(self, plan):
        return self.table.lookup(plan) + 10 * tf.cast(plan == "1", tf.int64)


def test_strings_reach_the_model_as_they_were_given():
    uri = logged(Plans(), input_example=np.array(["é", "b"]))
    rows = np.array(["", "é", " a", "a", "nan", "1", "01"])
    result = mlflow_export.export(uri, ["onnx", "tf_frozen"])
    result.raise_for_status()
    for entry in result.exports:
        answer = mlflow.pyfunc.load_model(entry.model_uri).predict(rows)
        assert answer.tolist() == [1, 2, 3, 0, 0, 10, 0]
