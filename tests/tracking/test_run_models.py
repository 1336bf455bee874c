"""`runs:/RUN/PATH`, and a version with that source, name the model that MLflow itself loads."""

import time

import mlflow
import numpy as np
import pytest

from mlflow_export.errors import UsageError
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.pipeline.resolve.model import find_folder
from mlflow_export.tracking.store import Store
from tests.support import tiny


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("saved") / "model" for _ in range(2)]
    for seed, folder in enumerate(folders):
        mlflow.onnx.save_model(
            tiny.network(seed), folder, pip_requirements=[], save_as_external_data=False
        )
    return folders


class Run:
    def __init__(self, client, saved):
        self.client, self.saved = client, saved
        with mlflow.start_run() as run:
            self.id, self.experiment = run.info.run_id, run.info.experiment_id

    def files(self, seed, path="model"):
        self.client.log_artifacts(self.id, self.saved[seed], path)

    def note(self):
        self.client.log_text(self.id, "text", "model/notes.txt")

    def logged(self, seed, status="READY", step=0, only=None, inner=None, deleted=False):
        time.sleep(0.002)
        model = self.client.create_logged_model(self.experiment, "model", self.id)
        self.client.log_outputs(self.id, [mlflow.entities.LoggedModelOutput(model.model_id, step)])
        if only:
            self.client.log_model_artifact(model.model_id, self.saved[seed] / only)
        elif seed is not None:
            self.client.log_model_artifacts(model.model_id, self.saved[seed], inner)
        if status != "PENDING":
            self.client.finalize_logged_model(model.model_id, status)
        if deleted:
            self.client.delete_logged_model(model.model_id)


def seed_of(uri):
    got = mlflow.pyfunc.load_model(str(uri)).predict(tiny.ROWS)["left"]
    return next(
        s for s in range(2) if np.allclose(got, tiny.answers(tiny.ROWS, s)["left"], 0, 1e-4)
    )


# What the run holds, the path, and the seed of the model that MLflow loads.
CASES = {
    "logged over files": (lambda r: (r.logged(1), r.files(0)), "model", 1),
    "a note beside": (lambda r: (r.logged(1), r.note()), "model", 1),
    "newest, not last step": (lambda r: (r.logged(0, step=9), r.logged(1)), "model", 1),
    "pending": (lambda r: (r.logged(0), r.logged(1, "PENDING")), "model", 1),
    "failed": (lambda r: (r.logged(0), r.logged(1, "FAILED")), "model", 1),
    "empty over files": (lambda r: (r.files(0), r.logged(None, "PENDING")), "model", 0),
    "deleted": (lambda r: (r.logged(0), r.logged(1, deleted=True)), "model", 0),
    "inner": (lambda r: r.logged(1, inner="in"), "model/in", 1),
    "inner twice": (lambda r: (r.files(0, "model/in"), r.logged(1, inner="in")), "model/in", 0),
    "slash": (lambda r: (r.files(0), r.logged(1)), "model/", 0),
}


@pytest.fixture
def run(module_store, saved):
    return Run(module_store, saved)


@pytest.fixture
def ours(tmp_path):
    return lambda uri: find_folder(uri, SourceOptions(), Store(), None, tmp_path)


@pytest.mark.parametrize("case", CASES)
def test_we_take_what_mlflow_loads(run, ours, case):
    fill, path, seed = CASES[case]
    fill(run)
    uri = f"runs:/{run.id}/{path}"
    assert seed_of(uri) == seed_of(ours(uri)) == seed


def test_a_version_with_that_source_is_the_runs_files(module_store, run, ours):
    run.files(0)
    run.logged(1)
    module_store.create_registered_model("both")
    module_store.create_model_version("both", f"runs:/{run.id}/model", run.id)
    assert seed_of("models:/both/1") == seed_of(ours("models:/both/1")) == 0


def test_an_older_model_does_not_stand_in_for_one_that_has_no_files(run, ours):
    run.logged(0)
    run.logged(None, "FAILED")
    with pytest.raises(mlflow.MlflowException):
        seed_of(f"runs:/{run.id}/model")
    with pytest.raises(UsageError, match="is FAILED and has no MLmodel"):
        ours(f"runs:/{run.id}/model")


def test_a_mixture_of_two_models_is_refused(run, ours):
    run.files(0)
    run.logged(1, "FAILED", only="model.onnx")
    with pytest.raises(UsageError, match="would load a mixture"):
        ours(f"runs:/{run.id}/model")
