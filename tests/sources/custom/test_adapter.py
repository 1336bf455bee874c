"""Custom pyfuncs and custom steps, from a logged model to an export's own pyfunc."""

import sys

import cloudpickle
import mlflow
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from mlflow.models import infer_signature
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from xgboost import XGBRegressor

import mlflow_export
from mlflow_export.tracing.symbols import emit
from tests.support.followed import assert_alike

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline", "by_value")]


@pytest.fixture(scope="module")
def by_value():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def customers(count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"c{seed}-{number}" for number in range(count)],
            "account": rng.integers(10**11, 10**12, count),
            "bill": rng.normal(60, 25, count).round(2),
            "months": rng.integers(1, 72, count),
            "plan": rng.choice(["basic", " Plus", "GOLD", "other"][: 3 + seed], count),
        }
    )


TRAIN, FRESH = customers(300, 0), customers(300, 1).set_index(np.arange(300) * 3)


def features(rows):
    secret_weight = rows["plan"].str.strip().str.lower().map({"basic": 1, "plus": 2, "gold": 4})
    rate = rows["bill"] / rows["months"]
    return pd.DataFrame({"rate": rate, "weight": secret_weight.fillna(0)})


class Churn(mlflow.pyfunc.PythonModel):
    def __init__(self):
        self.model = LogisticRegression().fit(features(TRAIN), TRAIN["bill"] > TRAIN["months"])

    def predict(self, context, model_input, params=None):
        risk = self.model.predict_proba(features(model_input))[:, 1]
        if params["form"] == "scores":
            return risk
        answer = model_input[["id", "account"]].assign(risk=risk.round(params["digits"]))
        answer["action"] = np.where(risk > params["threshold"], "call", "wait")
        return answer


def exported(folder, to="onnx"):
    result = mlflow_export.export(folder, to, output_dir=folder.parent / "out")
    return result, folder.parent / "out"


def saved(model, folder, **settings):
    settings = {"input_example": TRAIN[:5], "pip_requirements": [], **settings}
    mlflow.pyfunc.save_model(folder / "source", python_model=model, **settings)
    return folder / "source"


def saved_pipeline(model, folder, rows):
    settings = {"serialization_format": "cloudpickle", "pip_requirements": []}
    mlflow.sklearn.save_model(model, folder / "source", input_example=rows[:5], **settings)
    return folder / "source"


def test_a_pyfunc_answers_alike_on_every_target_and_follows_its_params(tmp_path):
    params = {"threshold": 0.5, "form": "table", "digits": 6}
    source = saved(Churn(), tmp_path, signature=infer_signature(TRAIN, params=params))
    result, out = exported(source, ["onnx", "openvino", "tvm"])
    result.raise_for_status()

    assert any("last digit" in warning for warning in result["openvino"].warnings)
    original = mlflow.pyfunc.load_model(source)
    for label in ("onnx", "openvino", "tvm"):
        export = mlflow.pyfunc.load_model(out / label)
        for given in (None, {"threshold": 0.9}, {"form": "scores"}):
            got, want = (own.predict(FRESH, params=given) for own in (export, original))
            assert_alike(got, want, rtol=2e-3)
        assert export.predict(FRESH).index.equals(FRESH.index)
        with pytest.raises(ValueError, match="digits=6 built in"):
            export.predict(FRESH, params={"digits": 2})
        with pytest.raises(ValueError, match="NaN or infinite"):
            export.predict(FRESH.assign(months=0))
    files = [path for path in out.rglob("*") if path.is_file()]
    assert not any(b"secret_weight" in path.read_bytes() for path in files)
    assert not any(path.suffix == ".pkl" for path in files)
    assert mlflow_export.verify(result["onnx"].model_uri, samples=FRESH).ok


def test_openvino_is_refused_where_a_cent_is_much_of_a_rounded_price(tmp_path):
    def discounted(model_input):
        return (model_input["price"] * model_input["share"]).round(2)

    rng = np.random.default_rng(0)
    prices = pd.DataFrame(
        {"price": rng.lognormal(4, 1.5, 300).round(2), "share": rng.random(300).round(1)}
    )
    result, _ = exported(saved(discounted, tmp_path, input_example=prices), ["onnx", "openvino"])
    assert (result["onnx"].status, result["openvino"].status) == ("verified", "unsupported")
    assert "rounds float64 to float32" in result["openvino"].error


def test_a_param_may_choose_between_two_series_of_other_names(tmp_path):
    class Either(mlflow.pyfunc.PythonModel):
        def predict(self, context, rows, params=None):
            return rows["bill"] * (rows["months"] if params["whole"] else 2)

    signature = infer_signature(TRAIN, params={"whole": False})
    source = saved(Either(), tmp_path, signature=signature)
    result, out = exported(source)
    result.raise_for_status()
    for whole in (False, True):
        models = (mlflow.pyfunc.load_model(folder) for folder in (out / "onnx", source))
        pd.testing.assert_series_equal(*(m.predict(FRESH, params={"whole": whole}) for m in models))


