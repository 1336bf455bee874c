import shutil
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import mlflow_export
from mlflow_export.graphs.tensorflow.frozen import FrozenGraph
from mlflow_export.records.manifest import Manifest
from tests.support import tensorflow_models as models
from tests.support.tensorflow_models import assert_same, exported, logged, normal, sequential

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


def operators(folder):
    return Counter(node.op for node in FrozenGraph.load(folder / "tf_frozen/saved_model").nodes())


def served(folder):
    model = tf.saved_model.load(str(folder / "tf_frozen/saved_model"))
    assert not model.variables
    return lambda **inputs: {
        name: tensor.numpy()
        for name, tensor in model.signatures["serving_default"](**inputs).items()
    }


def test_batch_norm_is_folded_and_the_figures_are_reported(module_store, tmp_path):
    model, rows = models.convolutional(size=None), normal(3, 11, 9, 3)
    entry = mlflow_export.export(logged(model), to="tf_frozen", output_dir=tmp_path)["tf_frozen"]
    assert_same(served(tmp_path)(Features=tf.constant(rows)), {"output": model(rows).numpy()})
    found = operators(tmp_path)
    assert (found["BiasAdd"], found["Mul"], found["AddV2"], found["Identity"]) == (3, 0, 0, 1)
    figures = Manifest.read(tmp_path / "tf_frozen").details
    assert figures["after"]["nodes"] == found.total() < figures["before"]["nodes"] / 2
    assert all(word in entry.notes[0] for word in ("nodes", "size", "load time", "latency"))
    metrics = module_store.get_logged_model(entry.model_uri.removeprefix("models:/")).metrics
    assert {"load_ms_before", "latency_ms_after", "size_bytes_after"} <= {m.key for m in metrics}


def test_a_result_that_two_layers_use_is_not_folded_into(tmp_path):
    class Branching(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")])
        def serve(self, x):
            shared = tf.matmul(x, normal(3, 3), transpose_b=True) * [1.0, 2.0, 3.0]
            return {"shared": shared, "more": 1 - shared * 4, "rows": x @ normal(3, 3) * x}

    tf.saved_model.save(module := Branching(), str(tmp_path / "source"))
    got = exported(tmp_path / "source", "tf_frozen")["tf_frozen"].predict(normal(5, 3))
    assert_same(got, {name: t.numpy() for name, t in module.serve(normal(5, 3)).items()})


def test_training_nodes_and_the_fused_batch_norm_of_tensorflow_1_are_gone(tmp_path):
    rows, want = models.tensorflow_1_model(tmp_path / "old")
    options = {"source.signature_key": "score"}
    exported(tmp_path / "old", "tf_frozen", options=options, output_dir=tmp_path)
    assert_same(served(tmp_path)(Image=tf.constant(rows)), {"class scores": want})
    kept = {"Placeholder", "Const", "Conv2D", "BiasAdd", "Mean", "Identity"}
    assert set(operators(tmp_path)) <= kept


def test_control_flow_that_depends_on_the_input_is_kept(tmp_path):
    class Halving(tf.Module):
        def __init__(self):
            self.limit = tf.Variable(0.5)

        @tf.function(input_signature=[tf.TensorSpec([1, 3], name="x")])
        def serve(self, x):
            while tf.reduce_max(tf.abs(x)) > self.limit:
                x = x / 2
            return x * self.limit if tf.reduce_sum(x) > 0 else -x

    tf.saved_model.save(module := Halving(), str(tmp_path / "source"))
    for pyfunc in exported(tmp_path / "source", ["tf_frozen", "onnx", "tflite"]).values():
        for row in np.float32([[[90, 1, 2]], [[-3, 0, 0.1]]]):
            assert_same(pyfunc.predict(row), {"output_0": module.serve(row).numpy()})


def test_a_keras_lookup_table_is_kept(tmp_path):
    lookup = layers.StringLookup(vocabulary=["alpha", "café"])
    model = sequential((1,), lookup, layers.Embedding(3, 2), dtype="string")
    words = np.array([["café"], ["other"], ["alpha"]])
    for pyfunc in exported(logged(model), ["tf_frozen", "onnx"]).values():
        assert_same(pyfunc.predict(words), model(tf.constant(words)).numpy())


class Vocabulary(tf.Module):
    def __init__(self, path):
        self.asset = tf.saved_model.Asset(str(path))
        entries = tf.lookup.TextFileInitializer(self.asset, tf.string, -2, tf.int64, -1)
        self.table = tf.lookup.StaticHashTable(entries, -1)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="word")])
    def index(self, word):
        return {"index": self.table.lookup(word)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="word")])
    def read(self, word):
        return {"text": word + tf.io.read_file(self.asset)}


def test_an_asset_that_fills_a_table_is_kept_and_one_read_at_run_time_is_refused(tmp_path):
    (words := tmp_path / "words.txt").write_text("42\nalpha\n")
    module, source = Vocabulary(words), tmp_path / "source"
    tf.saved_model.save(module, str(source), {"serving_default": module.index, "read": module.read})
    refused = mlflow_export.export(source, "tf_frozen", options={"source.signature_key": "read"})
    assert refused["tf_frozen"].status == "unsupported"
    assert "words.txt" in refused["tf_frozen"].error
    exported(source, "tf_frozen", output_dir=tmp_path)
    shutil.rmtree(source)
    words.unlink()
    assert served(tmp_path)(word=tf.constant(["alpha", "?"]))["index"].tolist() == [1, -1]
