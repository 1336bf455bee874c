"""Runs the stand-in: `python -m tests.support.databricks.server FOLDER PORT`."""

import sys
from pathlib import Path

import mlflow
from flask import Flask, request
from mlflow.exceptions import MlflowException
from mlflow.server import handlers
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistryStore
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as TrackingStore

from tests.support.databricks import TOKEN, catalog, files, open_catalog, workspace
from tests.support.databricks.rules import given, require

app = Flask(__name__)
hidden, asked = [], []
_OPEN_NAMES = {"RESOURCE_DOES_NOT_EXIST": "NOT_FOUND", "RESOURCE_ALREADY_EXISTS": "ALREADY_EXISTS"}


@app.before_request
def admit():
    if request.path.startswith("/api/"):
        asked.append(request.path)
        is_known = request.headers.get("Authorization") == f"Bearer {TOKEN}"
        require(is_known, "Invalid access token.", "UNAUTHENTICATED")
        is_registry = "unity-catalog" in request.path or "/model-versions/" in request.path
        if not is_registry and not request.path.endswith("/search"):
            text = f"{request.path} {given().get('run_id')}"
            require(not any(word in text for word in hidden), "No access.", "PERMISSION_DENIED")


@app.errorhandler(MlflowException)
def refuse(error):
    code = error.error_code
    if request.blueprint == "open_catalog":
        code = _OPEN_NAMES.get(code, code)
    status = 400 if code == "QUOTA_EXCEEDED" else error.get_http_status_code()
    return {"error_code": code, "message": error.message}, status


@app.errorhandler(404)
def unknown(error):
    return {"error_code": "ENDPOINT_NOT_FOUND", "message": f"No API for {request.path}."}, 404


@app.after_request
def name_workspace(response):
    response.headers["x-databricks-org-id"] = "1"
    return response


@app.get("/health")
@app.get("/.well-known/databricks-config")
def nothing():
    return {}


@app.post("/stand-in/<what>")
def control(what):
    if what == "hide":
        hidden[:] = given()["words"]
    answer = {"requests": asked[:], "storage": str(app.config["storage"])}.get(what)
    if what == "requests":
        asked.clear()
    return app.json.response(answer)


def main(folder, port):
    def database(name):
        return f"sqlite:///{folder / name}.db"

    mlflow.set_tracking_uri(database("tracking"))  # where the registry's store finds logged models
    TrackingStore.MODELS_FOLDER_NAME = "logged_models"
    root = "dbfs:/databricks/mlflow-tracking"
    handlers._tracking_store = TrackingStore(database("tracking"), root)
    handlers._model_registry_store = RegistryStore(database("databricks"))
    app.config |= {name: RegistryStore(database(name)) for name in ("databricks-uc", "uc")}
    app.config["storage"] = folder / "storage"
    for service in (files, workspace, catalog, open_catalog):
        app.register_blueprint(service.routes)
    app.run("127.0.0.1", port)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
