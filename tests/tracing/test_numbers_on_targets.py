"""Numeric code on the targets whose arithmetic is not ONNX Runtime's."""

import math

import mlflow
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import mlflow_export

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


def orders(count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "price": rng.uniform(0, 20, count).round(2),
            "change": rng.normal(0, 3, count).round(1),
            "count": rng.integers(0, 60, count),
            "cents": rng.integers(1, 9000, count),
        }
    )


def exported(function, folder, to):
    class Model(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return function(model_input)

    settings = {"input_example": orders(20, 0), "pip_requirements": []}
    mlflow.pyfunc.save_model(folder / "source", python_model=Model(), **settings)
    return mlflow_export.export(folder / "source", to, output_dir=folder / "out")


def wide(X):
    price, change, count, cents = (X[name] for name in X.columns)
    return pd.DataFrame(
        {
            "cut": (price * 100).astype(int),
            "rounded": price.round(1),
            "floored": np.floor(price / 0.1),
            "raised": np.ceil(count * 1.1),
            "dear": price * 1.1 > 3.3,
            "bin": np.digitize(change, np.linspace(-1, 1, 21)),
            "halves": change // 0.5,
            "rest": change % 2,
            "dozens": cents // -12,
            "bits": (cents & 21) + 2 ** (count % 9),
            "each": cents / count,
            "area": (cents * cents * cents).astype(float),
            "power": price.clip(0.5, 20) ** change.clip(-9, 9),
            "angle": np.arctan2(change, price) + np.arcsinh(change) + np.sign(change),
            "share": scipy.stats.norm.cdf(change) + np.log1p(price),
            "middle": X[["price", "change", "count"]].median(axis=1),
            "flag": np.where(change < 0, count > 9, price > 9),
        }
    )


def test_steps_fall_where_they_do_in_float64(tmp_path):
    exported(wide, tmp_path, ["openvino", "tvm"]).raise_for_status()
    rows = orders(3000, 1)
    for target in ("openvino", "tvm"):
        got = mlflow.pyfunc.load_model(str(tmp_path / "out" / target)).predict(rows)
        pd.testing.assert_frame_equal(got, wide(rows), rtol=1e-4, atol=1e-5)


def test_a_product_past_int32_is_a_limit_of_openvino(tmp_path):
    exported(lambda X: (X["cents"] * X["count"]).to_numpy(), tmp_path, "openvino")
    export, rows = mlflow.pyfunc.load_model(str(tmp_path / "out/openvino")), orders(1, 0)
    assert export.predict(rows.assign(cents=9000, count=50)) == [450_000]
    with pytest.raises(ValueError):
        export.predict(rows.assign(cents=70_000, count=70_000))


def test_steps_that_float32_moves_are_refused_for_openvino(tmp_path):
    result = exported(lambda X: (X["price"] // 0.1).to_numpy(), tmp_path, "openvino")
    assert "rounds float64 to float32" in result.exports[0].error


def test_an_exp_that_overflows_only_in_float32_is_no_error(tmp_path):
    def squashed(X):
        return X["change"].apply(lambda change: 1 / (1 + math.exp(-change)))

    exported(squashed, tmp_path, "openvino").raise_for_status()
    export = mlflow.pyfunc.load_model(tmp_path / "out" / "openvino")
    rows = orders(3, 1).assign(change=[-200.0, 0.3, 200.0])
    np.testing.assert_allclose(export.predict(rows), squashed(rows), atol=1e-6)
    with pytest.raises(ValueError, match="math range error"):
        export.predict(rows.assign(change=-800.0))


def test_floats_that_must_be_whole_reach_openvino_and_a_fraction_raises(tmp_path):
    def tens(X):
        return (X["price"].round().where(X["count"] < 99, X["price"]).astype("Int64") // 10).astype(
            float
        )

    exported(tens, tmp_path, "openvino").raise_for_status()
    export, rows = mlflow.pyfunc.load_model(tmp_path / "out" / "openvino"), orders(50, 1)
    np.testing.assert_array_equal(export.predict(rows), tens(rows))
    with pytest.raises(ValueError, match="Int64"):
        export.predict(rows.assign(price=2.5, count=100))
