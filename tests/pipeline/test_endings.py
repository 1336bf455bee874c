"""However a call ends, its run does too, with a true status."""

import contextlib
import os
import resource
import signal

import pytest
from mlflow import MlflowClient

import mlflow_export
from mlflow_export.errors import StoreError
from mlflow_export.pipeline import publish
from mlflow_export.tracking import endings, measurements
from mlflow_export.tracking.capture_run import CaptureRun
from mlflow_export.tracking.resolve import Source
from mlflow_export.tracking.store import Store
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture(scope="module")
def source(module_store):
    return tiny.log().model_uri


def last_run(client):
    return client.search_runs([os.environ["MLFLOW_EXPERIMENT_ID"]], max_results=1)[0]


def interrupt(monkeypatch, holder, name, before=False):
    """Ctrl-C comes as the function returns, or as it starts.

    Its handler is called as Python would call it. A real signal would also reach the native
    libraries that other tests have loaded; tests/processes sends those, to a process of its own.
    """
    function = getattr(holder, name)

    def ctrl_c():
        signal.getsignal(signal.SIGINT)(signal.SIGINT, None)

    def interrupted(*arguments, **keywords):
        if before:
            ctrl_c()
        result = function(*arguments, **keywords)
        if not before:
            ctrl_c()
        return result

    monkeypatch.setattr(holder, name, interrupted)


@pytest.mark.parametrize(
    ("holder", "name", "before", "status"),
    [
        (MlflowClient, "create_run", False, "KILLED"),
        (publish, "write_report", False, "KILLED"),
        (MlflowClient, "set_terminated", True, "FINISHED"),
    ],
)
def test_ctrl_c_ends_the_export_run(
    module_store, source, monkeypatch, holder, name, before, status
):
    interrupt(monkeypatch, holder, name, before)
    with pytest.raises(KeyboardInterrupt):
        mlflow_export.export(source, force=True)
    run = last_run(module_store)
    assert (run.info.run_name, run.info.status) == ("export-tiny", status)


def test_no_room_for_the_report_is_a_warning(module_store, source, monkeypatch):
    def write_report(*arguments, write=publish.write_report):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            write(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(publish, "write_report", write_report)
    result = mlflow_export.export(source, force=True)
    assert result.ok and "The run has no report" in result["onnx"].warnings[-1]
    assert module_store.get_run(result.run_id).info.status == "FINISHED"
    kept = {item.path for item in module_store.list_artifacts(result.run_id)}
    assert kept - {"logs"} == {"result.json"}
    tiny.assert_answers(result["onnx"].model_uri)


def test_a_run_of_bench_or_capture_ends_too(module_store, monkeypatch):
    monkeypatch.setattr(MlflowClient, "log_batch", lambda *_, **__: 1 / 0)
    with pytest.raises(StoreError):
        measurements.log_measurement(Store(), Source("uri", "id", "name"), None, "onnx", {})
    assert last_run(module_store).info.status == "FAILED"
    interrupt(monkeypatch, MlflowClient, "create_run")
    with contextlib.suppress(KeyboardInterrupt):
        CaptureRun(Store(), "train.py", None)
    assert last_run(module_store).info.status == "KILLED"


def test_a_run_that_a_thread_still_holds_is_ended_at_exit(module_store):
    experiment = os.environ["MLFLOW_EXPERIMENT_ID"]
    with endings.new_run(module_store, lambda: module_store.create_run(experiment)) as run:
        pass
    endings._end_abandoned()
    assert module_store.get_run(run.info.run_id).info.status == "KILLED"
