"""Known faults of tabular and text converters, each with the right value."""

import functools

import numpy as np
import onnx
import pandas as pd
import pytest
import skl2onnx
import xgboost
from sklearn import compose, decomposition, ensemble, impute, linear_model, preprocessing
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from benchmarks.zoo import data, tabular
from benchmarks.zoo.tabular import Forest, XgbRegressor, pipe, scaled
from mlflow_export.errors import UnsupportedError
from tests.support.classical import (
    checked_rows,
    converted,
    differences,
    disagreements,
    open_runtime,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def assert_right(model, rows, folder, runtimes=("onnx", "lowered", "openvino")):
    answer = functools.partial(tabular.own_answer, model)
    assert not disagreements(model, rows[:5], rows, answer, folder, runtimes)


def problems_of_the_default_converter(model, example, folder):
    _, cases = checked_rows(model, example, folder)
    proto = skl2onnx.to_onnx(model, example.astype(np.float32), options={"zipmap": False})
    onnx.save(proto, path := folder / "default.onnx")
    run = open_runtime("onnx", path, folder)
    return differences(cases, lambda inputs: run({"X": inputs["input"].astype(np.float32)}))


def test_a_scaler_flips_no_branch_on_rounded_rows(tmp_path):
    x, score = data.table("rounded", 300, seed=0)
    model = scaled(Forest()).fit(x, score > 0)
    assert_right(model, data.table("rounded", 5000, seed=1)[0], tmp_path)


@pytest.mark.parametrize("scaler", ["StandardScaler", "MinMaxScaler"])
def test_a_scaler_fitted_on_float64_rounds_float32_rows_alike(scaler, tmp_path):
    x, score = data.table("rounded", 200, seed=0)
    model = pipe(getattr(preprocessing, scaler)(), XgbRegressor()).fit(x, score)
    assert_right(model, x.astype(np.float32), tmp_path, ["onnx", "openvino"])


def test_a_scaler_flips_no_branch_on_the_training_rows_that_are_xgboosts_thresholds(tmp_path):
    x, score = data.table("offset", 500, seed=0)
    assert_right(scaled(XgbRegressor(n_estimators=60)).fit(x, score), x, tmp_path)


def test_made_up_rows_expose_a_scaler_that_rounds_differently(tmp_path):
    x, score = data.table("rounded", 300, seed=0)
    model = scaled(Forest()).fit(x, (score > 0) * 1)
    assert "differs" in problems_of_the_default_converter(model, x[:3], tmp_path)[0]


def test_made_up_rows_expose_a_forest_that_sends_nan_the_wrong_way(tmp_path):
    x, score = data.table("gaps", 300, seed=0)
    model = Forest().fit(x, (score > 0) * 1)
    problems = problems_of_the_default_converter(model, np.nan_to_num(x[:3]), tmp_path)
    assert "missing[" in problems[-1]


@pytest.mark.parametrize("side", [0, 1])
def test_nan_goes_where_the_tree_learnt_to_send_it(side, tmp_path):
    x = np.array([[0.0], [1.0], [np.nan]] * 10)
    model = Forest().fit(x, [0, 1, side] * 10)
    for runtime in ("onnx", "openvino"):
        run = converted(model, x[:2], tmp_path, runtime)
        assert run({"input": x[:3]})["label"].tolist() == [0, 1, side]


def test_a_threshold_at_zero_holds_where_denormals_are_flushed(tmp_path):
    x = np.array([[-1.0], [0.0], [1.0]] * 10, np.float32)
    model = XgbRegressor().fit(x, [5, 0, 0] * 10)
    assert_right(model, x, tmp_path)


def test_accented_and_capital_text_is_split_as_python_splits_it(tmp_path):
    texts = ["Café déjà-vu", "ÜBER Straße", "ΟΔΟΣ οδός", "İstanbul ALİ", "東京 x_1 ２３", "é", ""]  # noqa: RUF001
    model = TfidfVectorizer(ngram_range=(1, 2)).fit(texts)
    run = converted(model, np.array(texts[:2], object), tmp_path)
    for rows in (texts, ["?"], [""]):
        got = run({"input": np.array(rows)})["output"]
        np.testing.assert_allclose(got, model.transform(rows).toarray(), atol=1e-6)


def test_several_outputs_stay_in_their_rows(tmp_path):
    x = np.arange(8.0).reshape(4, 2)
    y = np.array([[1, 10, 100], [2, 20, 200], [3, 30, 300], [4, 40, 400.0]])
    for model in (linear_model.LinearRegression(), ensemble.ExtraTreesRegressor(3)):
        run = converted(model.fit(x, y), x, tmp_path, "openvino")
        np.testing.assert_allclose(run({"input": x})["output"], y, rtol=1e-5)


def test_missing_and_unseen_strings_are_imputed_and_ignored(tmp_path):
    frame = pd.DataFrame({"plan [é]": ["a", "b", "b", np.nan]})
    model = pipe(impute.SimpleImputer(strategy="most_frequent"), tabular.one_hot()).fit(frame)
    run = converted(model, frame, tmp_path)
    rows = {"plan [é]": np.array([["a"], [""], ["new"]])}
    assert run(rows)["output"].tolist() == [[1, 0], [0, 1], [0, 0]]


def test_a_category_that_the_encoder_rejects_is_rejected_by_the_graph(tmp_path):
    frame = pd.DataFrame({"plan": ["a", "b"]})
    run = converted(preprocessing.OneHotEncoder().fit(frame), frame, tmp_path)
    with pytest.raises(Exception, match="OneHotEncoder"):
        run({"plan": np.array([["new"]])})


@pytest.mark.parametrize("encoder", [preprocessing.LabelEncoder, preprocessing.LabelBinarizer])
@pytest.mark.parametrize(
    "labels", [np.array(["low", "très haut", "mid"], object), np.array([7, 3, 5])]
)
def test_encoders_of_labels_give_their_own_codes(encoder, labels, tmp_path):
    assert_right(encoder().fit(labels), labels, tmp_path, ["onnx"])


def test_the_check_tries_every_kind_of_awkward_row(tmp_path):
    zoo = tabular.train("target encoding + boosting")
    _, cases = checked_rows(zoo.model, zoo.example, tmp_path)
    assert {"rounded", "missing", "unseen", "thresholds"} <= {case.origin for case in cases}
    plans = {plan for case in cases for plan in case.inputs["plan"].ravel()}
    assert {*data.PLANS, ""} < plans


def test_xgboost_stops_at_its_best_iteration(tmp_path):
    x, score = data.table("float32", 300, seed=0)
    model = XgbRegressor(n_estimators=200, learning_rate=0.9, early_stopping_rounds=5)
    model.fit(x[:200], score[:200], eval_set=[(x[200:], score[200:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_right(model, x, tmp_path, ["onnx"])


def test_free_text_is_refused_by_name_where_there_are_no_strings(tmp_path):
    frame = pd.DataFrame({"plan": ["aa bb", "bb"], "age": [1.0, 2.0]})
    encode = compose.make_column_transformer((CountVectorizer(), "plan"))
    with pytest.raises(UnsupportedError, match=r"'plan' is a string.*\(CountVectorizer, node \d+"):
        converted(pipe(encode, linear_model.Ridge()).fit(frame, [0, 1]), frame, tmp_path, "lowered")


class Centring(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        return self

    def transform(self, x):
        return x - x.mean(axis=0)


@pytest.mark.parametrize(
    ("model", "rows", "named"),
    [
        (pipe(Centring(), linear_model.Ridge()), "float64", "mean of a column"),
        (preprocessing.FunctionTransformer(lambda x: x[::-1]), "float64", "by their position"),
        (decomposition.NMF(2), "counts", "NMF"),
        (xgboost.XGBRegressor(n_estimators=2, enable_categorical=True), "categories", "ASCII"),
        (TfidfVectorizer(tokenizer=lambda text: text.split()), "text", "tokenizer"),
    ],
)
def test_what_cannot_be_right_is_refused_by_name(model, rows, named, tmp_path):
    x, score = data.table(rows, 100, seed=0)
    with pytest.raises(UnsupportedError, match=named):
        converted(model.fit(x, score), x[:3], tmp_path)


def test_an_output_whose_width_changes_with_the_batch_is_refused(tmp_path):
    labels = np.array([7, 3])  # it has one column for two classes, and two once a third is seen
    with pytest.raises(UnsupportedError, match="width of the output of LabelBinarizer"):
        converted(preprocessing.LabelBinarizer().fit(labels), labels, tmp_path)
