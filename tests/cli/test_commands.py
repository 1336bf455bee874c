import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from mlflow_export.cli import main
from tests.support import planted, tiny


@pytest.fixture
def call(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def call(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return call


def test_help_imports_neither_mlflow_nor_a_framework():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mlflow_export", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"mlflow", "numpy", "torch", "tensorflow", "sklearn", "onnx", "tvm"}
    for command in (
        "convert",
        "list",
        "download",
        "verify",
        "bench",
        "watch",
        "capture",
        "inspect",
    ):
        assert f"\n  {command} " in done.stdout


def test_convert_list_download_and_verify(store, inline, call, tmp_path):
    tiny.log(register="tiny")
    converted = call("convert", "models:/tiny/1", "--set", "onnx.opset=19", "--json")
    printed = json.loads(converted.stdout)
    (entry,) = printed["exports"]
    assert printed["source"] == {"uri": "models:/tiny/1", "flavor": "onnx"}
    expected = {"target": "onnx", "label": "onnx", "status": "verified", "reused": False}
    assert entry | expected | {"error": None} == entry
    assert (entry["check"]["executed_on"], entry["check"]["max_abs_error"]) == ("host", 0)
    assert "onnx: checking" in converted.stderr

    assert json.loads(call("list", "models:/tiny/1", "--json").stdout) == [entry]
    assert entry["model_uri"] in call("list", "models:/tiny/1").stdout
    call("download", "models:/tiny/1", "--target", "onnx", "--output-dir", tmp_path / "out")
    assert (
        json.loads(call("verify", tmp_path / "out/onnx", "--json").stdout)["status"] == "verified"
    )
    (tmp_path / "out/onnx/model.onnx").write_bytes(b"")
    assert "model.onnx has changed" in call("verify", tmp_path / "out/onnx", status=1).stderr


def test_mismatch_is_status_1_with_the_reason_on_standard_error(store, inline, call, monkeypatch):
    planted.plant(monkeypatch, "onnx", planted.onnx_with_swapped_outputs)
    result = call("convert", tiny.log().model_uri, status=1)
    assert "mismatch" in result.stdout
    assert "The worst row is" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["convrt", "x"], "Did you mean 'convert'"),
        (["convert", "models:/tiny/1", "--to", "openvnio"], "Did you mean 'openvino'"),
        (["convert", "models:/tiny/1", "--set", "check.rtoll=1"], "Did you mean 'rtol'"),
        (["convert", "models:/[red]tny/1"], "no model '[red]tny'"),
        (["verify", "."], "is not an export"),
    ],
)
def test_wrong_call_is_status_2_with_a_suggestion(store, call, arguments, hint):
    result = call(*arguments, status=2)
    assert (hint in result.stderr, result.stdout) == (True, "")


def test_doctor_names_the_install_command_of_what_is_missing(call, monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", None)
    lines = {line.split()[0]: line for line in call("doctor").stdout.splitlines() if line.strip()}
    assert "pip install 'mlflow-export[tvm]'" in lines["android"]
    assert "ready" in lines["openvino"]
    assert "android" not in lines["pytorch"]


@pytest.mark.slow
def test_bench_prints_and_logs_the_source_beside_each_export(store, inline, call):
    info = tiny.log()
    call("convert", info.model_uri, "--to", "onnx,openvino")
    rows = json.loads(call("bench", info.model_uri, "--json").stdout)
    assert [row["label"] for row in rows] == ["source", "onnx", "openvino"]
    for row in rows:
        assert 0 < row["latency_median_ms"] <= row["latency_p95_ms"]
        figures = {name: value for name, value in row.items() if isinstance(value, int | float)}
        assert set(figures) >= {"throughput_rows_per_s", "size_bytes"}
        assert store.get_run(row["run_id"]).data.metrics == pytest.approx(figures)
        model = store.get_logged_model(row["model_uri"].removeprefix("models:/"))
        assert {metric.key for metric in model.metrics} >= set(figures)
