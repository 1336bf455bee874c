"""MLflow's basic auth as it is shipped: everyone may read, and a maker manages what it made."""

import configparser
import contextlib
import shutil
import uuid
from pathlib import Path

import mlflow
import pytest
import requests

from tests.support.stores import mlflow_server

PASSWORD = "a password for tests"
ARGUMENTS = ("--app-name", "basic-auth")


def server_variables(folder):
    """Only the database's place and the password cache differ from MLflow's own settings."""
    settings = configparser.ConfigParser()
    settings.read(Path(mlflow.__file__).parent / "server/auth/basic_auth.ini")
    assert settings["mlflow"]["default_permission"] == "READ"
    settings["mlflow"].update(
        database_uri=f"sqlite:///{folder}/auth.db",
        admin_password=PASSWORD,
        auth_cache_ttl_seconds="3600",
    )
    with (folder / "auth.ini").open("w") as file:
        settings.write(file)
    return {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD,
    }


def login(user):
    return {"MLFLOW_TRACKING_USERNAME": user, "MLFLOW_TRACKING_PASSWORD": PASSWORD}


class Users:
    def __init__(self, uri):
        self._uri = uri

    def _post(self, path, **body):
        response = requests.post(f"{self._uri}/api/{path}", json=body, auth=("admin", PASSWORD))
        assert response.ok, response.text
        return response.json()

    def add(self, user):
        self._post("2.0/mlflow/users/create", username=user, password=PASSWORD)
        return user

    def grant(self, user, permission, kind, which):
        """`kind` is `experiment` or `registered_model`, and `which` an id, a name or `*`."""
        role = self._post("3.0/mlflow/roles/create", name=uuid.uuid4().hex, workspace="default")
        role_id = role["role"]["id"]
        right = {"resource_type": kind, "resource_pattern": which, "permission": permission}
        self._post("3.0/mlflow/roles/permissions/add", role_id=role_id, **right)
        self._post("3.0/mlflow/roles/assign", username=user, role_id=role_id)

    @contextlib.contextmanager
    def acting(self, user):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (login(user) | {"MLFLOW_TRACKING_URI": self._uri}).items():
                patch.setenv(name, value)
            patch.delenv("MLFLOW_EXPERIMENT_ID", raising=False)
            patch.setattr(mlflow.tracking._tracking_service.utils, "_tracking_uri", None)
            patch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
            yield mlflow.MlflowClient()


@contextlib.contextmanager
def with_basic_auth(folder, empty_database):
    shutil.copyfile(empty_database, folder / "mlflow.db")
    with mlflow_server(folder, *ARGUMENTS, env=server_variables(folder)) as uri:
        yield Users(uri)
