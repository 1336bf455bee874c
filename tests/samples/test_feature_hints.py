import numpy as np

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples.generate import Generator, Hints, with_feature_values


def test_features_follow_what_the_model_knows_of_them():
    hints = Hints(feature_choices={("x", 0): [3, 7]}, typical={("x", 1): (1000, 1)})
    inputs = [TensorSpec(name="x", dtype="float64", shape=(-1, 3))]
    rows = Generator(inputs, hints, None, False, np.random.default_rng(0)).draw(99, {"x": (3,)})
    assert set(rows["x"][:, 0]) == {3, 7}
    assert (np.abs(rows["x"][:, 1] - 1000) < 6).all()
    assert (np.abs(rows["x"][:, 2]) < 6).all()


def test_a_longer_text_is_put_in_whole_and_the_given_rows_stay():
    rows = {"plan": np.array([["a"], ["b"]])}
    changed = with_feature_values(rows, {("plan", 0): ["première"]}, np.random.default_rng(0), 1)
    assert changed["plan"].tolist() == [["première"], ["première"]]
    assert rows["plan"].tolist() == [["a"], ["b"]]