class InPlace(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        X["season"] = np.sin(2 * np.pi * X.pop("months") / 12)
        return X


def test_trees_split_between_two_spellings_of_a_sine_on_every_target(tmp_path):
    rows, fresh = TRAIN[["bill", "months"]], FRESH[["bill", "months"]]
    model = make_pipeline(
        InPlace(), LGBMRegressor(n_estimators=20, min_child_samples=2, verbose=-1)
    )
    model.fit(rows.copy(), rows["months"])
    result, out = exported(saved_pipeline(model, tmp_path, rows), ["onnx", "openvino"])
    result.raise_for_status()

    for label in ("onnx", "openvino"):
        got = mlflow.pyfunc.load_model(out / label).predict(fresh)
        np.testing.assert_allclose(got, model.predict(fresh.copy()), rtol=1e-5)


def nested(rows):
    def price(row):
        if row["plan"] == "legacy" and row["months"] > 400 and row["bill"] < -70:
            return np.exp(row["bill"] / 100)
        return row["bill"]

    return rows.apply(price, axis=1)


def test_a_fault_behind_three_rare_conditions_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(emit._COMPOSED, "Exp", lambda x: x.apply("Exp") + 50)
    entry = exported(saved(nested, tmp_path))[0]["onnx"]

    assert entry.status == "mismatch" and "boundary" in entry.error


def centred(rows):
    return rows.assign(bill=rows["bill"] - rows["bill"].mean())


def aged(rows):
    return rows.assign(months=rows["months"] + pd.Timestamp.now().month)


def test_a_refusal_lists_the_blockers_of_every_step(tmp_path):
    rows = TRAIN[["bill", "months"]]
    model = make_pipeline(FunctionTransformer(centred), FunctionTransformer(aged), Ridge())
    entry = exported(saved_pipeline(model.fit(rows, rows["bill"]), tmp_path, rows))[0]["onnx"]

    assert (entry.status, entry.model_uri) == ("unsupported", None)
    for function, cause in ((centred, "The mean of a column"), (aged, "Timestamp.now")):
        assert f"{__file__}, line {function.__code__.co_firstlineno + 1}: {cause}" in entry.error
    assert "fit()" in entry.error and "Traceback" not in entry.error


def strict(rows):
    if (rows["bill"] < 20).any():
        raise ValueError("A bill is too low")
    return rows["plan"].apply(lambda plan: {"basic": 1.0, "GOLD": 2.0}[plan]) * rows["bill"]


def test_a_model_that_rejects_many_rows_is_checked_on_the_others(tmp_path):
    valid = FRESH[(FRESH["bill"] >= 20) & FRESH["plan"].isin(["basic", "GOLD"])]
    example = valid[:1]
    result, out = exported(saved(strict, tmp_path, input_example=example))
    result.raise_for_status()

    export = mlflow.pyfunc.load_model(out / "onnx")
    assert_alike(export.predict(valid), strict(valid))
    with pytest.raises(ValueError, match="source model raises"):
        export.predict(valid.assign(bill=19.99))


def test_xgboost_takes_the_categories_that_the_code_makes(tmp_path):
    def typed(rows):
        return rows[["bill", "plan"]].astype({"plan": "category"})

    rows = TRAIN.replace({"plan": {"GOLD": "zinc"}})
    model = XGBRegressor(n_estimators=5, enable_categorical=True)
    model.fit(typed(rows), rows["bill"] + 40 * (rows["plan"] == "zinc"))
    source = saved(lambda X: model.predict(typed(X)), tmp_path, input_example=rows[:5])
    result, out = exported(source)
    result.raise_for_status()

    export, fresh = mlflow.pyfunc.load_model(out / "onnx"), rows.assign(bill=FRESH["bill"].array)
    np.testing.assert_allclose(export.predict(fresh), model.predict(typed(fresh)), rtol=1e-5)
    with pytest.raises(ValueError, match="not trained on"):
        export.predict(fresh.assign(plan="copper"))


def test_an_index_that_the_code_would_misalign_is_refused(tmp_path):
    def scored(rows):
        return rows["bill"] + pd.Series(rows["months"].to_numpy())

    result, out = exported(saved(scored, tmp_path))
    export = mlflow.pyfunc.load_model(out / "onnx")

    assert any("counts from 0" in warning for warning in result["onnx"].warnings)
    assert_alike(export.predict(TRAIN), scored(TRAIN))
    with pytest.raises(ValueError, match="reset_index"):
        export.predict(TRAIN[::-1])
