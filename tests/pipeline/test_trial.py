import json
import re
import tempfile
from pathlib import Path

import pytest
from onnx import helper

import mlflow_export
from tests.support import tiny
from tests.support.commands import cli
from tests.support.snapshots import everything_stored


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def random_model():
    nodes = [helper.make_node("RandomUniformLike", ["x"], ["y"])]
    return tiny.model_of(nodes, {"x": ["rows", 4]}, {"y": ["rows", 4]})


def test_unpublished_export_is_complete_and_leaves_the_store_as_it_was(store, inline, tmp_path):
    tiny.log(register="net")
    before = everything_stored(store)
    result = mlflow_export.export("models:/net/1", publish=False, output_dir=tmp_path / "out")
    assert result.ok and result.run_id is None and result["onnx"].model_uri is None
    assert result["onnx"].check.rows > 0
    tiny.assert_answers(folder := tmp_path / "out" / "onnx")
    assert mlflow_export.verify(folder).ok
    assert mlflow_export.verify(folder, samples=tiny.ROWS).ok
    assert everything_stored(store) == before


def test_file_is_not_logged_and_its_export_can_be_compared_with_it(store, inline, tmp_path):
    file, before = tiny.save(tmp_path / "net.onnx"), everything_stored(store)
    assert mlflow_export.export(file, publish=False, output_dir=tmp_path).ok
    assert mlflow_export.verify(tmp_path / "onnx", samples=tiny.ROWS).ok
    assert everything_stored(store) == before
    tiny.save(file, tiny.network(seed=1))
    with pytest.raises(mlflow_export.UsageError, match="no longer the model"):
        mlflow_export.verify(tmp_path / "onnx", samples=tiny.ROWS)


def test_published_export_neither_stands_in_nor_is_rechecked(store, inline, temporary):
    info = tiny.log()
    published = mlflow_export.export(info.model_uri)["onnx"].model_uri
    store.delete_logged_model_tag(published.removeprefix("models:/"), "export_check_revision")
    before = everything_stored(store)
    entry = mlflow_export.export(info.model_uri, publish=False)["onnx"]
    assert entry.ok and not entry.reused
    location = store.get_logged_model(info.model_id).artifact_location
    assert everything_stored(store) == before and not list(temporary.iterdir())
    Path(location.removeprefix("file://"), "model.onnx").write_bytes(b"damaged")
    with pytest.raises(mlflow_export.ExportError):
        mlflow_export.export(info.model_uri, publish=False).raise_for_status()


@pytest.mark.slow
def test_gate_fails_with_a_log_on_disk_and_creates_no_store(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (here := tmp_path / "here").mkdir()
    tiny.save(here / "dice.onnx", random_model())
    done = cli("convert", "dice.onnx", "--no-publish", "--json", cwd=here, status=1)
    (entry,) = json.loads(done.stdout)["exports"]
    assert entry["status"] == "mismatch" and " in run " not in done.stderr
    assert "Traceback" in Path(re.search(r"Full log: (.*)", entry["error"])[1]).read_text()
    assert [path.name for path in here.iterdir()] == ["dice.onnx"]
