"""Unity Catalog on Databricks."""

import re
import shutil

from flask import Blueprint, current_app, request
from mlflow.entities.model_registry import ModelVersionTag, RegisteredModelTag

from tests.support.databricks.files import on_disk
from tests.support.databricks.rules import given, page, require, three_parts

MOST_TAGS = 50

routes = Blueprint("catalog", __name__, url_prefix="/api/2.0/mlflow/unity-catalog")
pending = set()
"""Versions whose files are not all there yet."""


def store():
    return current_app.config["databricks-uc"]


def name():
    return three_parts(given()["name"])


def version():
    return store().get_model_version(name(), given()["version"])


def tags(kind, new, present=()):
    for tag in new:
        key, value = tag["key"], tag.get("value", "")
        require(len(key) <= 255 and not set(key) & set(".,-=/:"), f"Invalid tag key '{key}'.")
        require(len(value) <= 1000, "A tag's value has at most 1,000 characters.")
        require((key, value) == (key.strip(), value.strip()), "A tag has spaces around it.")
    count = len({*present, *(tag["key"] for tag in new)})
    require(count <= MOST_TAGS, f"A securable has at most {MOST_TAGS} tags.", "QUOTA_EXCEEDED")
    return [kind(tag["key"], tag.get("value", "")) for tag in new]


def fields(entity, *names):
    shared = ("name", "creation_timestamp", "last_updated_timestamp", "description")
    return {n: value for n in (*shared, *names) if (value := getattr(entity, n)) is not None}


def listed_version(found):
    is_pending = (found.name, str(found.version)) in pending
    status = "PENDING_REGISTRATION" if is_pending else "READY"
    return fields(found, "source", "run_id") | {"version": str(found.version), "status": status}


def whole(listed, entity, aliases):
    return listed | {
        "tags": [{"key": key, "value": value} for key, value in entity.tags.items()],
        "aliases": [{"alias": alias, "version": str(number)} for alias, number in aliases.items()],
    }


def as_model(found):
    return {"registered_model": whole(fields(found), found, found.aliases)}


def as_version(found):
    aliases = dict.fromkeys(found.aliases, found.version)
    return {"model_version": whole(listed_version(found), found, aliases)}


@routes.post("/registered-models/create")
def create_model():
    new = tags(RegisteredModelTag, given().get("tags", []))
    return as_model(store().create_registered_model(name(), new, given().get("description")))


@routes.get("/registered-models/get")
def get_model():
    return as_model(store().get_registered_model(name()))


@routes.patch("/registered-models/update")
def update_model():
    return as_model(store().update_registered_model(name(), given().get("description", "")))


@routes.delete("/registered-models/delete")
def delete_model():
    store().delete_registered_model(name())
    return {}


@routes.get("/registered-models/search")
def search_models():
    found = store().search_registered_models(max_results=1000)
    return page([fields(model) for model in found], "registered_models")


@routes.post("/registered-models/set-tag")
def tag_model():
    present = store().get_registered_model(name()).tags
    store().set_registered_model_tag(name(), *tags(RegisteredModelTag, [given()], present))
    return {}


@routes.delete("/registered-models/delete-tag")
def untag_model():
    store().delete_registered_model_tag(name(), given()["key"])
    return {}


@routes.route("/registered-models/alias", methods=["GET", "POST", "DELETE"])
def alias():
    if request.method == "POST":
        require(listed_version(version())["status"] == "READY", "The version is not ready.")
        store().set_registered_model_alias(name(), given()["alias"], given()["version"])
        return {}
    is_set = given()["alias"] in store().get_registered_model(name()).aliases
    require(is_set, "The alias does not exist.", "RESOURCE_DOES_NOT_EXIST")
    if request.method == "DELETE":
        store().delete_registered_model_alias(name(), given()["alias"])
        return {}
    return as_version(store().get_model_version_by_alias(name(), given()["alias"]))


@routes.post("/model-versions/create")
def create_version():
    body = given()
    made = store().create_model_version(
        name(),
        body["source"],
        body.get("run_id"),
        tags(ModelVersionTag, body.get("tags", [])),
        description=body.get("description"),
    )
    pending.add((made.name, str(made.version)))
    copy = on_disk(f"Models/{made.name.replace('.', '/')}/{made.version}")
    shutil.rmtree(copy, ignore_errors=True)
    return as_version(made)


@routes.post("/model-versions/finalize")
def finalize_version():
    pending.discard((name(), given()["version"]))
    return as_version(version())


@routes.get("/model-versions/get")
def get_version():
    return as_version(version())


@routes.patch("/model-versions/update")
def update_version():
    store().update_model_version(name(), given()["version"], given().get("description", ""))
    return as_version(version())


@routes.delete("/model-versions/delete")
def delete_version():
    store().delete_model_version(name(), given()["version"])
    return {}


@routes.get("/model-versions/search")
def search_versions():
    match = re.fullmatch(r"name\s*=\s*'([^']+)'", given().get("filter", ""))
    require(match, "Specify the filter in the format name = 'model_name'.")
    store().get_registered_model(three_parts(match[1]))
    found = store().search_model_versions(match[0])
    return page([listed_version(each) for each in found], "model_versions")


@routes.post("/model-versions/set-tag")
def tag_version():
    (tag,) = tags(ModelVersionTag, [given()], version().tags)
    store().set_model_version_tag(name(), given()["version"], tag)
    return {}


@routes.delete("/model-versions/delete-tag")
def untag_version():
    store().delete_model_version_tag(name(), given()["version"], given()["key"])
    return {}


@routes.post("/model-versions/generate-temporary-credentials")
def credentials():
    version()
    return {"credentials": {"storage_mode": "DEFAULT_STORAGE"}}  # signed URLs, and no cloud's keys


@routes.get("/registered-models:is-databricks-sdk-models-artifact-repository-enabled")
def uses_sdk():
    return {}
