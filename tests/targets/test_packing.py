"""`inputs=packed`, from a logged pipeline to each target's files and pyfunc."""

import json

import mlflow
import numpy as np
import onnxruntime
import openvino
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mlflow_export
from mlflow_export.tools.inspect import inspect_model
from tests.support.inline import inline_workers

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

TARGETS = ["onnx", "openvino", "tvm"]
MEASURES = [f"measure {n}" for n in range(12)]


def customers(seed, count):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(count, len(MEASURES))).round(2), columns=MEASURES)
    rows.insert(3, "visits", rng.integers(0, 30, count))
    rows.insert(5, "plan", pd.Series(rng.choice(["free", "gold", "", np.nan], count), dtype=object))
    rows["region"] = pd.Series(rng.choice(np.array(["north", "süd", None]), count), dtype=object)
    rows["float64_columns"] = rng.random(count) < 0.5
    return rows.replace({"plan": {"nan": np.nan}})


@pytest.fixture(scope="module")
def exported(module_store, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("packed"), customers(0, 300)
    features = make_column_transformer(
        (StandardScaler(), [*MEASURES[:0:-1], "visits"]),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["plan"]),
        (OneHotEncoder(handle_unknown="ignore"), ["region"]),
        ("passthrough", ["float64_columns"]),
    )
    price = rows[MEASURES[1:4]].sum(axis=1) + rows["visits"] / 9 + rows["float64_columns"]
    price += 3 * (rows["plan"] == "") + 2 * rows["region"].isna()
    model = make_pipeline(features, GradientBoostingRegressor(n_estimators=20, random_state=0))
    logged = mlflow.sklearn.log_model(
        model.fit(rows, price),
        name="price",
        input_example=rows[:20],
        serialization_format="cloudpickle",
        pip_requirements=[],
    )
    mlflow.end_run()
    options = {f"{target}.inputs": "packed" for target in TARGETS}
    with inline_workers():
        result = mlflow_export.export(logged.model_uri, TARGETS, options=options, output_dir=folder)
    result.raise_for_status()
    return model, folder


@pytest.mark.parametrize("target", TARGETS)
def test_there_is_one_matrix_for_each_type(exported, target):
    inputs = json.loads((exported[1] / target / "export.json").read_text())["inputs"]
    assert [(spec["name"], spec["shape"][1], spec["columns"]) for spec in inputs] == [
        ("float64_columns_", 12, MEASURES),
        ("int64_columns", 1, ["visits"]),
        ("string_columns", 2, ["plan", "region"]),
        ("bool_columns", 1, ["float64_columns"]),
    ]
    assert [part["blanks"]["none"] == "" for part in inputs[2]["parts"]] == [False, True]


@pytest.mark.parametrize("target", TARGETS)
def test_the_pyfunc_takes_the_sources_frame_and_rejects_what_the_source_does(exported, target):
    model, folder = exported
    export, rows = mlflow.pyfunc.load_model(folder / target), customers(1, 50)
    np.testing.assert_allclose(export.predict(rows), model.predict(rows), rtol=1e-4, atol=1e-5)
    rows.loc[7, MEASURES[4]] = np.nan
    with pytest.raises(ValueError, match=r"'measure 4' cannot be answered in row 7"):
        export.predict(rows)


def test_the_golden_data_is_what_the_graph_takes(exported):
    folder = exported[1] / "onnx"
    inputs, outputs = (dict(np.load(folder / "golden" / f"{n}.npz")) for n in ("inputs", "outputs"))
    (got,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(got, outputs["output"], rtol=1e-4, atol=1e-5)


def test_openvino_takes_the_codes_of_the_strings_in_one_matrix(exported):
    model = openvino.Core().read_model(exported[1] / "openvino" / "model.xml")
    widths = {port.any_name: port.partial_shape[1].get_length() for port in model.inputs}
    assert widths == {
        "float64_columns_": 12,
        "int64_columns": 1,
        "bool_columns": 1,
        "int32_features": 2,
    }


def test_it_is_verified_and_inspected_on_new_samples(exported, inline, tmp_path):
    folder, rows = exported[1] / TARGETS[-1], customers(2, 9)
    assert mlflow_export.verify(folder).status == "verified"
    assert mlflow_export.verify(folder, samples=rows).status == "verified"
    inspect_model(folder, samples=rows, golden=tmp_path)
    np.testing.assert_array_equal(
        np.load(tmp_path / "inputs.npz")["int64_columns"], rows[["visits"]]
    )
