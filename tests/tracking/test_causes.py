"""Each error names its own cause, and only a refused login or right speaks of credentials."""

import errno
import os
import sqlite3
import tempfile

import mlflow
import pytest
from mlflow.exceptions import MlflowException, RestException

import mlflow_export
from mlflow_export import ExportError, StoreError
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tracking.store import Store, store_errors
from tests.hooks.support.servers import Proxy
from tests.support import tiny
from tests.support.stores import free_port

# As MLflow 2.22 answers for a route that it lacks.
NOT_FOUND = (404, "text/html", b"<!doctype html>\n<html lang=en>\n<title>404 Not Found</title>\n")


@pytest.fixture
def aim(monkeypatch):
    monkeypatch.setattr(mlflow.tracking._tracking_service.utils, "_tracking_uri", None)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    return lambda uri: monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)


def message_of(call):
    with pytest.raises(StoreError) as raised, store_errors("write"):
        call()
    return str(raised.value)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (401, "credentials are missing, wrong or expired"),
        (403, "credentials lack the right"),
        (413, "request of this size"),
        (429, "limits requests"),
        (500, "Its log says which"),
        (503, "Its log says which"),
        (507, "store is full"),
        (NOT_FOUND, "a web page, '404 Not Found'\nThe answer is not MLflow's"),
        ((200, "text/html", b"<html><body>Sign in"), "The answer is not MLflow's"),
    ],
)
def test_a_servers_answer_is_explained(aim, answer, cause):
    with Proxy("http://unused.invalid", lambda *request: answer) as server:
        aim(server.uri)
        message = message_of(lambda: Store().client.create_run("0"))
    assert cause in message and "<html" not in message
    assert ("credentials" in message) == (answer in (401, 403))


def test_a_server_that_is_down_is_not_blamed_on_credentials(aim):
    aim(f"http://127.0.0.1:{free_port()}")
    message = message_of(lambda: Store().client.create_run("0"))
    assert "does not answer" in message and "credentials" not in message


def test_a_password_that_breaks_the_uri_is_explained(aim):
    aim(f"http://ann:a/b@127.0.0.1:{free_port()}")
    assert "percent-encoded" in message_of(lambda: Store().client.create_run("0"))


def test_an_upload_that_is_broken_off_points_to_the_servers_disk(aim):
    """That is all that the client sees when the disk of the artifacts is full."""

    def hang_up(*request):
        raise ConnectionResetError

    with Proxy("http://unused.invalid", hang_up) as server:
        place = f"{server.uri}/api/2.0/mlflow-artifacts/artifacts/1"
        files = mlflow.store.artifact.artifact_repository_registry.get_artifact_repository(place)
        assert "disk of its artifacts is full" in message_of(lambda: files.log_artifact(__file__))


def _failing(error):
    def call():
        raise error

    return call


def _fill_a_database():
    try:
        sqlite3.connect(":memory:").executescript("PRAGMA max_page_count=1; CREATE TABLE t (a)")
    except sqlite3.Error as error:
        raise MlflowException(f"(sqlite3.OperationalError) {error}") from error


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (_failing(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))), "store's artifacts is full"),
        (_failing(OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))), "quota is used up"),
        (_failing(MlflowException("while downloading: No space left on device")), "set TMPDIR"),
        (_failing(RestException({"message": "database or disk is full"})), "server's disk is full"),
        (_fill_a_database, "database is full"),
    ],
)
def test_a_full_disk_is_named(call, cause):
    message = message_of(call)
    assert cause in message and "credentials" not in message


def test_a_full_folder_for_temporary_files_is_named():
    advice = f"Make room in {tempfile.gettempdir()}"
    with pytest.raises(ExportError, match=advice), scratch_folder(), open("/dev/full", "w") as file:  # noqa: PTH123
        file.write("more")


def test_mlflow_2_is_refused_before_any_work(aim, tmp_path):
    def as_mlflow_2(method, path, body, forward):
        gone = b'{"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "No such thing"}'
        return NOT_FOUND if "logged-models" in path else (404, "application/json", gone)

    mlflow.onnx.save_model(tiny.network(), tmp_path / "model", pip_requirements=[])
    (script := tmp_path / "train.py").write_text("open(__file__ + '.ran', 'w')")
    with Proxy("http://unused.invalid", as_mlflow_2) as server:
        aim(server.uri)
        for call, what in ((mlflow_export.export, "model"), (mlflow_export.capture, script)):
            with pytest.raises(StoreError, match="older than MLflow 3") as raised:
                call(tmp_path / what)
            assert "<" not in str(raised.value) and "credentials" not in str(raised.value)
    assert not (tmp_path / "train.py.ran").exists()
    assert not [path for path in server.requests if "create" in path]


@pytest.mark.slow
def test_deleted_experiments_are_passed_over_and_then_named(store, inline, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # where a new experiment's artifacts go
    uri = tiny.log().model_uri
    store.delete_experiment(os.environ["MLFLOW_EXPERIMENT_ID"])
    store.delete_experiment(store.create_experiment("mlflow-export"))
    (result := mlflow_export.export(uri)).raise_for_status()

    run = store.get_run(result.run_id).info
    store.delete_experiment(run.experiment_id)
    with pytest.raises(StoreError, match=r"(?s)'mlflow-export'.*deleted.*experiments restore"):
        mlflow_export.export(uri, force=True)
    assert "was deleted. Restore it" in message_of(lambda: store.set_tag(run.run_id, "a", "b"))
