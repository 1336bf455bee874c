import json
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import uv

import mlflow_export
from mlflow_export.errors import UsageError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store")]

OLD = ["mlflow-skinny==2.16.2", "scikit-learn==1.1.3", "numpy==1.23.5", "pandas==1.5.3"]
OLD += ["scipy==1.10.1", "setuptools<80"]
UV = {"source": {"env_manager": "uv"}}


def saved_by(script, requirements, folder):
    python = folder / "venv" / "bin" / "python"
    for command in (
        [uv.find_uv_bin(), "venv", "--python", sys.executable, folder / "venv"],
        [uv.find_uv_bin(), "pip", "install", "--python", python, *requirements],
        [python, Path(__file__).with_name(script), folder],
    ):
        subprocess.run(command, check=True, cwd=folder, timeout=900)
    shutil.rmtree(folder / "venv")
    return folder


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A folder of models that MLflow 2 saved under scikit-learn 1.1, with their answers."""
    return saved_by("log_with_mlflow_2.py", OLD, tmp_path_factory.mktemp("old"))


@pytest.fixture(scope="module", autouse=True)
def environments(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    downloads = subprocess.check_output([uv.find_uv_bin(), "cache", "dir"], text=True).strip()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UV_CACHE_DIR", downloads)
        patch.setenv("XDG_CACHE_HOME", str(cache))
        yield cache / "mlflow-export" / "environments"
    shutil.rmtree(cache)


def assert_old_answers(exported, old, name):
    assert exported.ok, exported.error
    got = mlflow.pyfunc.load_model(exported.model_uri).predict(pd.read_json(old / "fresh.json"))
    np.testing.assert_allclose(got, np.load(old / f"{name}.npy"), atol=1e-5)


def test_old_models_are_exported_in_one_environment_of_their_own(old, environments, tmp_path):
    forest = mlflow_export.export(old / "forest", options=UV, output_dir=tmp_path)["onnx"]
    assert_old_answers(forest, old, "forest")
    manifest = json.loads((tmp_path / "onnx" / "export.json").read_text())
    assert manifest["converters"]["scikit-learn"] == "1.1.3"
    (ready,) = environments.glob("*/environment.json")
    assert list(ready.parent.glob("lib/*/site-packages/numpy-1.23.5.dist-info"))
    built = ready.stat().st_mtime_ns
    assert_old_answers(mlflow_export.export(old / "line", options=UV)["onnx"], old, "line")
    assert [path.stat().st_mtime_ns for path in environments.glob("*/environment.json")] == [built]


def test_a_keras_2_model_is_exported_under_its_own_tensorflow(tmp_path):
    requirements = ["mlflow-skinny==2.16.2", "tensorflow-cpu==2.15.1", "pandas<3", "setuptools<80"]
    model = saved_by("log_with_keras_2.py", requirements, tmp_path) / "lstm"
    mlflow_export.export(model, options=UV, output_dir=tmp_path).raise_for_status()
    assert json.loads((tmp_path / "onnx/export.json").read_text())["converters"]["keras"] < "3"
    old = np.load(tmp_path / "lstm.npz")
    got = mlflow.pyfunc.load_model(tmp_path / "onnx").predict(old["rows"])
    np.testing.assert_allclose(got, old["answers"], atol=1e-5)


@pytest.mark.usefixtures("inline")
@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_an_older_framework_is_reported_though_the_model_loads(old):
    exported = mlflow_export.export(old / "line")["onnx"]
    assert_old_answers(exported, old, "line")
    assert any("scikit-learn 1.1.3" in w and "--env-manager uv" in w for w in exported.warnings)


@pytest.mark.usefixtures("inline")
def test_a_model_that_does_not_load_is_told_what_differs(old, tmp_path):
    model = shutil.copytree(old / "line", tmp_path / "model")
    (model / "model.pkl").write_bytes(b"cskrub\nTableVectorizer\n.")
    with (model / "requirements.txt").open("a") as requirements:
        requirements.write("\nskrub==0.3.1")
    error = mlflow_export.export(model)["onnx"].error
    assert "skrub 0.3.1 (not installed)" in error
    assert "--env-manager uv" in error


@pytest.mark.usefixtures("inline")
@pytest.mark.parametrize("manager", ["uv", "virtualenv"])
def test_requirements_that_cannot_be_installed_fail_and_leave_nothing(
    manager, old, environments, tmp_path
):
    model = shutil.copytree(old / "line", tmp_path / "model")
    (model / "requirements.txt").write_text("--no-index\nwheels/lost-1.0-py3-none-any.whl")
    before = set(environments.glob("*/"))
    exported = mlflow_export.export(model, options={"source": {"env_manager": manager}})["onnx"]
    assert exported.status == "failed"
    assert "cannot be installed" in exported.error and "lost" in exported.error
    assert set(environments.glob("*/")) == before


@pytest.mark.usefixtures("inline")
def test_nothing_is_installed_where_a_models_code_may_not_run(old, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_MODEL_CODE_EXECUTION", "false")
    with pytest.raises(UsageError, match="MLFLOW_ALLOW_MODEL_CODE_EXECUTION forbids"):
        mlflow_export.export(old / "line", options=UV, force=True)
