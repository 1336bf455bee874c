import zipfile

import h5py
import pytest

from mlflow_export.capturing.layout import ARRAYS_MARK
from mlflow_export.capturing.outputs import Outputs
from mlflow_export.errors import UsageError


@pytest.fixture
def staged(tmp_path):
    (folder := tmp_path / "staged").mkdir()
    with h5py.File(folder / "arrays.h5", "w") as file:
        file["x"], file.attrs[ARRAYS_MARK] = 1, 1
    return folder


@pytest.fixture
def outputs(tmp_path):
    return Outputs(tmp_path / "out", tmp_path / "out" / "all.zip")


def test_a_second_call_replaces_the_first_and_leaves_other_files(staged, outputs):
    assert list(outputs.deliver(staged)) == []
    (outputs.folder / "notes.txt").write_text("mine")
    outputs.require_writable()
    assert list(outputs.deliver(staged)) == []
    assert sorted(p.name for p in outputs.folder.iterdir()) == ["all.zip", "arrays.h5", "notes.txt"]


def test_files_that_someone_added_to_are_kept(staged, outputs):
    list(outputs.deliver(staged))
    with h5py.File(outputs.folder / "arrays.h5", "a") as file:
        file["mine"] = 2
    with zipfile.ZipFile(outputs.archive, "a") as archive:
        archive.writestr("mine.txt", "mine")
    before = {path: path.read_bytes() for path in outputs.folder.iterdir()}
    with pytest.raises(UsageError, match="not as mlflow-export wrote it"):
        outputs.require_writable()
    assert len(list(outputs.deliver(staged))) == 2
    assert {path: path.read_bytes() for path in outputs.folder.iterdir()} == before


def test_a_full_disk_leaves_the_earlier_zip_whole(staged, outputs, monkeypatch):
    list(outputs.deliver(staged))
    before = outputs.archive.read_bytes()

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "write", full)
    (error,) = outputs.deliver(staged)
    assert "No space left" in error and outputs.archive.read_bytes() == before
