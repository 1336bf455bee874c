"""Logged scikit-learn, XGBoost and LightGBM models, through the whole pipeline."""

import json

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import compose, decomposition, linear_model, neighbors, preprocessing, svm

import mlflow_export
from benchmarks.zoo import data, judge, tabular
from benchmarks.zoo.tabular import Logistic, scaled

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def saved(model, example, path, **settings):
    settings |= {"serialization_format": "cloudpickle", "pip_requirements": []}
    mlflow.sklearn.save_model(model, path, input_example=example, **settings)
    return path


def assert_same_pyfunc(source, rows, folder, to="onnx"):
    mlflow_export.export(source, to, output_dir=folder).raise_for_status()
    want, got = (mlflow.pyfunc.load_model(path).predict(rows) for path in (source, folder / to))
    assert type(got) is type(want)
    if isinstance(want, pd.DataFrame):
        pd.testing.assert_frame_equal(got, want, rtol=1e-3, atol=1e-4)
        return
    for ours, theirs in zip(*(a if isinstance(a, list) else [a] for a in (got, want)), strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    ("model", "rows", "target", "method"),
    [
        (scaled(Logistic()), "frame", "names", "predict"),
        (Logistic(), "float32", "bool", "predict"),
        (Logistic(), "float64", "classes", "predict_proba"),
        (Logistic(), "float64", "binary", "predict_log_proba"),
        (tabular.Forest(), "float64", "tags", "predict_proba"),
        (linear_model.Ridge(), "float32", "values", "predict"),
    ],
)
def test_the_exports_pyfunc_returns_what_the_sources_did(
    model, rows, target, method, module_store, inline, tmp_path
):
    x, score = data.table(rows, 100, seed=0)
    model.fit(x, data.target(target, score))
    source = saved(model, x[:3], tmp_path / "source", pyfunc_predict_fn=method)
    assert_same_pyfunc(source, x, tmp_path)


@pytest.mark.parametrize("name", ["XGBoost Booster, softprob", "LightGBM, named classes"])
def test_a_boosters_pyfunc_is_matched_too(name, module_store, inline, tmp_path):
    zoo = tabular.train(name)
    assert_same_pyfunc(judge.save(zoo, tmp_path / "source"), zoo.fresh[:50], tmp_path, "openvino")


def test_columns_become_inputs_and_classes_labels(module_store, inline, tmp_path):
    x = pd.DataFrame({"label": [0.0, 1, 2, 3], "âge [y]": [3, 1, 4, 1]})
    source = saved(svm.LinearSVC().fit(x, ["no", "no", "sí", "sí"]), x, tmp_path / "source")
    mlflow_export.export(source, output_dir=tmp_path).raise_for_status()
    manifest = json.loads((tmp_path / "onnx/export.json").read_text())
    assert [spec["name"] for spec in manifest["inputs"]] == ["label_input", "âge [y]"]
    assert [spec["name"] for spec in manifest["outputs"]] == ["label", "scores"]
    assert json.loads((tmp_path / "onnx/meta_data.json").read_text())["labels"] == ["no", "sí"]
    assert mlflow.pyfunc.load_model(tmp_path / "onnx").predict(x).tolist() == [
        "no",
        "no",
        "sí",
        "sí",
    ]


def test_a_transformer_without_a_pyfunc_gets_one(module_store, inline, tmp_path):
    x, _ = data.table("frame", 50, seed=0)
    model = scaled(decomposition.PCA(2)).set_output(transform="pandas").fit(x)
    source = saved(model, x, tmp_path / "source", signature=mlflow.models.infer_signature(x))
    mlflow_export.export(
        source, options={"onnx": {"opset": 15}}, output_dir=tmp_path
    ).raise_for_status()
    got = mlflow.pyfunc.load_model(tmp_path / "onnx").predict(x)
    pd.testing.assert_frame_equal(got, model.transform(x), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("scaler + LightGBM", ["onnx", "openvino", "tvm", "android"]),
        ("k-NN classifier", ["tvm"]),
        ("TF-IDF + logistic", ["onnx"]),
        ("string imputer + one-hot + forest", ["onnx"]),
    ],
)
def test_part_of_the_zoo_is_verified_and_right_on_fresh_rows(
    name, targets, module_store, inline, tmp_path
):
    cells = judge.export_cells(tabular.train(name), targets, tmp_path)
    assert cells == {target: {"status": "verified", "reason": ""} for target in targets}


def test_real_workers_export_a_booster(module_store, tmp_path):
    cells = judge.export_cells(tabular.train("XGBoost, binary, NaN"), ["onnx"], tmp_path)
    assert cells["onnx"]["status"] == "verified"


@pytest.mark.parametrize(
    "first", ["passthrough", preprocessing.MaxAbsScaler(), decomposition.TruncatedSVD(3)]
)
def test_xgboost_answers_sparse_and_dense_rows_as_in_the_source(
    first, module_store, inline, tmp_path
):
    x = sparse.random(400, 8, 0.5, format="csr", random_state=0)
    model = tabular.pipe(first, tabular.XgbRegressor()).fit(x[:300], x[:300, 0].toarray() > 0.5)
    source = saved(model, x[300:305], tmp_path / "source")
    for rows in (x[300:], x[300:].toarray()):
        assert_same_pyfunc(source, rows, tmp_path)


def test_a_date_is_left_out_if_the_pipeline_drops_it_and_else_refused(
    module_store, inline, tmp_path
):
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=9), "age": np.arange(9.0)})

    def reading(column):
        encode = compose.make_column_transformer((preprocessing.OrdinalEncoder(), [column]))
        model = tabular.pipe(encode, linear_model.Ridge()).fit(frame, frame.age)
        return saved(model, frame, tmp_path / column)

    assert_same_pyfunc(reading("age"), frame, tmp_path)
    assert "'day' has the type datetime" in mlflow_export.export(reading("day"))["onnx"].error


def test_a_neighbour_that_float32_changes_is_named_as_the_cause(module_store, inline, tmp_path):
    x = np.array([[0.0], [2 + 1e-9], [4.0]])
    model = neighbors.KNeighborsRegressor(1).fit(x, [0, 1, 2])
    source = saved(model, np.array([[3 + 1e-10], [3 + 1e-9]]), tmp_path / "source")
    result = mlflow_export.export(source, ["onnx", "openvino"])
    assert (result["onnx"].status, result["openvino"].status) == ("verified", "mismatch")
    assert "float32, which can change what KNeighborsRegressor chooses" in result["openvino"].error


def test_a_model_with_wide_rows_answers_many_of_them_in_parts(module_store, inline, tmp_path):
    x, score = data.table("float64", 20_000, seed=0)
    source = saved(neighbors.KNeighborsRegressor(p=1).fit(x, score), x[:2], tmp_path / "source")
    assert_same_pyfunc(source, data.table("float64", 500, seed=1)[0], tmp_path)
    manifest = json.loads((tmp_path / "onnx/export.json").read_text())
    assert manifest["calling"]["most_rows"] < 250


def test_ties_among_the_training_rows_are_counted_in_a_warning(module_store, inline, tmp_path):
    x = np.array([[0.0], [1.0], [2.0], [4.5]]) + 1 / 64
    model = neighbors.KNeighborsRegressor(1).fit(x, [0, 1, 2, 3])
    export = mlflow_export.export(saved(model, x, tmp_path / "source"))["onnx"]
    assert [w[:24] for w in export.warnings if "neighbour" in w] == ["For 1 of 4 training rows"]
