"""What an export leaves in MLflow, and when it is reused."""

import hashlib
import json
import os
import sys

import mlflow
import numpy as np
import pytest
from mlflow.exceptions import MlflowException
from onnx import helper

import mlflow_export
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("inline")


def test_export_is_linked_to_its_source_both_ways(store):
    info = tiny.log(register="tiny")
    result = mlflow_export.export("models:/tiny/1")
    uri = result["onnx"].model_uri
    model, run = store.get_logged_model(uri.removeprefix("models:/")), store.get_run(result.run_id)

    assert result.to_dict()["source"] == {"uri": "models:/tiny/1", "flavor": "onnx"}
    assert store.get_model_version("tiny", 1).tags == {"mlflow_export_onnx": uri}
    assert store.get_logged_model(info.model_id).tags["mlflow_export_onnx"] == uri
    assert (model.name, model.status, model.source_run_id) == ("tiny-onnx", "READY", result.run_id)
    assert model.tags["mlflow_export_source"] == "models:/tiny/1"
    assert model.tags["mlflow_export_target"] == "onnx"
    assert [given.model_id for given in run.inputs.model_inputs] == [info.model_id]
    assert [made.model_id for made in run.outputs.model_outputs] == [model.model_id]
    assert run.info.experiment_id == store.get_run(info.run_id).info.experiment_id
    assert run.info.status == "FINISHED"
    metrics = {metric.key: metric.value for metric in model.metrics}
    assert (metrics["rows"], metrics["max_abs_error"]) == (result["onnx"].check.rows, 0)
    tiny.assert_answers(uri)


def test_manifest_lists_every_file_and_golden_data_is_the_sources(store, tmp_path):
    mlflow_export.export(tiny.log().model_uri, output_dir=tmp_path / "out")
    folder = tmp_path / "out" / "onnx"
    manifest = json.loads((folder / "export.json").read_text())
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    del files["export.json"]
    assert manifest["files"] == {
        name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()
    }
    assert manifest["format_version"] == 1
    assert manifest["check"]["tolerance"] == {"rtol": 1e-3, "atol": 1e-4, "agreement": None}
    assert [(spec["name"], spec["shape"]) for spec in manifest["inputs"]] == [("x", [-1, 4])]
    rows, outputs = (
        np.load(folder / "golden/inputs.npz")["x"],
        np.load(folder / "golden/outputs.npz"),
    )
    np.testing.assert_allclose(outputs["left"], tiny.answers(rows)["left"], atol=1e-5)


@pytest.mark.parametrize("golden", ["generated", "samples"])
def test_samples_reach_the_store_only_on_request(store, tmp_path, golden):
    info = tiny.log()
    mlflow_export.export(info.model_uri, samples=tiny.ROWS, options={"check": {"golden": golden}})
    stored = b"".join(p.read_bytes() for p in (tmp_path / "artifacts").rglob("*") if p.is_file())
    assert any(bytes(row) in stored for row in tiny.ROWS) == (golden == "samples")


def test_repeat_reuses_without_a_download_or_a_run(store, monkeypatch):
    info = tiny.log(register="tiny")
    first = mlflow_export.export(info.model_uri)
    monkeypatch.delattr(mlflow.artifacts, "download_artifacts")
    again = mlflow_export.export("models:/tiny/1", options={"onnx": {"precision": "fp32"}})
    assert (again.run_id, again.source.flavor, again["onnx"].reused) == (None, "onnx", True)
    assert again["onnx"].model_uri == first["onnx"].model_uri
    assert again["onnx"].to_dict()["check"] == first["onnx"].to_dict()["check"]
    assert store.get_model_version("tiny", 1).tags["mlflow_export_onnx"] == first["onnx"].model_uri


def test_whatever_shapes_an_export_gives_a_new_one(store):
    uri = tiny.log().model_uri
    calls = [
        {},
        {"force": True},
        {"samples": tiny.ROWS},
        {"samples": tiny.ROWS[1:]},
        {"labels": ["a", "b", "c"]},
        {"options": {"onnx": {"opset": 19}}},
        {"options": {"check": {"rtol": 0.1}}},
        {"options": {"onnx": {"variant": "edge"}}},
    ]
    made = [mlflow_export.export(uri, **call).exports[0] for call in calls]
    assert [(entry.status, entry.reused) for entry in made] == [("verified", False)] * len(calls)
    assert made[-1].label == "onnx_edge"
    listed = mlflow_export.list_exports(uri)
    assert [entry.model_uri for entry in listed] == [entry.model_uri for entry in reversed(made)]
    again = mlflow_export.export(uri, options={"worker": {"timeout": 500}})["onnx"]
    assert again.model_uri == made[1].model_uri
    assert (
        mlflow_export.export(uri, samples=tiny.ROWS.copy())["onnx"].model_uri == made[2].model_uri
    )


def test_deleted_export_is_made_again(store):
    uri = tiny.log().model_uri
    first = mlflow_export.export(uri)["onnx"]
    store.delete_logged_model(first.model_uri.removeprefix("models:/"))
    second = mlflow_export.export(uri)["onnx"]
    assert not second.reused
    assert [entry.model_uri for entry in mlflow_export.list_exports(uri)] == [second.model_uri]


