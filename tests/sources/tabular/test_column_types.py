"""Nullable columns, and models that came with no signature, through the whole pipeline."""

import json

import catboost
import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, impute, linear_model, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import mlflow_export
from mlflow_export.sources.tabular.adapter import SklearnAdapter

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.usefixtures("module_store", "inline"),
]


def customers(seed, rows=200):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "visits": pd.array(rng.integers(0, 40, rows), "Int64"),
            "kids": pd.array(rng.integers(0, 4, rows), "Int32"),
            "member": pd.array(rng.random(rows) < 0.5, "boolean"),
            "spend": pd.array(rng.normal(50_000, 9_000, rows), "Float64"),
        }
    )
    score = frame.astype(float) @ [0.1, 1, 2, 1e-4]
    return frame.mask(rng.random(frame.shape) < 0.15), score


def saved(model, path, flavor=mlflow.sklearn, **settings):
    if flavor.FLAVOR_NAME == "sklearn":
        settings["serialization_format"] = "cloudpickle"
    flavor.save_model(model, path, pip_requirements=[], **settings)
    return path


def exported(source, to="onnx", **settings):
    mlflow_export.export(source, to, output_dir=source.parent, **settings).raise_for_status()
    manifest = json.loads((source.parent / to / "export.json").read_text())
    return mlflow.pyfunc.load_model(source.parent / to), manifest


def types_of(manifest):
    return {spec["name"]: spec["nullable"] or spec["dtype"] for spec in manifest["inputs"]}


@pytest.fixture(scope="module")
def imputing():
    return make_pipeline(impute.SimpleImputer(add_indicator=True), linear_model.Ridge()).fit(
        *customers(0)
    )


@pytest.mark.parametrize("shown_by", ["example", "samples", "samples beside a full example"])
def test_missing_integers_and_booleans_reach_the_export(imputing, shown_by, tmp_path):
    rows, fresh = customers(0)[0][:40], customers(1)[0]
    example = {"example": rows, "samples": None}.get(shown_by, rows.dropna())
    signature = None if example is None else mlflow.models.infer_signature(example)
    source = saved(imputing, tmp_path / "source", input_example=example, signature=signature)
    model, manifest = exported(source, samples=None if shown_by == "example" else rows)
    spend = "Float64" if example is None else "float64"
    assert types_of(manifest) == rows.dtypes.astype(str).to_dict() | {"spend": spend}
    assert not manifest["warnings"]
    for given in (fresh, fresh.astype(float), fresh.dropna()):
        np.testing.assert_allclose(model.predict(given), imputing.predict(given), rtol=1e-6)
    for wrong in (pd.array([2**53 + 1, None], "Int64"), [1.5, 2]):
        with pytest.raises(ValueError, match="'visits' is not Int64"):
            model.predict(fresh[:2].assign(visits=wrong))
    with pytest.raises(Exception, match="visits"):
        model.predict(fresh.drop(columns="visits"))


def test_an_example_with_na_is_enough_though_mlflow_infers_no_signature_from_it(tmp_path):
    (rows, score), fresh = customers(0), customers(1)[0]
    fitted = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(rows, score)
    model, manifest = exported(saved(fitted, tmp_path / "source", input_example=rows[:20]))
    assert types_of(manifest)["member"] == "boolean"
    np.testing.assert_allclose(model.predict(fresh), fitted.predict(fresh), rtol=1e-5)


def test_a_plain_long_column_stays_int64_and_raises_for_na(imputing, tmp_path):
    rows = customers(0)[0]
    model, manifest = exported(saved(imputing, tmp_path / "source", input_example=rows.dropna()))
    assert [*types_of(manifest).values()] == ["int64", "int32", "bool", "float64"]
    with pytest.raises(mlflow.MlflowException):
        model.predict(rows)


def test_an_export_whose_optional_column_is_int64_still_verifies(imputing, tmp_path, monkeypatch):
    rows = customers(0)[0]
    signature = mlflow.models.infer_signature(rows)
    source = saved(imputing, tmp_path / "source", signature=signature)
    with monkeypatch.context() as earlier:
        earlier.setattr(SklearnAdapter, "takes_frames", False)
        assert types_of(exported(source)[1])["visits"] == "int64"
    assert mlflow_export.verify(tmp_path / "onnx", samples=rows.dropna()).status == "verified"


@pytest.mark.parametrize(
    ("dtype", "signature"), [(object, None), (object, False), ("boolean", False)]
)
def test_an_encoder_gets_the_missing_boolean_that_it_was_fitted_on(dtype, signature, tmp_path):
    rows = pd.DataFrame({"member": [True, False, None] * 9}, dtype=dtype)
    encode = preprocessing.OneHotEncoder(handle_unknown="ignore")
    fitted = make_pipeline(encode, linear_model.Ridge()).fit(rows, [1, 2, 7] * 9)
    model, _ = exported(saved(fitted, tmp_path / "source", input_example=rows, signature=signature))
    np.testing.assert_allclose(model.predict(rows), fitted.predict(rows))


