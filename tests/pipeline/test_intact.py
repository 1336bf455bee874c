"""An export that has lost files, or its experiment, is not passed off as verified."""

import os
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

import mlflow_export
from mlflow_export.errors import ExportError
from mlflow_export.tracking import private
from mlflow_export.tracking.damage import lost_files
from mlflow_export.tracking.store import Store
from tests.support import tiny
from tests.support.older import folder_of, logged

pytestmark = pytest.mark.usefixtures("inline")

RELEASED = sorted((Path(__file__).parents[1] / "stored" / "format_1").glob("*.zip"))


def damage_in(folder):
    return lost_files(Store(), SimpleNamespace(model_id="m-1", artifact_location=str(folder)))


def unpacked(archive, folder):
    with zipfile.ZipFile(archive) as files:
        files.extractall(folder)
    return folder


def convert(model):
    return mlflow_export.export(model)["onnx"]


@pytest.fixture
def downloads(monkeypatch):
    names, download = [], private.download_file

    def spy(files, name, destination):
        names.append(name)
        return download(files, name, destination)

    monkeypatch.setattr(private, "download_file", spy)
    return names


@pytest.mark.parametrize("archive", RELEASED, ids=lambda path: path.stem)
def test_a_released_export_is_whole_until_one_byte_is_cut(archive, tmp_path, downloads):
    folder = unpacked(archive, tmp_path)
    assert damage_in(folder) is None and downloads == ["export.json", "MLmodel"]
    others = (path for path in folder.rglob("*") if path.is_file() and path.name != "export.json")
    largest = max(others, key=lambda path: path.stat().st_size)
    os.truncate(largest, largest.stat().st_size - 1)
    assert f"{largest.relative_to(folder)} has changed" in damage_in(folder)


def test_every_file_is_missed_when_it_is_gone_or_empty(tmp_path):
    folder = unpacked(RELEASED[0], tmp_path)
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        path.unlink()
        assert damage_in(folder) == f"its file {path.relative_to(folder)} is gone"
        path.touch()
        assert not content or path.name in damage_in(folder)
        path.write_bytes(content)


def test_weights_that_are_cut_short_are_not_downloaded(tmp_path, downloads):
    folder = unpacked(next(path for path in RELEASED if "android" in path.name), tmp_path)
    (library,) = folder.rglob("*.so")
    os.truncate(library, library.stat().st_size - 10_000)
    assert damage_in(folder) == "its files are 10,000 bytes short"
    assert downloads == ["export.json", "MLmodel"]


def test_an_export_without_its_model_file_is_rebuilt_once_for_all_versions(store, tmp_path):
    source = tiny.log(register="tiny")
    store.create_model_version("tiny", source.model_uri)
    first = convert("models:/tiny/1")
    assert convert("models:/tiny/2").reused
    (folder_of(store, first.model_uri) / "model.onnx").unlink()
    (listed,) = mlflow_export.list_exports("models:/tiny/1")
    assert listed.status == "failed" and "its file model.onnx is gone" in listed.error
    with pytest.raises(ExportError, match=r"model\.onnx is gone\. To rebuild it"):
        mlflow_export.download("models:/tiny/1", "onnx", tmp_path / "out")
    assert [row.label for row in mlflow_export.bench("models:/tiny/1")] == ["source"]
    rebuilt = convert("models:/tiny/1")
    assert rebuilt.ok and not rebuilt.reused and "model.onnx is gone" in rebuilt.warnings[-1]
    tiny.assert_answers(mlflow_export.download("models:/tiny/2", "onnx", tmp_path / "out"))
    assert convert("models:/tiny/2").model_uri == rebuilt.model_uri


def test_only_a_store_that_answers_can_show_that_files_are_gone(store, monkeypatch, downloads):
    source = tiny.log().model_uri
    first = convert(source)
    downloads.clear()
    assert convert(source).reused and downloads == ["export.json", "MLmodel"]
    shutil.rmtree(folder_of(store, first.model_uri))
    with monkeypatch.context() as patch:
        patch.setattr(LocalArtifactRepository, "list_artifacts", lambda *_: 1 / 0)
        unseen = convert(source)
    assert unseen.reused and "is taken to be whole" in unseen.warnings[-1]
    assert "its files are gone" in convert(source).warnings[-1]


def test_an_export_in_a_deleted_experiment_is_rebuilt_elsewhere(store, tmp_path, monkeypatch):
    source = tiny.log().model_uri
    first = convert(source)
    store.delete_experiment(logged(store, first.model_uri).experiment_id)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", store.create_experiment("new", str(tmp_path / "a")))
    tiny.assert_answers(mlflow_export.download(source, "onnx", tmp_path / "out"))
    rebuilt = convert(source)
    assert rebuilt.ok and not rebuilt.reused and "was deleted" in rebuilt.warnings[-1]
    assert convert(source).model_uri == rebuilt.model_uri
