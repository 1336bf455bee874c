"""A stand-in on loopback for Databricks and Unity Catalog, for MLflow's real clients to talk to.

It speaks their HTTP APIs, enforces their documented rules, and keeps its state in MLflow's SQL
stores. It is not the real services, and cannot show what their documents leave out.
"""

import contextlib
import os
import shutil
import socket
import sys
import uuid
from pathlib import Path

import mlflow
import pytest
import requests

from tests.support.stores import free_port, serving

TOKEN = "a-token-for-tests"


class StandIn:
    def __init__(self, uri):
        self.uri = uri

    def _control(self, what, **body):
        response = requests.post(f"{self.uri}/stand-in/{what}", json=body)
        response.raise_for_status()
        return response.json()

    def hide(self, *words):
        """Refuse each tracking or file request with one of these ids, as if it were another's."""
        self._control("hide", words=words)

    def requests(self):
        """The paths that were asked for since the last call."""
        return self._control("requests")

    def copy_of(self, name, number):
        """The folder in the catalog's storage with a version's files."""
        return Path(self._control("storage"), "Models", *name.split("."), str(number))

    @contextlib.contextmanager
    def using(self, registry):
        """Yield a client, with MLflow set to `databricks-uc`, `databricks` or `uc`."""
        variables = {
            "MLFLOW_TRACKING_URI": "databricks",
            "MLFLOW_REGISTRY_URI": f"uc:{self.uri}" if registry == "uc" else registry,
            "MLFLOW_UC_OSS_TOKEN": TOKEN,
            # With these the SDK tries no other way to log in, and sends files to this host alone.
            "DATABRICKS_HOST": self.uri,
            "DATABRICKS_TOKEN": TOKEN,
            "DATABRICKS_AUTH_TYPE": "pat",
            "DATABRICKS_CONFIG_FILE": os.devnull,
            "DATABRICKS_DISABLE_EXPERIMENTAL_FILES_API_CLIENT": "true",
        }
        with pytest.MonkeyPatch.context() as patch, _loopback_only():
            for name in [n for n in os.environ if n.startswith(("DATABRICKS_", "MLFLOW_EXPERI"))]:
                patch.delenv(name)
            for name, value in variables.items():
                patch.setenv(name, value)
            patch.setattr(mlflow.tracking._tracking_service.utils, "_tracking_uri", None)
            patch.setattr(mlflow.tracking._model_registry.utils, "_registry_uri", None)
            patch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
            mlflow.utils.rest_utils.get_workspace_client.cache_clear()  # it keeps its host
            try:
                yield mlflow.MlflowClient()
            finally:
                self.hide()


@contextlib.contextmanager
def stand_in(folder, empty_database):
    for name in ("tracking", "databricks", "databricks-uc", "uc"):
        shutil.copyfile(empty_database, folder / f"{name}.db")
    port, root = free_port(), Path(__file__).parents[3]
    uri = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", f"{__name__}.server", str(folder), str(port)]
    variables = os.environ | {"PYTHONPATH": str(root)}
    with serving(command, f"{uri}/health", folder / "server.log", variables):
        yield StandIn(uri)


def new_experiment(client):
    return client.create_experiment(f"/Users/someone/{uuid.uuid4().hex[:8]}")


@contextlib.contextmanager
def _loopback_only():
    """Stop, and report, a client that is about to look for another host."""
    look_up, others = socket.getaddrinfo, []

    def guarded(host, *arguments, **keywords):
        if host != "127.0.0.1":
            others.append(host)
            raise OSError(f"{host} is not the stand-in")
        return look_up(host, *arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", guarded)
        yield
    assert not others