def plans(seed):
    frame, score = customers(seed)
    names = np.random.default_rng(seed).choice(["free", "pro", "team"], len(frame))
    frame = frame.astype(float).fillna(1).rename(columns={"spend": "net spend"})
    return frame.assign(plan=names, note="none"), score + 3 * (names == "pro")


def encoding():
    texts = make_pipeline(
        impute.SimpleImputer(strategy="most_frequent"), preprocessing.OneHotEncoder()
    )
    return make_column_transformer(
        (texts, ["plan"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["kids"]),
        ("passthrough", ["visits", "net spend"]),
    )


def numbers(frame):
    return frame.select_dtypes("number")


def categories(frame):
    return frame.drop(columns="note").astype({"plan": "category"})


def small_catboost(**settings):
    return catboost.CatBoostRegressor(5, verbose=0, allow_writing_files=False, **settings)


UNSIGNED = {
    "array": (
        mlflow.sklearn,
        lambda frame: numbers(frame).to_numpy(),
        lambda x, y: ensemble.RandomForestRegressor(5, max_depth=5).fit(x, y),
    ),
    "encoders": (
        mlflow.sklearn,
        lambda frame: frame,
        lambda x, y: make_pipeline(encoding(), linear_model.Ridge()).fit(x, y),
    ),
    "texts": (
        mlflow.sklearn,
        lambda frame: frame.plan.to_numpy(),
        lambda x, y: make_pipeline(TfidfVectorizer(), linear_model.Ridge()).fit(x, y),
    ),
    "xgboost": (
        mlflow.xgboost,
        lambda frame: numbers(frame).to_numpy(),
        lambda x, y: xgboost.train({"nthread": 1}, xgboost.DMatrix(x, y), 5),
    ),
    "histograms": (
        mlflow.sklearn,
        categories,
        lambda x, y: ensemble.HistGradientBoostingRegressor(max_iter=5).fit(x, y),
    ),
    "catboost": (mlflow.catboost, numbers, lambda x, y: small_catboost().fit(x, y)),
    "lightgbm": (
        mlflow.lightgbm,
        categories,
        lambda x, y: lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(x, y), 5),
    ),
}


@pytest.mark.parametrize("name", UNSIGNED)
def test_a_model_that_knows_its_columns_needs_no_signature(name, tmp_path):
    flavor, shaped, train = UNSIGNED[name]
    (rows, score), fresh = plans(0), shaped(plans(1)[0])
    source = saved(train(shaped(rows), score), tmp_path / "source", flavor)
    model, manifest = exported(source)
    want = mlflow.pyfunc.load_model(source).predict(fresh)
    np.testing.assert_allclose(model.predict(fresh), want, rtol=1e-5)
    if name in ("array", "xgboost"):
        np.testing.assert_allclose(model.predict(numbers(plans(1)[0])), want, rtol=1e-5)
    assert len(manifest["warnings"]) == 1 and "synthetic rows alone" in manifest["warnings"][0]
    answers = np.load(tmp_path / "onnx/golden/outputs.npz")["output"]
    assert answers.std() > want.std() / 3
    if name in ("array", "lightgbm"):  # neither has the file's names
        plans(2)[0].drop(columns="note").to_csv(path := tmp_path / "rows.csv")
        assert mlflow_export.verify(tmp_path / "onnx", samples=path).error is None


def test_without_real_rows_openvino_still_answers_values_of_the_real_size(tmp_path):
    (rows, score), fresh = plans(0), numbers(plans(1)[0])
    fitted = linear_model.LogisticRegression(max_iter=999).fit(numbers(rows), score > 10)
    source = saved(fitted, tmp_path / "source", pyfunc_predict_fn="predict_proba")
    model, _ = exported(source, "openvino")
    for given in (fresh, fresh.to_numpy()):
        np.testing.assert_allclose(model.predict(given), fitted.predict_proba(given), atol=1e-4)


def test_catboost_does_not_show_the_type_of_its_categories(tmp_path):
    rows, score = plans(0)
    fitted = small_catboost(cat_features=["plan", "note"]).fit(rows, score)
    with pytest.raises(mlflow_export.UsageError, match="no signature and no input example"):
        mlflow_export.export(saved(fitted, tmp_path / "source", mlflow.catboost))


def test_samples_decide_before_what_the_model_remembers(tmp_path):
    rows = pd.DataFrame({"a": np.arange(9), "b": np.ones(9, np.float32)})
    source = saved(linear_model.Ridge().fit(rows, rows.a), tmp_path / "source")
    assert types_of(exported(source, samples=rows)[1]) == {"a": "int64", "b": "float32"}


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.FunctionTransformer(lambda frame: frame[["plan"]] == "pro"),
        make_column_transformer((preprocessing.OrdinalEncoder(), ["day"])),
        make_column_transformer(("passthrough", ["plan"])),
    ],
)
def test_a_type_that_no_step_shows_is_not_guessed(step, tmp_path):
    rows = plans(0)[0].assign(day=pd.Timestamp("2024-01-01"))
    source = saved(make_pipeline(step).fit(rows), tmp_path / "source")
    with pytest.raises(mlflow_export.UsageError, match="no signature and no input example"):
        mlflow_export.export(source).raise_for_status()
