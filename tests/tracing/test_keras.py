"""Keras and TensorFlow inside followed code."""

import numpy as np
import pandas as pd
import pytest

from tests.support.followed import assert_follows, blockers

pytestmark = pytest.mark.slow
ROWS = pd.DataFrame(np.random.default_rng(1).normal(size=(7, 3)), columns=list("abc"))


@pytest.fixture
def keras():
    import keras

    keras.utils.set_random_seed(0)
    return keras


@pytest.fixture
def net(keras):
    layers = keras.layers.Dense(4, "tanh"), keras.layers.Dropout(0.5), keras.layers.Dense(2)
    return keras.Sequential([keras.Input((3,)), *layers])


def test_predict_and_a_call_on_tensors(net):
    import tensorflow as tf

    def predict(rows):
        logits = net(tf.convert_to_tensor(rows.values, tf.float32) * 2, training=False)
        return {
            "plain": net.predict(rows, verbose=0).argmax(axis=1),
            "shares": tf.nn.softmax(logits, axis=-1)[:, 1].numpy(),
            "array": np.array(net(rows.to_numpy())),
        }

    assert_follows(predict, ROWS)


def test_several_inputs_and_an_index_outside_an_embedding(keras):
    ids, x = keras.Input((1,), dtype="int32", name="id"), keras.Input((3,), name="x")
    embedded = keras.layers.Flatten()(keras.layers.Embedding(4, 2)(ids))
    joined = keras.layers.Concatenate()([embedded, x])
    model = keras.Model([ids, x], [keras.layers.Dense(1)(joined), embedded])

    def predict(rows):
        score, _ = model.predict_on_batch([rows["id"].values, rows[list("abc")].values])
        return score.flatten()

    assert assert_follows(predict, ROWS.assign(id=[0, 1, 3, 4, -1, 2, 2])) == [0, 1, 2, 4, 5, 6]


def test_a_model_called_for_each_row(net):
    def predict(rows):
        return [float(net.predict_on_batch(row.reshape(1, -1))[0][1]) for row in rows.values]

    assert_follows(predict, ROWS, rtol=1e-5)


def test_nan_meets_relu_as_in_this_processors_kernels(keras):
    layers = keras.layers.Dense(8, "relu"), keras.layers.Dense(1)
    model = keras.Sequential([keras.Input((3,)), *layers])
    assert_follows(lambda rows: model.predict(rows, verbose=0), ROWS.mask(ROWS > 1))


def test_training_mode_is_refused(net):
    found = blockers(lambda rows: net(rows.values, training=True).numpy(), ROWS)
    assert "training mode" in found[0].what
