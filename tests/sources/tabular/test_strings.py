"""The empty string, None and NaN, from a logged pipeline to its export's pyfunc."""

import json

import lightgbm
import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

import mlflow_export
from mlflow_export.comparison.golden import read_golden
from mlflow_export.runtime import tables
from mlflow_export.runtime.blanks import RESERVED
from mlflow_export.runtime.session import cast
from mlflow_export.samples.fit import fit
from mlflow_export.samples.read import read_samples
from mlflow_export.samples.stage import stage_samples
from tests.support.classical import adapt, converted

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

ASKED = ["gold", "", None, np.nan, " ", "Gold", "gold ", "nan", "None", "new"]


def plans(values):
    return pd.DataFrame({"plan": pd.Series(values, dtype=object)})


def trained(blanks, *steps):
    values = ["free", "free", "gold", *blanks] * 30
    prices = [1.0, 1.0, 5.0, *(20.0 * (1 + n) for n in range(len(blanks)))] * 30
    return make_pipeline(*steps, Ridge()).fit(plans(values), prices)


def hot():
    return OneHotEncoder(handle_unknown="ignore")


def imputer(marker=np.nan, filling="free"):
    return SimpleImputer(missing_values=marker, strategy="constant", fill_value=filling)


def booster(kind, **settings):
    frame = plans(["free", "gold", "", np.nan] * 50).astype("category")
    return kind(n_estimators=9, n_jobs=1, **settings).fit(frame, [1, 5, 20, 40] * 50)


def words():
    return make_column_transformer((CountVectorizer(), "plan"))


MODELS = {
    "no blank is known": lambda: trained([], hot()),
    "NaN is imputed": lambda: trained([np.nan], imputer(), hot()),
    "None is imputed": lambda: trained([None], imputer(None), hot()),
    "the empty string is imputed": lambda: trained([""], imputer(""), hot()),
    "a word is imputed": lambda: trained(["None"], imputer("None"), hot()),
    "None and NaN are imputed": lambda: trained(["", None], imputer(pd.NA), hot()),
    "NaN becomes the empty string": lambda: trained([np.nan], imputer(filling=""), hot()),
    "each is a category": lambda: trained(["", None, np.nan], hot()),
    "None is the only blank category": lambda: trained([None], OrdinalEncoder()),
    "target encoding": lambda: trained(["", np.nan], TargetEncoder(target_type="continuous")),
    "others are an error": lambda: trained([np.nan], imputer(), OneHotEncoder()),
    "texts": lambda: trained([""], words()),
    "texts with gaps": lambda: trained(
        [np.nan], imputer(filling="").set_output(transform="pandas"), words()
    ),
    "LightGBM": lambda: booster(lightgbm.LGBMRegressor, verbose=-1, min_data_per_group=1),
    "XGBoost": lambda: booster(xgboost.XGBRegressor, enable_categorical=True),
}


def answer(predict, rows):
    try:
        return float(np.ravel(predict(rows))[0])
    except Exception:
        return None


@pytest.mark.parametrize(
    ("name", "runtime"),
    [(name, "onnx") for name in MODELS] + [(n, "openvino") for n in MODELS if "texts" not in n],
)
def test_each_blank_gets_the_sources_answer_or_its_refusal(name, runtime, tmp_path):
    model, example = MODELS[name](), plans(["free", "gold"])
    run = converted(model, example, tmp_path, runtime)
    specs = [spec.model_dump() for spec in adapt(model, example, tmp_path).inputs]
    assert (specs[0]["blanks"] is None) == (name == "no blank is known")

    def exported(rows):
        tensors = tables.to_tensors(rows, specs)
        return run({n: cast(a, "string") for n, a in tensors.items()})["output"]

    for value in ASKED:
        rows = plans([value, "free"])
        given = rows if hasattr(model, "steps") else rows.astype("category")
        want = answer(model.predict, given)
        if name == "XGBoost" and value in ASKED[4:]:
            want = None  # it raises for some, and takes others for the next known category
        assert answer(exported, rows) == pytest.approx(want, abs=1e-4), repr(value)


def test_samples_given_in_python_reach_the_source_as_they_were(tmp_path):
    model, rows = MODELS["each is a category"](), plans(ASKED)
    adapter = adapt(model, rows, tmp_path)
    for samples in (rows, rows.to_numpy()):
        read = read_samples(stage_samples(samples, tmp_path), adapter.inputs)
        got = adapter.predict(fit(read, adapter.inputs, "the samples"))["output"]
        np.testing.assert_array_equal(got, model.predict(rows))


def test_an_empty_cell_of_a_file_is_the_models_own_missing_value(tmp_path):
    (path := tmp_path / "rows.csv").write_text("plan,other\ngold,1\n,2\n")
    for name, missing in (("NaN is imputed", np.nan), ("None is imputed", None)):
        adapter = adapt(model := MODELS[name](), plans(["free"]), tmp_path)
        rows = fit(read_samples(path, adapter.inputs), adapter.inputs, "the samples")
        want = model.predict(plans(["gold", missing]))
        np.testing.assert_array_equal(adapter.predict(rows)["output"], want)


@pytest.mark.parametrize("blanks", [[np.nan], ["", np.nan]])
def test_the_export_is_verified_and_its_golden_data_fits_the_graph(
    blanks, module_store, inline, tmp_path
):
    model, rows = trained(blanks, SimpleImputer(strategy="most_frequent"), hot()), plans(ASKED)
    settings = {"serialization_format": "cloudpickle", "pip_requirements": []}
    mlflow.sklearn.save_model(model, source := tmp_path / "m", input_example=rows[:2], **settings)
    mlflow_export.export(source, output_dir=tmp_path).raise_for_status()
    folder = tmp_path / "onnx"
    rows = plans([*ASKED, "gold\0"])
    want, got = (mlflow.pyfunc.load_model(path).predict(rows) for path in (source, folder))
    np.testing.assert_allclose(got, want, rtol=1e-6)
    (spec,) = json.loads((folder / "export.json").read_text())["inputs"]
    assert spec["blanks"] == {**RESERVED, "nan": ""}
    golden = read_golden(folder)
    (plain,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, golden.inputs)
    np.testing.assert_allclose(plain, golden.outputs["output"], rtol=1e-6)


def test_a_transformer_answers_with_no_reserved_spelling(tmp_path):
    rows = plans(["gold", "", None, np.nan])
    run = converted(model := imputer().fit(rows), rows, tmp_path)
    specs = [spec.model_dump() for spec in adapt(model, rows, tmp_path).inputs]
    got = run(tables.to_tensors(rows, specs))["output"]
    assert got.ravel().tolist() == ["gold", "", "", "free"]
