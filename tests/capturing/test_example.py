import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mlflow_export
from mlflow_export.capturing.call import Registration
from mlflow_export.capturing.layout import SavedModel
from mlflow_export.errors import UsageError

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_example_registers_and_exports_its_pipeline(store, write, inline):
    result = runpy.run_path(str(ROOT / "examples" / "capture" / "run.py"))["result"]
    assert result["model"].source.uri == "models:/churn/1"
    assert Path("exported/model/onnx/model.onnx").is_file()
    (entry,) = json.loads(json.dumps(result.to_dict()))["exports"]
    assert (entry["model"], entry["status"]) == ("model", "verified")


@pytest.mark.slow
def test_under_mlflow_run_its_run_is_logged_to(store, write):
    script = write("train.py", "loss = 0.5")
    shutil.copy(ROOT / "MLproject", ".")
    shutil.copy(ROOT / "conda.yaml", ".")
    command = [sys.executable, "-m", "mlflow", "run", ".", "-e", "capture", "--env-manager=local"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        [*command, "-P", f"script={script}", "-P", "upload_arrays=false", "-P", "output_dir=out"],
        env=os.environ | {"PATH": path},
        check=True,
    )
    (run,) = store.search_runs([os.environ["MLFLOW_EXPERIMENT_ID"]])
    assert (run.info.status, run.data.metrics) == ("FINISHED", {"loss": 0.5})
    assert "arrays.h5" not in [file.path for file in store.list_artifacts(run.info.run_id)]
    assert Path("out/arrays.h5").is_file()


@pytest.mark.slow
def test_the_upload_of_arrays_is_announced_before_the_script_runs(store, write, caplog):
    script = write("train.py", "rows = [1.5, 2.5]")
    result = mlflow_export.capture(script)
    assert "can hold training data" in caplog.messages[0] and result.to_dict()["arrays_uploaded"]
    assert "arrays.h5" in [file.path for file in store.list_artifacts(result.run_id)]
    with pytest.raises(UsageError, match="True or False"):
        mlflow_export.capture(script, upload_arrays="false")


def test_the_model_to_register_is_never_guessed():
    models = [SavedModel(name="scaler", predicts=False), SavedModel(name="a"), SavedModel(name="b")]
    assert Registration("churn", None).choose(models[:2]) == "a"
    assert Registration("b", None).choose(models) == "b"
    assert Registration("churn", "scaler").choose(models) == "scaler"
    with pytest.raises(UsageError, match="--register churn=b"):
        Registration("churn", None).choose(models)
