"""Real MLflow stores and servers for tests."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
import uuid

import mlflow
import pytest


def make_empty_database(folder):
    path = folder / f"empty-{mlflow.__version__}.db"
    if not path.exists():
        draft = folder / f"{uuid.uuid4().hex}.db"
        client = mlflow.MlflowClient(f"sqlite:///{draft}", f"sqlite:///{draft}")
        client.search_experiments()
        client.search_registered_models()
        draft.replace(path)
    return path


@contextlib.contextmanager
def using_store(uri, artifact_location=None):
    """Point MLflow and child processes at `uri`, with an active experiment of their own."""
    fluent = mlflow.tracking.fluent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        patch.setattr(mlflow.tracking._tracking_service.utils, "_tracking_uri", None)
        client = mlflow.MlflowClient()
        experiment = client.create_experiment(f"test-{uuid.uuid4().hex[:8]}", artifact_location)
        patch.setenv("MLFLOW_EXPERIMENT_ID", experiment)
        patch.setattr(fluent, "_active_experiment_id", None)
        try:
            yield client
        finally:
            while mlflow.active_run():
                mlflow.end_run()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=180):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return value


@contextlib.contextmanager
def serving(command, health_url, log, env=None):
    """Run a server in its own process group until the block ends."""

    def answers():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(OSError), urllib.request.urlopen(health_url, timeout=5):
            return True

    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, cwd=log.parent, env=env, process_group=0
        )
    try:
        wait_for(answers, health_url, 600)
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def mlflow_server(folder, *arguments, env=None, port=None, python=sys.executable):
    """Yield the URI of an `mlflow server` on `folder`/mlflow.db, with proxied artifacts."""
    port = port or free_port()
    uri = f"http://127.0.0.1:{port}"
    command = [
        *(python, "-m", "mlflow", "server", "--workers", "1", "--port", str(port)),
        *("--backend-store-uri", f"sqlite:///{folder / 'mlflow.db'}"),
        *("--artifacts-destination", str(folder / "artifacts")),
        *arguments,
    ]
    variables = {k: v for k, v in os.environ.items() if k != "MLFLOW_TRACKING_URI"}
    variables |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | (env or {})
    with serving(command, f"{uri}/health", folder / "server.log", variables):
        yield uri
