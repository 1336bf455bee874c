import shutil

import mlflow
import onnx
import pytest

import mlflow_export
from mlflow_export import UsageError
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("inline")


def test_every_form_of_uri_leads_to_the_same_export(store, tmp_path):
    info = tiny.log(register="tiny")
    store.set_registered_model_alias("tiny", "champion", 1)
    with pytest.warns(FutureWarning):
        store.transition_model_version_stage("tiny", 1, "Production")
    store.copy_model_version("models:/tiny/1", "copy")
    store.create_registered_model('it\'s 100 "odd" é')
    store.create_model_version('it\'s 100 "odd" é', f"runs:/{info.run_id}/tiny", info.run_id)
    location = store.get_logged_model(info.model_id).artifact_location
    copy = mlflow.artifacts.download_artifacts("models:/tiny/1", dst_path=tmp_path / "copy")
    by_id = info.model_uri
    forms = {
        'models:/it\'s 100 "odd" é/1': 'models:/it\'s 100 "odd" é/1',
        "models:/tiny@champion": "models:/tiny/1",
        "models:/tiny/Production": "models:/tiny/1",
        "models:/tiny/latest": "models:/tiny/1",
        "models:/copy/1": "models:/copy/1",
        by_id: by_id,
        f"runs:/{info.run_id}/tiny": by_id,
        location: by_id,
        f"file://{location}": by_id,
        copy: by_id,
    }
    results = [mlflow_export.export(uri) for uri in forms]
    assert [result.source.uri for result in results] == list(forms.values())
    assert len({result["onnx"].model_uri for result in results}) == 1
    tiny.assert_answers(results[0]["onnx"].model_uri)


def test_model_in_a_runs_artifacts_goes_by_content_and_tags_the_run(store, tmp_path):
    with mlflow.start_run() as run:
        uri = f"runs:/{run.info.run_id}/model"
    for seed in (0, 1):
        folder = tmp_path / str(seed)
        mlflow.onnx.save_model(tiny.network(seed), folder, pip_requirements=[])
        store.log_artifacts(run.info.run_id, folder, "model")
        entry = mlflow_export.export(uri)["onnx"]
        tiny.assert_answers(entry.model_uri, seed)
        assert store.get_run(run.info.run_id).data.tags["mlflow_export_onnx"] == entry.model_uri
    store.create_registered_model("old")
    store.create_model_version("old", f"{run.info.artifact_uri}/model", run.info.run_id)
    assert mlflow_export.export("models:/old/1")["onnx"].model_uri == entry.model_uri


def test_changed_copy_of_a_model_does_not_speak_for_the_original(store, tmp_path):
    info = tiny.log()
    copy = shutil.copytree(store.get_logged_model(info.model_id).artifact_location, tmp_path / "c")
    tiny.save(copy / "model.onnx", tiny.network(seed=1))
    tiny.assert_answers(mlflow_export.export(copy)["onnx"].model_uri, seed=1)
    assert mlflow_export.list_exports(info.model_uri) == []


def test_bare_file_is_logged_once_and_linked(store, tmp_path):
    path = tiny.save(tmp_path / "my.net.onnx")
    first = mlflow_export.export(path)
    source = store.get_logged_model(first.source.uri.removeprefix("models:/"))
    assert source.tags["mlflow_export_onnx"] == first["onnx"].model_uri
    tiny.assert_answers(first.source.uri)
    for again in (path, first.source.uri):
        result = mlflow_export.export(again)
        assert (result.source.uri, result["onnx"].reused) == (first.source.uri, True)


def test_bare_file_is_known_by_its_side_file_of_weights_too(store, tmp_path):
    for seed in (0, 1):
        (path := tmp_path / str(seed) / "net.onnx").parent.mkdir()
        external = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
        onnx.save(tiny.network(seed), path, **external)
        tiny.assert_answers(mlflow_export.export(path)["onnx"].model_uri, seed)


def test_unknown_model_gets_a_suggestion_and_leaves_no_run(store, tmp_path):
    info = tiny.log(register="fraud")
    store.set_registered_model_alias("fraud", "champion", 1)
    (tmp_path / "junk.onnx").write_bytes(b"not a model")
    for uri, hint in {
        "models:/fruad/1": "Did you mean 'fraud'",
        "models:/fraud/7": "newest is 1",
        "models:/fraud@champoin": "Did you mean 'champion'",
        "models:/fraud/champion": "models:/fraud@champion",
        "models:/fraud/Production": "no version in the stage",
        "models:/fraud": "models:/fraud/latest",
        "models:/m-0123": "no logged model",
        "models:/": "Write one of",
        "fraud": "models:/fraud/latest",
        "": "no file or folder",
        "runs:/0123/tiny": "no run",
        f"runs:/{info.run_id}/tinny": "Did you mean 'tiny'",
        tmp_path: "no MLmodel",
        tmp_path / "junk.onnx": "not a complete ONNX model",
    }.items():
        with pytest.raises(UsageError, match=hint):
            mlflow_export.export(uri)
    assert len(mlflow.search_runs(search_all_experiments=True)) == 1
