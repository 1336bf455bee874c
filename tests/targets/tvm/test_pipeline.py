"""The two targets through the public interface, from a store and back."""

import json
import subprocess
import sys

import mlflow
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import mlflow_export
from tests.support.commands import cli
from tests.targets.tvm.exports import classifier

pytestmark = pytest.mark.slow

WITHOUT_THIS_PACKAGE = """
import sys
sys.modules["mlflow_export"] = sys.modules["tvm"] = None
import mlflow.pyfunc, numpy
answer = mlflow.pyfunc.load_model("out/tvm").predict(numpy.load("rows.npy"))
numpy.save("answer.npy", answer["scores"])
"""


def with_open_batch(model):
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


def test_a_model_is_exported_verified_and_served_by_real_workers(store, tmp_path):
    onnx.save(with_open_batch(classifier()), source := tmp_path / "pets.onnx")
    options = ["--set", "tvm.batch=2", "--output-dir", tmp_path / "out", "--json"]

    result = json.loads(cli("convert", source, "--to", "tvm,android", *options).stdout)

    assert [entry["check"]["executed_on"] for entry in result["exports"]] == ["host", "qemu"]
    assert (tmp_path / "out/android/pets.aar").is_file()
    assert mlflow_export.verify(tmp_path / "out/android").check.executed_on == "qemu"
    rows = np.random.default_rng(0).normal(size=(5, 3, 12, 12)).astype("float32")
    np.save(tmp_path / "rows.npy", rows)
    subprocess.run([sys.executable, "-c", WITHOUT_THIS_PACKAGE], cwd=tmp_path, check=True)
    (want,) = onnxruntime.InferenceSession(source).run(None, {"image": rows})
    np.testing.assert_allclose(np.load(tmp_path / "answer.npy"), want, rtol=1e-4)


def test_string_labels_become_indices_into_labels_json(store, inline, tmp_path):
    iris = load_iris(as_frame=True)
    rows, names = iris.data, pd.Series(iris.target_names[iris.target])
    model = LogisticRegression(max_iter=500).fit(rows, names)
    logged = mlflow.sklearn.log_model(model, name="iris", input_example=rows, pip_requirements=[])
    mlflow.end_run()

    result = mlflow_export.export(logged.model_uri, to=["tvm", "android"], output_dir=tmp_path)

    result.raise_for_status()
    assert json.loads((tmp_path / "android/labels.json").read_text()) == list(model.classes_)
    assert "indices into labels.json" in (tmp_path / "android/include/iris.h").read_text()
    exported = mlflow.pyfunc.load_model(result["tvm"].model_uri)
    assert list(exported.predict(rows)) == list(model.predict(rows))
