"""An export follows the signature's params as the source's pyfunc does, or raises."""

import json

import lightgbm
import mlflow
import numpy as np
import pytest
import xgboost

import mlflow_export

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)


def native(**settings):
    return xgboost.train({"nthread": 1, **settings}, xgboost.DMatrix(X, Y > 0), 6)


def classifier():
    return xgboost.XGBClassifier(n_estimators=6, n_jobs=1).fit(X, Y)


def exported(flavor, model, params, folder):
    signature = mlflow.models.infer_signature(X, params=params)
    flavor.save_model(model, folder / "source", signature=signature, pip_requirements=[])
    return mlflow_export.export(folder / "source", output_dir=folder)


def assert_same(folder, params=None):
    want, got = (
        mlflow.pyfunc.load_model(folder / n).predict(X, params) for n in ("source", "onnx")
    )
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("build", "params"),
    [
        (lambda: native(objective="binary:logistic"), {"output_margin": True, "pred_leaf": False}),
        (lambda: native(booster="dart"), {"iteration_range": [2, 5], "strict_shape": True}),
        (classifier, {"output_margin": True, "iteration_range": [0, 2]}),
        (classifier, {"iteration_range": [1, 2], "output_margin": False}),
    ],
)
def test_xgboosts_defaults_are_built_in(build, params, module_store, inline, tmp_path):
    exported(mlflow.xgboost, build(), params | {"trace": "a"}, tmp_path).raise_for_status()
    assert json.loads((tmp_path / "onnx/export.json").read_text())["calling"]["params"] == params
    assert_same(tmp_path)
    assert_same(tmp_path, params | {"trace": "b"})
    flag = next(name for name, value in params.items() if isinstance(value, bool))
    with pytest.raises(ValueError, match=f"has {flag}={params[flag]} built in"):
        mlflow.pyfunc.load_model(tmp_path / "onnx").predict(X, {flag: not params[flag]})


def test_a_param_without_a_graph_is_refused_by_name(module_store, inline, tmp_path):
    export = exported(mlflow.xgboost, native(), {"pred_contribs": True}, tmp_path)["onnx"]
    assert export.status == "unsupported" and "pred_contribs=True" in export.error


def test_params_that_the_sources_pyfunc_ignores_are_ignored(module_store, inline, tmp_path):
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
    model = lightgbm.train(settings, lightgbm.Dataset(X, Y > 0), 6)
    params = {"raw_score": True, "num_iteration": 2}
    exported(mlflow.lightgbm, model, params, tmp_path).raise_for_status()
    assert_same(tmp_path)
    assert_same(tmp_path, {"raw_score": False, "num_iteration": 3})
