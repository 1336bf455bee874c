"""With no signature, a sample in the first line must not become the input's name."""

import json

import mlflow
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import mlflow_export
from mlflow_export.errors import UsageError
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples.read import read_samples

PRIVATE = "Zofia Qux, of 12 Elm Road, is ill"
TEXTS = ["good and fast", "bad, and slow", "not good at all", "very good"]


def lines(*texts):
    return "\n".join(texts) + "\n"


@pytest.mark.parametrize(
    ("name", "content", "table"),
    [
        ("a.txt", lines(PRIVATE, *TEXTS), {"0": [PRIVATE, *TEXTS]}),
        ("a.txt", lines("Zofia", "Qux"), {"0": ["Zofia", "Qux"]}),
        ("a.txt", lines(PRIVATE), {"0": [PRIVATE]}),
        ("a.txt", lines("Hi, Zofia", '"so', "12", "a b"), {"0": ["Hi, Zofia", '"so', "12", "a b"]}),
        ("a.txt", lines("text", *TEXTS), {"text": TEXTS}),
        ("a.txt", lines("a, b", "u, v", "w, x"), {"a": ["u", "w"], "b": ["v", "x"]}),
        ("a.txt", lines("a,b", "1,v", "2,x"), {"a": [1, 2], "b": ["v", "x"]}),
        ("a.txt", lines("age", "1", "2"), {"age": [1, 2]}),
        ("a.csv", lines(*(f'"{t}"' for t in (PRIVATE, *TEXTS))), {"0": [PRIVATE, *TEXTS]}),
        (
            "a.tsv",
            lines("zofia@qux.example", "a@b.example"),
            {"0": ["zofia@qux.example", "a@b.example"]},
        ),
        ("a.csv", lines("Zofia Qux", "Ann", "Bo"), {"0": ["Ann", "Bo"]}),
        ("a.csv", lines("Review", "so so", "good"), {"Review": ["so so", "good"]}),
        ("a.csv", lines("review_body", "so so", "no good"), {"review_body": ["so so", "no good"]}),
        ("a.csv", lines("Headline", "so so", "no good"), {"Headline": ["so so", "no good"]}),
        ("a.tsv", lines("Zofia\till", "Ann\till"), {"0": ["Zofia", "Ann"], "1": ["ill", "ill"]}),
        ("a.csv", lines("color,size", "red,big"), {"color": ["red"], "size": ["big"]}),
    ],
)
def test_a_first_line_is_a_name_only_if_it_surely_is(tmp_path, name, content, table):
    (tmp_path / name).write_text(content)
    assert read_samples(tmp_path / name, None).to_dict("list") == table


@pytest.mark.parametrize("names", [["0"], ["title", "body"]])
def test_an_error_does_not_quote_a_presumed_header(tmp_path, names):
    first = "Zofia" if len(names) == 1 else f'"{PRIVATE}",zofia@qux.example'
    (tmp_path / "a.csv").write_text(lines(first, ",".join("ab"[: len(names)])))
    inputs = [TensorSpec(name=n, dtype="string", shape=(-1, 1), columns=(n,)) for n in names]
    with pytest.raises(UsageError) as raised:
        read_samples(tmp_path / "a.csv", inputs)
    assert "zofia" not in str(raised.value).lower()


def _logged(first_step, rows):
    model = make_pipeline(first_step, LogisticRegression()).fit(rows, [1, 0, 0, 1])
    info = mlflow.sklearn.log_model(
        model, name="m", pip_requirements=[], serialization_format="cloudpickle"
    )
    return model, info.model_uri


@pytest.mark.slow
@pytest.mark.parametrize("has_column", [False, True])
def test_nothing_that_is_stored_holds_the_first_line(store, inline, tmp_path, has_column):
    def given(texts):
        return pd.DataFrame({"Phrase": texts}) if has_column else texts

    words = CountVectorizer()
    step = make_column_transformer((words, "Phrase")) if has_column else words
    model, uri = _logged(step, given(TEXTS))
    (samples := tmp_path / "rows.txt").write_text(lines(PRIVATE, *TEXTS))
    result = mlflow_export.export(uri, samples=samples)
    result.raise_for_status()
    samples.unlink()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) > 20 and not [path for path in files if b"Zofia" in path.read_bytes()]
    others = given(["slow and bad", "good"])
    export = mlflow.pyfunc.load_model(result["onnx"].model_uri)
    assert list(export.predict(others)) == list(model.predict(others))


@pytest.mark.slow
def test_an_export_that_was_named_after_its_first_line_still_verifies(store, inline, tmp_path):
    _, uri = _logged(CountVectorizer(), TEXTS)
    export = mlflow_export.export(uri, samples=pd.DataFrame({PRIVATE: TEXTS}))["onnx"]
    (tmp_path / "rows.txt").write_text(lines(PRIVATE, *TEXTS))
    mlflow_export.verify(export.model_uri, samples=tmp_path / "rows.txt").raise_for_status()


@pytest.mark.slow
@pytest.mark.parametrize("by_name", [True, False])
def test_code_keeps_the_name_that_it_asks_for(store, inline, tmp_path, by_name):
    class Red(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            column = model_input["shade"] if by_name else model_input.iloc[:, 0]
            return (column == "red").astype(int).to_numpy()

    info = mlflow.pyfunc.log_model(name="m", python_model=Red(), pip_requirements=[])
    (samples := tmp_path / "rows.csv").write_text(lines("shade", "red", "green"))
    mlflow_export.export(info.model_uri, samples=samples, output_dir=tmp_path).raise_for_status()
    (spec,) = json.loads((tmp_path / "onnx" / "export.json").read_text())["inputs"]
    assert spec["name"] == ("shade" if by_name else "0")
