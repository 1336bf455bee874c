"""Real worker processes, which crash, hang, grow, and lose their caller."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import mlflow
import psutil
import pytest

import mlflow_export
from tests.support import planted, tiny
from tests.support.inline import inline_workers
from tests.support.stores import wait_for

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_crash_and_memory_limit_fail_their_own_targets_only(store, monkeypatch):
    planted.plant(monkeypatch, "openvino", planted.crash)
    planted.plant(monkeypatch, "tvm", planted.hog)
    planted.plant(monkeypatch, "onnx", planted.show_environment)
    for name in ("MLFLOW_TRACKING_TOKEN", "AWS_SECRET_ACCESS_KEY", "DATABRICKS_TOKEN"):
        monkeypatch.setenv(name, "secret")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "false")
    uri = tiny.log().model_uri
    result = mlflow_export.export(uri, "openvino,tvm,onnx", options={"worker.memory": "800MB"})

    assert [entry.status for entry in result.exports] == ["failed", "failed", "verified"]
    assert "crashed (SIGSEGV)" in result["openvino"].error
    assert f"artifacts/logs/openvino.log in run {result.run_id}" in result["openvino"].error
    assert "memory limit" in result["tvm"].error
    logs = f"runs:/{result.run_id}/logs"
    assert "in crash" in mlflow.artifacts.load_text(f"{logs}/openvino.log")
    assert "chatter from the converter" in mlflow.artifacts.load_text(f"{logs}/onnx.log")

    folder = mlflow.artifacts.download_artifacts(result["onnx"].model_uri)
    variables = json.loads(Path(folder, "export.json").read_text())["details"]["variables"]
    assert {"MLFLOW_ALLOW_FILE_STORE", "OPENVINO_TELEMETRY_OPTOUT"} <= set(variables)
    assert not [name for name in variables if {"TOKEN", "SECRET"} & set(name.split("_"))]
    assert "MLFLOW_TRACKING_URI" not in variables


def test_hang_is_stopped_at_the_time_limit_with_its_children(store, monkeypatch, tmp_path):
    planted.plant(monkeypatch, "openvino", planted.hang)
    monkeypatch.setenv("PLANTED_PIDS", str(pids := tmp_path / "pids"))
    result = mlflow_export.export(
        tiny.log().model_uri, "openvino,onnx", options={"worker.timeout": 40}
    )
    assert [entry.status for entry in result.exports] == ["failed", "verified"]
    assert "time limit of 40 s" in result["openvino"].error
    wait_for(lambda: all(gone(int(pid)) for pid in pids.read_text().split()), "the workers' end")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_call_leaves_no_worker_and_no_pointer(store, tmp_path, number):
    tiny.log(register="tiny")
    program = (
        "import pytest; from tests.support import planted; from mlflow_export import cli\n"
        "planted.plant(pytest.MonkeyPatch(), 'onnx', planted.hang); cli.main()"
    )
    call = subprocess.Popen(
        [sys.executable, "-c", program, "convert", "models:/tiny/1"],
        cwd=ROOT,
        env=os.environ | {"PLANTED_PIDS": str(pids := tmp_path / "pids"), "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        wait_for(pids.exists, "the converter")
        family = [process.pid for process in psutil.Process(call.pid).children(recursive=True)]
        call.send_signal(number)
        errors = call.communicate(timeout=120)[1]
    finally:
        call.kill()
    assert len(family) >= 3
    wait_for(lambda: all(map(gone, family)), "the workers' end")
    assert store.get_model_version("tiny", 1).tags == {}
    if number == signal.SIGINT:
        assert (call.returncode, "Traceback" in errors) == (130, False)
        assert "KILLED" in set(mlflow.search_runs()["status"])
    with inline_workers():
        assert mlflow_export.export("models:/tiny/1").ok


@pytest.mark.parametrize(
    "call",
    [
        "create_run",
        "create_logged_model",
        "log_model_artifacts",
        "log_outputs",
        "finalize_logged_model",
        "set_logged_model_tags",
        "set_model_version_tag",
    ],
)
def test_death_after_any_write_leaves_no_pointer_to_half_an_export(store, inline, call):
    """From the chosen write on, the store is as a killed process would leave it."""
    info = tiny.log(register="tiny")
    real = getattr(mlflow.MlflowClient, call)

    def die(*_, **__):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):

        def write_and_die(*arguments, **keywords):
            real(*arguments, **keywords)
            patch.setattr(mlflow.MlflowClient, "finalize_logged_model", die)
            patch.setattr(mlflow.MlflowClient, "set_terminated", die)
            die()

        patch.setattr(mlflow.MlflowClient, call, write_and_die)
        mlflow_export.export("models:/tiny/1")

    for holder in (store.get_model_version("tiny", 1), store.get_logged_model(info.model_id)):
        if pointer := holder.tags.get("mlflow_export_onnx"):
            assert mlflow_export.verify(pointer).ok
    entry = mlflow_export.export("models:/tiny/1")["onnx"]
    assert store.get_model_version("tiny", 1).tags["mlflow_export_onnx"] == entry.model_uri
    assert [found.model_uri for found in mlflow_export.list_exports(info.model_uri)] == [
        entry.model_uri
    ]
    assert mlflow_export.verify(entry.model_uri).ok
