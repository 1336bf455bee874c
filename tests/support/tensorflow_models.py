"""Small real TensorFlow models, and short ways to export them."""

import keras
import mlflow
import numpy as np
import tensorflow as tf
from keras import layers

import mlflow_export
from mlflow_export.records.manifest import Manifest


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def sequential(shape, *stack, dtype="float32"):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input(shape, dtype=dtype, name="Features"), *stack])


def convolutional(size=8):
    """Its batch norms have statistics of their own, so that folding them wrongly shows."""
    model = sequential(
        (size, size, 3),
        layers.Conv2D(8, 3, padding="same"),
        layers.BatchNormalization(momentum=0),
        layers.ReLU(6),
        layers.DepthwiseConv2D(3, depth_multiplier=2, use_bias=False),
        layers.BatchNormalization(momentum=0),
        layers.AveragePooling2D(2),
        layers.GlobalMaxPooling2D(),
        layers.Dropout(0.5),
        layers.Dense(4, bias_initializer="ones"),
    )
    model(normal(16, 8, 8, 3) * 2 + 1, training=True)
    return model


def logged(model, **keywords):
    with mlflow.start_run():
        return mlflow.tensorflow.log_model(
            model, name="model", pip_requirements=[], **keywords
        ).model_uri


def exported(model, to, **keywords):
    """The pyfunc of each verified export, by label."""
    result = mlflow_export.export(model, to=to, **keywords)
    result.raise_for_status()
    return {entry.label: mlflow.pyfunc.load_model(entry.model_uri) for entry in result.exports}


def names(folder):
    manifest = Manifest.read(folder)
    return [spec.name for spec in manifest.inputs], [spec.name for spec in manifest.outputs]


def assert_same(got, want, atol=1e-5):
    """Equal in structure, types and shapes, and close in value."""
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert set(got) == set(want)
    for a, b in zip(tf.nest.flatten(got), tf.nest.flatten(want), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=atol, strict=True)


class TwoSignatures(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(normal(4, 2))

    @tf.function(input_signature=[tf.TensorSpec([None, 4], tf.float32, name="x")])
    def __call__(self, x):
        return tf.tanh(x @ self.weights)

    @tf.function(
        input_signature=[
            tf.TensorSpec([None, 4], tf.float32, name="right"),
            tf.TensorSpec([None, 2], tf.float32, name="left"),
        ]
    )
    def compare(self, right, left):
        return {"gap": right @ self.weights - left, "double": 2 * left}

    @property
    def served(self):
        return {"serving_default": self.__call__, "compare": self.compare}


def tensorflow_1_model(path):
    """Reference variables, a fused batch norm, a `cond`, a table, and graphs under two tags."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        image = v1.placeholder(tf.float32, [None, 4, 4, 2])
        word = v1.placeholder(tf.string, [None])
        training = v1.placeholder_with_default(False, [])
        kernel = v1.Variable(normal(3, 3, 2, 3), use_resource=False)
        statistics = [v1.Variable(np.abs(normal(3, seed=seed)) + 0.5) for seed in range(4)]
        features = tf.nn.conv2d(image, kernel, 1, "SAME")
        features, _, _ = v1.nn.fused_batch_norm(features, *statistics, is_training=False)
        features = tf.cond(training, lambda: tf.nn.dropout(features, 0.5), lambda: features)
        scores = tf.reduce_mean(tf.debugging.check_numerics(features, "bad"), [1, 2])
        entries = tf.lookup.KeyValueTensorInitializer(["alpha", "42"], tf.constant([1, 2], "int64"))
        index = v1.lookup.StaticHashTable(entries, -1).lookup(word)
        session.run([v1.global_variables_initializer(), fill := v1.tables_initializer()])
        signature = v1.saved_model.predict_signature_def
        signatures = {
            "score": signature({"Image": image}, {"class scores": scores}),
            "index": signature({"word": word}, {"index": index}),
        }
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=fill)
        builder.add_meta_graph(["eval", "cpu"], {"raw": signature({"x": image}, {"y": 2 * image})})
        builder.save()
        rows = normal(5, 4, 4, 2, seed=9)
        return rows, session.run(scores, {image: rows})