def test_name_and_version_given_out_again_are_not_the_same_source(store):
    tiny.log(register="tiny")
    first = mlflow_export.export("models:/tiny/1")["onnx"]
    store.delete_registered_model("tiny")
    tiny.log(tiny.network(seed=1), register="tiny")
    store.set_model_version_tag("tiny", 1, "mlflow_export_onnx", first.model_uri)
    assert mlflow_export.list_exports("models:/tiny/1") == []
    tiny.assert_answers(mlflow_export.export("models:/tiny/1")["onnx"].model_uri, seed=1)


def test_global_state_is_left_as_it_was(store):
    info = tiny.log()
    with mlflow.start_run() as mine:
        variables = dict(os.environ)
        result = mlflow_export.export(info.model_uri)
        assert mlflow.active_run().info.run_id == mine.info.run_id != result.run_id
        assert dict(os.environ) == variables
    assert mlflow.get_active_model_id() is None
    assert store.get_run(mine.info.run_id).data.metrics == {}


def test_refused_pointer_is_a_warning(store, monkeypatch):
    def refuse(*_):
        raise MlflowException("tags are not supported")

    tiny.log(register="tiny")
    monkeypatch.setattr(mlflow.MlflowClient, "set_model_version_tag", refuse)
    entry = mlflow_export.export("models:/tiny/1")["onnx"]
    assert entry.ok
    assert "tags are not supported" in entry.warnings[0]
    assert mlflow_export.list_exports("models:/tiny/1")[0].model_uri == entry.model_uri


def test_source_in_an_experiment_that_takes_no_runs_is_exported_elsewhere(store):
    closed = store.create_experiment("closed", store.search_experiments()[0].artifact_location)
    with mlflow.start_run(experiment_id=closed):
        info = mlflow.onnx.log_model(tiny.network(), name="tiny", pip_requirements=[])
    store.delete_experiment(closed)
    result = mlflow_export.export(info.model_uri)
    assert result.ok
    assert store.get_run(result.run_id).info.experiment_id != closed
    assert mlflow_export.export(info.model_uri)["onnx"].reused


def test_code_that_mixes_rows_is_refused_with_advice(store):
    info = mlflow.pyfunc.log_model(
        name="f", python_model=lambda x: x - x.max(), input_example=np.eye(2), pip_requirements=[]
    )
    entry = mlflow_export.export(info.model_uri)["onnx"]
    assert (entry.status, entry.check) == ("unsupported", None)
    assert "depends on the other rows" in entry.error
    assert "fit()" in entry.error


def test_missing_extra_names_the_install_command_and_spares_other_targets(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    result = mlflow_export.export(tiny.log().model_uri, ["openvino", "onnx"])
    assert [entry.status for entry in result.exports] == ["failed", "verified"]
    assert "pip install 'mlflow-export[openvino]'" in result["openvino"].error


def test_fixed_batch_is_chunked_and_padded_by_the_loader(store):
    entry = mlflow_export.export(tiny.log(tiny.network(batch=3)).model_uri)["onnx"]
    tiny.assert_answers(entry.model_uri)


@pytest.mark.parametrize(
    ("nodes", "inputs", "output"),
    [
        ([helper.make_node("ReduceMax", ["a"], ["y"], keepdims=0)], {"a": ["n", 4]}, []),
        ([helper.make_node("MatMul", ["a", "b"], ["y"])], {"a": [2, 3], "b": [3, 5]}, [2, 5]),
        ([helper.make_node("Mul", ["a", "b"], ["y"])], {"a": ["n", 3], "b": []}, ["n", 3]),
        ([helper.make_node("Transpose", ["a"], ["y"])], {"a": [2, 3]}, [3, 2]),
        ([helper.make_node("Sigmoid", ["a"], ["y"])], {"a": ["n", "length", 2]}, ["n", "m", 2]),
    ],
)
def test_graph_without_plain_rows_is_checked_call_by_call(store, nodes, inputs, output):
    entry = mlflow_export.export(tiny.log(tiny.model_of(nodes, inputs, {"y": output})).model_uri)
    entry.raise_for_status()
    assert mlflow_export.verify(entry["onnx"].model_uri).ok


def test_verify_passes_a_sound_export_and_refuses_a_changed_one(store, tmp_path):
    uri = tiny.log().model_uri
    assert mlflow_export.verify(mlflow_export.export(uri)["onnx"].model_uri).ok
    folder = mlflow_export.download(uri, "onnx", tmp_path / "out")
    assert mlflow_export.verify(folder).check.max_abs_error == 0

    tiny.save(folder / "model.onnx", tiny.network(seed=1))
    assert "model.onnx has changed" in mlflow_export.verify(folder).error
    manifest = json.loads((folder / "export.json").read_text())
    manifest["files"]["model.onnx"] = hashlib.sha256(
        (folder / "model.onnx").read_bytes()
    ).hexdigest()
    (folder / "export.json").write_text(json.dumps(manifest))
    entry = mlflow_export.verify(folder)
    assert (entry.status, entry.check.passed) == ("mismatch", False)
