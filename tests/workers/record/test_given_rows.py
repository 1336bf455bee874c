"""Samples for models whose signature, if they have one, names no columns."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import mlflow_export
from benchmarks.zoo.tabular import LgbRegressor, XgbRegressor
from mlflow_export.errors import UsageError

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("module_store", "inline"),
    pytest.mark.filterwarnings("ignore"),
]

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 3)), columns=["age", "bill (€)", "k"])
UNTIDY = ROWS[["k", "age", "bill (€)"]].rename(columns={"age": "AGE"}).assign(churned=1)


def exported(model, samples, folder, example=None):
    """The export, and the source's answers to the samples 1 to 7, which golden data starts with."""
    flavor = getattr(mlflow, type(model).__module__.partition(".")[0])
    pickled = {} if flavor is mlflow.xgboost else {"serialization_format": "cloudpickle"}
    flavor.save_model(model, folder / "m", input_example=example, pip_requirements=[], **pickled)
    samples.to_csv(folder / "rows.csv")
    options = {"check": {"golden": "samples"}}
    result = mlflow_export.export(
        folder / "m", samples=folder / "rows.csv", options=options, output_dir=folder
    )
    assert result.ok, result["onnx"].error
    return result["onnx"], np.load(folder / "onnx/golden/outputs.npz")["output"][:7]


@pytest.mark.parametrize("kind", [Ridge, XgbRegressor, LgbRegressor])
def test_columns_are_matched_to_those_that_the_model_remembers(kind, tmp_path):
    model = kind().fit(ROWS, ROWS.age)
    export, answers = exported(model, UNTIDY, tmp_path)
    np.testing.assert_allclose(answers, model.predict(ROWS[1:8]), rtol=1e-6)
    got = mlflow.pyfunc.load_model(export.model_uri).predict(ROWS)
    np.testing.assert_allclose(got, model.predict(ROWS), rtol=1e-3, atol=1e-5)


def test_remembered_columns_order_the_samples_for_a_tensor(tmp_path):
    model = Ridge().fit(ROWS, ROWS.age)
    _, answers = exported(model, UNTIDY.drop(columns="churned"), tmp_path, ROWS[:2].to_numpy())
    np.testing.assert_allclose(answers, model.predict(ROWS[1:8]))


def test_a_model_without_names_gets_the_files_order_less_the_label_and_says_so(tmp_path):
    model = Ridge().fit(ROWS.to_numpy(), ROWS.age)
    export, answers = exported(model, ROWS.assign(label=1), tmp_path)
    np.testing.assert_allclose(answers, model.predict(ROWS[1:8].to_numpy()))
    assert any("in their own order" in warning for warning in export.warnings)


def test_a_remembered_column_that_the_samples_lack_is_named(tmp_path):
    with pytest.raises(UsageError, match="takes the columns 'k'"):
        exported(Ridge().fit(ROWS, ROWS.age), ROWS.drop(columns="k"), tmp_path)
