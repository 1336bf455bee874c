import os
import shutil

import pytest

import mlflow_export
from mlflow_export import ExportError, UsageError
from mlflow_export.system.scratch import scratch_folder
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("inline")


def test_own_folder_is_replaced_and_its_neighbours_stay(store, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "notes.txt").write_text("mine")
    for seed in (0, 1):
        mlflow_export.export(tiny.log(tiny.network(seed)).model_uri, output_dir=out)
        tiny.assert_answers(out / "onnx", seed)
    assert sorted(path.name for path in out.iterdir()) == ["notes.txt", "onnx"]


@pytest.mark.parametrize("ours_first", [False, True])
def test_folder_with_someones_file_is_refused_before_any_work(store, tmp_path, ours_first):
    uri, out = tiny.log().model_uri, tmp_path / "out"
    if ours_first:
        mlflow_export.export(uri, output_dir=out)
    (out / "onnx").mkdir(parents=True, exist_ok=True)
    (out / "onnx" / "thesis.txt").write_text("mine")
    with pytest.raises(UsageError, match="Move it away"):
        mlflow_export.export(uri, output_dir=out, force=True)
    assert (out / "onnx" / "thesis.txt").read_text() == "mine"
    assert len(mlflow_export.list_exports(uri)) == ours_first


def test_old_folder_stays_when_the_new_one_is_not_whole(store, tmp_path):
    mlflow_export.export(tiny.log().model_uri, output_dir=tmp_path / "out")
    uri = tiny.log(tiny.network(seed=1)).model_uri
    model_id = mlflow_export.export(uri)["onnx"].model_uri.removeprefix("models:/")
    shutil.rmtree(f"{store.get_logged_model(model_id).artifact_location}/golden")
    with pytest.raises(ExportError, match="not whole"):
        mlflow_export.download(uri, "onnx", tmp_path / "out")
    tiny.assert_answers(tmp_path / "out" / "onnx")
    with pytest.raises(UsageError, match="Did you mean 'onnx'"):
        mlflow_export.download(uri, "onxx", tmp_path / "out")


def test_scratch_of_a_killed_call_is_cleared_and_that_of_a_live_one_is_not(tmp_path):
    with scratch_folder(tmp_path) as live:
        dead = shutil.copytree(live.parent, f"{live.parent}-dead")
        for folder in (live.parent, dead):
            os.utime(f"{folder}/owner.lock", (0, 0))
        with scratch_folder(tmp_path):
            pass
        assert list(tmp_path.iterdir()) == [live.parent]
