"""Start a server and a watcher, move a model to Production, and see its export appear.

    python examples/hooks/promote.py

It needs the `sklearn` extra. All of it runs on loopback, in a temporary folder.
"""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import mlflow
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

RULES = Path(__file__).resolve().with_name("rules.yaml")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@contextlib.contextmanager
def running(command, port, folder, output=None):
    process = subprocess.Popen(
        [sys.executable, "-m", *command], cwd=folder, stdout=output, stderr=output
    )
    try:
        while True:
            if process.poll() is not None:
                sys.exit(f"{' '.join(command)} did not start.")
            with contextlib.suppress(OSError):
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                break
            time.sleep(0.5)
        yield
    finally:
        process.terminate()
        process.wait()


def promote_and_wait():
    rows, species = load_iris(return_X_y=True)
    model = LogisticRegression(max_iter=500).fit(rows, species)
    with mlflow.start_run():
        mlflow.sklearn.log_model(
            model,
            name="model",
            input_example=rows[:5],
            pip_requirements=["scikit-learn"],
            registered_model_name="iris-species",
        )
    client = mlflow.MlflowClient()
    client.transition_model_version_stage("iris-species", "1", "Production")

    status = "running"
    while status.startswith("running"):
        time.sleep(0.5)
        tags = client.get_model_version("iris-species", "1").tags
        status = tags.get("export_status_onnx", "running")
    if not status.startswith("verified"):
        sys.exit(status)
    export = mlflow.pyfunc.load_model(tags["mlflow_export_onnx"])
    print("models:/iris-species/1 links to", tags["mlflow_export_onnx"])
    print(
        "The source says", model.predict(rows[::50]), "and the export", export.predict(rows[::50])
    )


server_port, watcher_port = free_port(), free_port()
for name in ("MLFLOW_REGISTRY_URI", "MLFLOW_EXPERIMENT_ID", "MLFLOW_EXPERIMENT_NAME"):
    os.environ.pop(name, None)
os.environ.update(
    MLFLOW_TRACKING_URI=f"http://127.0.0.1:{server_port}",
    MLFLOW_EXPORT_WEBHOOK_URL=f"http://127.0.0.1:{watcher_port}/webhook",
    MLFLOW_EXPORT_WEBHOOK_SECRET=secrets.token_hex(32),
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    ORT_DISABLE_TELEMETRY="1",
)
server = [
    *("mlflow", "server", "--port", server_port, "--workers", "1"),
    *("--backend-store-uri", "sqlite:///mlflow.db"),
    *("--registry-store-uri", "export+sqlite:///mlflow.db"),  # wakes the watcher on a transition
]
watcher = ["mlflow_export", "watch", "--rules", str(RULES), "--listen", watcher_port]

with (
    tempfile.TemporaryDirectory() as folder,
    running(server, server_port, folder, subprocess.DEVNULL),
    running(watcher, watcher_port, folder),
):
    promote_and_wait()
