"""Folders as MODEL. Resolving a SavedModel only copies its files, so these need no framework."""

import shutil

import mlflow
import pytest

from mlflow_export.errors import UsageError
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.pipeline.resolve.model import find_source
from mlflow_export.processes import Crew
from mlflow_export.tracking.resolve import local_path
from mlflow_export.tracking.store import Store
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("module_store")


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    (folder / "saved_model.pb").write_bytes(b"graph")
    return folder


@pytest.fixture(scope="module")
def run(module_store, saved_model):
    logged = tiny.log()
    files = local_path(mlflow.get_logged_model(logged.model_id).artifact_location)
    shutil.copytree(saved_model, files / "inner")
    mlflow.MlflowClient().log_artifacts(logged.run_id, saved_model, "served/1")
    return f"runs:/{logged.run_id}"


def find(model, work, **options):
    with Crew(work) as crew:
        return find_source(model, SourceOptions(**options), Store(), crew, work)


@pytest.mark.parametrize(("path", "name"), [("served/1", "served"), ("tiny/inner", "inner")])
def test_a_saved_model_in_a_run_is_the_same_source(run, saved_model, tmp_path, path, name):
    source = find(f"{run}/{path}", tmp_path)
    assert (source.name, source.identity) == (name, find(saved_model, tmp_path).identity)


def test_a_runs_folder_without_a_model_is_not_suggested_for_itself(run, tmp_path):
    with pytest.raises(UsageError, match="That folder has no MLmodel file"):
        find(f"{run}/served", tmp_path)


def test_a_catalogues_hash_of_a_folder_does_not_go_unchecked(saved_model, tmp_path):
    (path := tmp_path / "zoo.csv").write_text(f"a,{saved_model},{'ab' * 32}")
    with pytest.raises(UsageError, match="is a folder"):
        find("a", tmp_path, catalog=str(path))
