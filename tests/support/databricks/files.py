"""The Files API, and the signed URLs by which the registries' copies are read and written."""

import re
from pathlib import Path
from urllib.parse import quote

from flask import Blueprint, current_app, request, send_file

from tests.support.databricks.rules import given, require

routes = Blueprint("files", __name__)


def on_disk(path):
    require(".." not in Path(path).parts, "The path is not absolute.")
    return current_app.config["storage"] / path.lstrip("/")


def of_artifacts(uri):
    """Where the files of a run or a logged model are."""
    pattern = r"dbfs:/databricks/mlflow-tracking/(\w+)/(logged_models/)?(.+)"
    experiment, is_model, rest = re.fullmatch(pattern, uri).groups()
    kind = "LoggedModels" if is_model else "Runs"
    return on_disk(f"/WorkspaceInternal/Mlflow/Artifacts/{experiment}/{kind}/{rest}")


def signed(path):
    return f"{request.host_url}signed/{quote(path.lstrip('/'))}"


@routes.route("/api/2.0/fs/files/<path:path>", methods=["GET", "PUT"])
@routes.route("/signed/<path:path>", methods=["GET", "PUT"])
def file(path):
    if request.method == "PUT":
        on_disk(path).parent.mkdir(parents=True, exist_ok=True)
        on_disk(path).write_bytes(request.get_data())
        return "", 204
    require(on_disk(path).is_file(), "The file being accessed is not found.", "NOT_FOUND")
    return send_file(on_disk(path), "application/octet-stream")


@routes.get("/api/2.0/fs/directories/<path:path>")
def directory(path):
    require(on_disk(path).is_dir(), "The directory being accessed is not found.", "NOT_FOUND")
    contents = [
        {
            "path": f"/{path.rstrip('/')}/{item.name}",
            "name": item.name,
            "is_directory": item.is_dir(),
            "file_size": item.stat().st_size,
        }
        for item in sorted(on_disk(path).iterdir())
    ]
    return {"contents": contents}


@routes.post("/api/2.0/fs/create-download-url")
@routes.post("/api/2.0/fs/create-upload-url")
def signed_url():
    return {"url": signed(given()["path"])}
