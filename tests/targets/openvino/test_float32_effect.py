"""OpenVINO rounds float64 inputs, which changes a few rows' branches and neighbours."""

import re

import mlflow
import numpy as np
import pytest
from sklearn import ensemble, neighbors

import mlflow_export
from benchmarks.zoo import data, judge
from benchmarks.zoo.tabular import pipe, scaled

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


def exported(model, x, y, folder):
    settings = {"serialization_format": "cloudpickle", "pip_requirements": []}
    mlflow.sklearn.save_model(model.fit(x, y), folder / "source", input_example=x[:5], **settings)
    return mlflow_export.export(folder / "source", "openvino")["openvino"]


@pytest.mark.parametrize(
    "model",
    [
        scaled(ensemble.ExtraTreesRegressor(20, random_state=0)),
        scaled(neighbors.KNeighborsRegressor()),
        pipe(ensemble.HistGradientBoostingRegressor(max_iter=30)),
    ],
)
def test_a_model_whose_answers_rounding_often_changes_is_refused_with_the_rate(model, tmp_path):
    rows = np.random.default_rng(0).normal(10_000, 1, (30_400, 8))
    x, fresh = rows[:400], rows[400:]
    export = exported(model, x, x[:, 0] - x[:, 1], tmp_path)
    assert export.status == "unsupported"
    found = re.search(rf"{type(model[-1]).__name__} chooses.* in ([\d,]+) of 30,000", export.error)
    rounded = fresh.astype(np.float32).astype(np.float64)
    really = judge.wrong_rows([model.predict(rounded)], [model.predict(fresh)])
    assert really / 3 < int(found[1].replace(",", "")) < really * 3


@pytest.mark.parametrize("rows", ["float64", "rounded"])
def test_features_near_zero_or_with_few_decimals_are_exported_and_right(rows, tmp_path):
    model = scaled(ensemble.RandomForestRegressor(10, random_state=0))
    export = exported(model, *data.table(rows, 300, seed=0), tmp_path)
    fresh = data.table(rows, 3000, seed=1)[0]
    got = mlflow.pyfunc.load_model(export.model_uri).predict(fresh)
    assert judge.wrong_rows([got], [model.predict(fresh)]) == 0
