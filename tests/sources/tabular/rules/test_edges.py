"""Rows far from the training data, on which a translation once differed from its source."""

import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn import cluster, ensemble, impute, linear_model, naive_bayes, preprocessing

import mlflow_export
from benchmarks.zoo.tabular import LgbClassifier, LgbRegressor, XgbRegressor, one_hot, pipe, scaled
from mlflow_export.samples.fit import fit
from mlflow_export.samples.specs import specs_from_data
from tests.support.classical import converted

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

RUNTIMES = ("onnx", "lowered", "openvino")
LEVELS = np.array([-np.inf, -2, -1, 0, 1, 2, np.inf, np.nan])
EXTREMES = np.array([*LEVELS, 1e30, -1e30, 3e38, -3e38, 1e-36, -1e-36, -np.float32(1e-35)])


def assert_right(model, example, rows, folder, method="predict", runtimes=RUNTIMES):
    want = getattr(model, method)(rows)
    inputs = fit(rows, specs_from_data(example), "the rows")
    for runtime in runtimes:
        outputs = converted(model, example, folder, runtime)(inputs)
        got = (
            outputs["probabilities"] if method == "predict_proba" else next(iter(outputs.values()))
        )
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-6, err_msg=runtime)


def by_level(model, levels):
    """Trained to give each of `levels` an answer of its own."""
    return model.fit(np.tile(levels, 40)[:, None], np.tile(np.arange(len(levels)), 40))


@pytest.mark.parametrize("levels", [LEVELS, LEVELS[1:-2], LEVELS[[1, 3, 5, 7]]])
@pytest.mark.parametrize(
    "model",
    [
        LgbRegressor(),
        LgbRegressor(zero_as_missing=True),
        ensemble.HistGradientBoostingRegressor(max_iter=9),
    ],
)
def test_infinities_and_values_next_to_zero_take_the_sources_branch(model, levels, tmp_path):
    assert_right(by_level(model, levels), LEVELS[1:4, None], EXTREMES[:, None], tmp_path)


def test_the_logarithm_of_zero_takes_the_sources_branch(tmp_path):
    model = by_level(pipe(preprocessing.FunctionTransformer(np.log), LgbRegressor()), LEVELS[3:])
    assert_right(model, LEVELS[4:6, None], np.array([[0], [1e-20], [-1], [np.inf]]), tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        LgbRegressor(categorical_feature=[0], min_data_per_group=1),
        XgbRegressor(enable_categorical=True, feature_types=["c"]),
    ],
)
def test_negative_fractional_and_huge_category_codes(model, tmp_path):
    codes = np.array([0, 1, 2, 5, np.nan])
    rows = np.array([*codes, 3, -1, -0.5, 0.5, 1.7, 3e9, 2**32 + 1, np.inf, -np.inf])[:, None]
    assert_right(by_level(model, codes), codes[:3, None], rows, tmp_path)


@pytest.mark.parametrize(
    "model", [LgbRegressor(), scaled(LgbRegressor()), pipe(one_hot(), linear_model.Ridge())]
)
def test_neighbouring_integers_past_float32_stay_apart(model, tmp_path):
    ids = pd.DataFrame({"id": 1_700_000_001 + np.arange(400) % 8 * 3})
    rows = pd.DataFrame({"id": 1_700_000_000 + np.arange(25)})
    assert_right(model.fit(ids, ids["id"] % 5), ids[:3], rows, tmp_path)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
def test_a_row_within_rounding_of_zero_is_not_normalized(norm, dtype, tmp_path):
    rows = np.outer([1, 0, 1e-5, 1e-8, 1e-17, 1e-30], [3, -4]).astype(dtype)
    model = preprocessing.Normalizer(norm).fit(rows)
    assert_right(model, rows[:1], rows, tmp_path, "transform", ["onnx", "openvino"])


X = np.random.default_rng(0).normal(size=(300, 2))
THREE = np.digitize(X[:, 0], [-0.5, 0.5])


def test_classes_whose_sigmoids_all_underflow_are_equal(tmp_path):
    model = linear_model.SGDClassifier("log_loss", random_state=0).fit(X, THREE)
    model.coef_[:, 1] = [1, 1.01, 1.02]
    assert_right(model, X[:3], np.array([[0, -200.0], [0, -1e4]]), tmp_path, "predict_proba")


def test_a_training_row_with_a_gap_is_its_own_nearest_neighbour(tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 6))
    rows = np.where(np.arange(100)[:, None] % 6 == np.arange(6), np.nan, x)
    assert_right(impute.KNNImputer(weights="distance").fit(x), x[:3], rows, tmp_path, "transform")


def test_a_far_row_still_has_a_nearest_centre(tmp_path):
    model = cluster.KMeans(4, random_state=0).fit(X)
    assert_right(model, X[:3], X[:20] * 1e25, tmp_path)


def test_one_infinite_linear_leaf_spoils_no_other_class(tmp_path):
    model = LgbClassifier(linear_tree=True, n_estimators=2).fit(X, THREE)
    rows = np.array([[a, b] for a in (-1, 0, 1, np.inf, -np.inf) for b in (0, np.inf, -np.inf)])
    rows = rows[np.isfinite(model.predict_proba(rows)).all(axis=1)]
    assert_right(model, X[:3], rows, tmp_path, "predict_proba", ["onnx"])


@pytest.mark.parametrize(
    ("model", "size"), [(naive_bayes.GaussianNB(), 60), (linear_model.LogisticRegression(), -30)]
)
def test_the_logarithm_of_a_tiny_probability(model, size, module_store, inline, tmp_path):
    settings = {"serialization_format": "cloudpickle", "pip_requirements": []}
    mlflow.sklearn.save_model(
        model.fit(X, X[:, 0] > 0),
        tmp_path / "source",
        input_example=X[:3],
        pyfunc_predict_fn="predict_log_proba",
        **settings,
    )
    mlflow_export.export(tmp_path / "source", output_dir=tmp_path).raise_for_status()
    rows = np.array([[size, 0.0], [1, 1]])
    want = model.predict_log_proba(rows)
    assert -np.inf < want.min() < -100
    np.testing.assert_allclose(
        mlflow.pyfunc.load_model(tmp_path / "onnx").predict(rows), want, 1e-6
    )


def test_a_ratio_whose_divisor_was_zero_is_not_missing(module_store, inline, tmp_path):
    x = np.where(np.arange(300)[:, None] % 5 == [0, 9], np.nan, X)
    data = lightgbm.Dataset(x, 5 * np.isnan(x[:, 0]) + x[:, 1])
    model = lightgbm.train({"verbose": -1, "num_threads": 1}, data, 9)
    mlflow.lightgbm.save_model(model, tmp_path / "m", input_example=x[:5], pip_requirements=[])
    targets = ["onnx", "openvino", "tvm"]
    mlflow_export.export(tmp_path / "m", targets, output_dir=tmp_path).raise_for_status()
    rows = np.column_stack([EXTREMES, np.full(len(EXTREMES), 0.3)])
    for target in targets:
        got = mlflow.pyfunc.load_model(tmp_path / target).predict(rows)
        np.testing.assert_allclose(got, model.predict(rows), rtol=1e-5, err_msg=target)
