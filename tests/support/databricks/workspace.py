"""Databricks' tracking server and workspace registry: MLflow's handlers, behind stricter rules."""

import re
import shutil

from flask import Blueprint, request
from mlflow.entities.model_registry import ModelVersionTag
from mlflow.server import handlers
from mlflow.utils.proto_json_utils import message_to_json

from tests.support.databricks.files import of_artifacts, on_disk, signed
from tests.support.databricks.rules import given, require

API = "/api/2.0/mlflow"
MOST_IN_A_RUN = 1600

routes = Blueprint("workspace", __name__, url_prefix=API)


@routes.before_request
def enforce():
    endpoint, body = request.path.removeprefix(f"{API}/"), given()
    query = body.get("filter", "")
    if endpoint in ("experiments/create", "experiments/update", "experiments/get-by-name"):
        name = body.get("name") or body.get("new_name") or body["experiment_name"]
        require(name.startswith("/"), "An experiment name must be an absolute path.")
    elif endpoint == "logged-models/search":
        require("source_run_id" not in query, "Invalid attribute key 'source_run_id'.")
    elif endpoint == "model-versions/search":
        is_bound = re.search(r"(^|AND )(name|run_id|source) ", query)
        require(is_bound, "The filter must constrain name, run_id or source.")
        require(int(body.get("max_results", 0)) <= 10_000, "max_results is at most 10,000.")
    elif endpoint in ("runs/log-parameter", "runs/set-tag", "runs/log-batch"):
        data = handlers._tracking_store.get_run(body["run_id"]).data
        for kind, single in (("params", "runs/log-parameter"), ("tags", "runs/set-tag")):
            new = [body] if endpoint == single else body.get(kind, [])
            count = len({*getattr(data, kind), *(item["key"] for item in new)})
            require(count <= MOST_IN_A_RUN, f"Too many {kind} in the run.", "QUOTA_EXCEEDED")


@routes.post("/model-versions/create")
def create_version():
    body, source = given(), given()["source"]
    tags = [ModelVersionTag(**tag) for tag in body.get("tags", [])]
    require(source.startswith("dbfs:/"), "The source must be in DBFS.")
    version = handlers._model_registry_store.create_model_version(
        body["name"], source, body.get("run_id"), tags, description=body.get("description")
    )
    copy = on_disk(f"Registry/{version.name}/{version.version}")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(of_artifacts(source), copy)
    return f'{{"model_version": {message_to_json(version.to_proto())}}}'


@routes.get("/model-versions/list-artifacts")
def list_copy():
    root = on_disk("Registry/{name}/{version}".format(**given()))
    folder = root / given().get("path", "")
    files = [
        {"path": str(p.relative_to(root)), "is_dir": p.is_dir(), "file_size": p.stat().st_size}
        for p in (folder.iterdir() if folder.is_dir() else ())
    ]
    return {"files": files}


@routes.get("/model-versions/get-signed-download-uri")
def sign_copy():
    return {"signed_uri": signed("Registry/{name}/{version}/{path}".format(**given()))}


for path, handler, methods in handlers.get_endpoints():
    if path.startswith(API) and not path.endswith(("model-versions/create", "/alias")):
        routes.add_url_rule(path.removeprefix(API), handler.__name__, handler, methods=methods)
