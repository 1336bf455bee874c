"""What a custom pyfunc takes from MLflow: other models, its config, type hints and tracing."""

import importlib

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.models import infer_signature
from mlflow.pyfunc import PythonModel
from sklearn.linear_model import LogisticRegression

import mlflow_export
from mlflow_export.sources.custom import private
from tests.support.followed import assert_alike, assert_follows, blockers

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(RNG.normal(size=(40, 3)), columns=list("abc"))
X, FLAG = ROWS[["c", "a"]], (ROWS.a > 0).astype(int)
PLAIN = {"pip_requirements": []}


def saved(folder, flavor, model):
    settings = {"signature": infer_signature(X), **PLAIN}
    if flavor == "sklearn":
        settings |= {"serialization_format": "cloudpickle", "pyfunc_predict_fn": "predict_proba"}
    if flavor == "keras":
        settings["signature"] = infer_signature(ROWS.to_numpy())
    if flavor == "pytorch":
        settings["serialization_format"] = "pickle"
    getattr(mlflow, flavor).save_model(model, path := str(folder / flavor), **settings)
    return mlflow.pyfunc.load_model(path)


def fitted(flavor):
    library = importlib.import_module
    if flavor == "sklearn":
        return LogisticRegression().fit(X, FLAG)
    if flavor == "pytorch":
        return library("torch").nn.Linear(2, 2)
    if flavor == "keras":
        keras = library("keras")
        return keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    if flavor == "xgboost":
        return library(flavor).train({"nthread": 1}, library(flavor).DMatrix(X, FLAG), 3)
    settings = {"num_threads": 1, "verbose": -1, "min_data_in_leaf": 2}
    return library(flavor).train(settings, library(flavor).Dataset(X, FLAG), 3)


@pytest.mark.parametrize("flavor", ["sklearn", "xgboost", "lightgbm", "pytorch", "keras"])
def test_an_inner_model_gets_the_columns_of_its_signature(tmp_path, flavor):
    inner = saved(tmp_path, flavor, fitted(flavor))
    assert_follows(lambda rows: inner.predict(rows.astype({"a": "float32"})), ROWS, rtol=1e-5)
    if flavor != "keras":  # whose signature is of one tensor
        assert "Incompatible" in blockers(lambda rows: inner.predict(rows > 0), ROWS)[0].what


def test_an_inner_custom_pyfunc_with_its_config_and_params(store, tmp_path):
    class Inner(PythonModel):
        @mlflow.trace
        def scaled(self, column, factor):
            return column * factor

        def predict(self, context, model_input, params=None):
            with mlflow.start_span("scale") as span:
                span.set_inputs({"rows": len(model_input)})
                scaled = self.scaled(model_input.iloc[:, 0], context.model_config["factor"])
            return scaled + params["shift"] + params["other"]

    folder = tmp_path / "inner"
    signature = infer_signature(X, params={"shift": 1.0, "other": 0.5})
    mlflow.pyfunc.save_model(
        folder, python_model=Inner(), signature=signature, model_config={"factor": 3}, **PLAIN
    )
    inner = mlflow.pyfunc.load_model(str(folder))
    config = mlflow.models.ModelConfig(development_config={"shift": 2.0})

    def predict(rows):
        names = inner.metadata.get_input_schema().input_names()
        own = inner.unwrap_python_model().scaled(rows[names[1]], 2)
        return inner.predict(rows, params={"shift": config.get("shift")}) + own

    private.without_traces(assert_follows)(predict, ROWS)


SCRIPT = """
import mlflow, pydantic
import pandas as pd

class Loan(pydantic.BaseModel):
    amount: float = pydantic.Field(gt=0)
    plan: str
    def doubled(self):
        return 2 * self.amount

class Model(mlflow.pyfunc.PythonModel):
    def predict(self, model_input: list[{hint}], params=None):
        return {answer}

mlflow.models.set_model(Model())
"""
LOANS = [{"amount": 2.5, "plan": "gold"}, {"amount": 0.5, "plan": "basic"}]
HINTED = {
    "str": ("[len(s.strip()) for s in model_input]", ["a ", "bcd"]),
    "float": ("[v * 2 if v > 1 else 0.0 for v in model_input]", [0.5, 3.0]),
    "list[float]": ("[a - b for a, b in model_input]", [[1.0, 2.5], [4.0, 0.5]]),
    "dict[str, float]": ("[r['a'] - r['b'] for r in model_input]", [{"a": 1.0, "b": 2.5}] * 2),
    "Loan": (
        "[l.doubled() + (pd.DataFrame([l.model_dump()]).plan == 'gold')[0] for l in model_input]",
        LOANS,
    ),
}


def assert_exports(source, tmp_path, data):
    mlflow_export.export(str(source), to="onnx", output_dir=tmp_path / "out")
    export = mlflow.pyfunc.load_model(str(next((tmp_path / "out").rglob("MLmodel")).parent))
    assert_alike(export.predict(data), mlflow.pyfunc.load_model(str(source)).predict(data), 1e-6)


@pytest.mark.parametrize("hint", HINTED)
def test_a_predict_with_a_type_hint(store, inline, tmp_path, hint):
    answer, example = HINTED[hint]
    (script := tmp_path / "script.py").write_text(SCRIPT.format(hint=hint, answer=answer))
    mlflow.pyfunc.save_model(
        tmp_path / "model", python_model=str(script), input_example=example, **PLAIN
    )
    assert_exports(tmp_path / "model", tmp_path, example[::-1])


def test_a_loader_module(store, inline, tmp_path):
    (code := tmp_path / "scaled_loader.py").write_text(
        "class Scaled:\n"
        "    def __init__(self, factor): self.factor = factor\n"
        "    def predict(self, rows): return rows.a * self.factor\n"
        "def _load_pyfunc(path):\n"
        "    with open(path) as file: return Scaled(float(file.read()))\n"
    )
    (data := tmp_path / "factor.txt").write_text("2.5")
    settings = {"loader_module": code.stem, "code_paths": [str(code)], "data_path": str(data)}
    mlflow.pyfunc.save_model(tmp_path / "model", signature=infer_signature(X), **settings, **PLAIN)
    assert_exports(tmp_path / "model", tmp_path, X)
