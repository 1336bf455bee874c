"""Scripts with classes of their own, dates and nullable columns, that save what they train."""

import subprocess
import sys

import mlflow
import pytest

from mlflow_export.capturing.api import capture

pytestmark = pytest.mark.slow

FEATURES = """
    from sklearn.base import BaseEstimator, TransformerMixin

    class Age(TransformerMixin, BaseEstimator):
        def fit(self, X, y=None):
            return self
        def transform(self, X):
            return X[["x"]].assign(year=X["joined"].dt.year - 2020, n=X["visits"].fillna(0))
"""

SCRIPT = """
    import pickle, cloudpickle, joblib, numpy as np, pandas as pd, xgboost
    from sklearn.base import BaseEstimator
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from features import Age

    class Rule(BaseEstimator):
        def fit(self, X, y):
            self.level = float(y.mean())
            return self
        def predict(self, X):
            return np.where(X["plan"] == "a", self.level, X["x"])

    def train():
        rng = np.random.default_rng(0)
        df = pd.DataFrame({
            "x": rng.normal(size=60),
            "plan": rng.choice(["a", "b"], 60),
            "joined": pd.date_range("2020", periods=60, freq="MS"),
            "visits": pd.array([None, 2, 5] * 20, "Int64"),
        })
        df.to_parquet("rows.parquet")
        dated, rule = make_pipeline(Age(), Ridge()).fit(df, df.x**2), Rule().fit(df, df.x)
        trees = xgboost.XGBRegressor(n_estimators=2).fit(df[["x"]], df.x)
        joblib.dump(dated, filename="dated.joblib")
        with open("bundle.pkl", "wb") as file:
            pickle.dump({"rule": rule, "unfitted": Rule(), "rows": df}, file)
        trees.save_model("2 trees.json")
        assert b"mlflow_export" not in cloudpickle.dumps([dated, rule, rule.predict])
        np.savez("wanted", dated=dated.predict(df), bundle_rule=rule.predict(df))

    train()
    print("done")
"""

LOADS = """
import sys, mlflow, numpy as np, pandas as pd
for name, uri in zip(sys.argv[1::2], sys.argv[2::2]):
    rows = pd.read_parquet("rows.parquet").astype({"visits": float})
    got = mlflow.pyfunc.load_model(uri).predict(rows)
    np.testing.assert_allclose(got, np.load("wanted.npz")[name], 1e-12)
"""


def test_saved_models_with_the_scripts_own_classes_are_handed_on(store, inline, write):
    write("src/features.py", FEATURES)
    result = capture(write("src/train.py", SCRIPT))
    assert result.error is None
    assert list(result.models) == ["dated", "bundle_rule", "_2_trees"]
    assert result.skipped == {"bundle_unfitted": "it is not fitted"}
    result.raise_for_status()
    uris = {name: result[name].source.uri for name in ("dated", "bundle_rule")}
    for uri in uris.values():
        columns = mlflow.models.get_model_info(uri).signature.inputs.input_dict()
        assert columns["plan"].type.name == "string"
        assert ("joined" in columns) == (uri == uris["dated"])
    arguments = [part for pair in uris.items() for part in pair]
    subprocess.run([sys.executable, "-c", LOADS, *arguments], check=True)
