"""The open-source Unity Catalog, with its storage in a local folder. It has no tags or aliases."""

import shutil

from flask import Blueprint, current_app, request

from tests.support.databricks.files import on_disk
from tests.support.databricks.rules import given, page, three_parts

routes = Blueprint("open_catalog", __name__, url_prefix="/api/2.1/unity-catalog/models")
pending = set()


def store():
    return current_app.config["uc"]


def copy_of(version):
    return on_disk(f"Open/{version.name}/{version.version}")


def fields(entity, last_part):
    parts = zip(("catalog_name", "schema_name", last_part), entity.name.split("."), strict=True)
    return dict(parts) | {
        "comment": entity.description or "",
        "created_at": entity.creation_timestamp,
        "updated_at": entity.last_updated_timestamp,
    }


def as_version(found):
    return fields(found, "model_name") | {
        "version": int(found.version),
        "source": found.source,
        "run_id": found.run_id or "",
        "status": "PENDING_REGISTRATION" if copy_of(found) in pending else "READY",
        "storage_location": copy_of(found).as_uri(),
    }


@routes.route("", methods=["GET", "POST"])
def models():
    if request.method == "GET":
        found = store().search_registered_models(max_results=1000)
        return page([fields(model, "name") for model in found], "registered_models")
    name = three_parts("{catalog_name}.{schema_name}.{name}".format(**given()))
    return fields(store().create_registered_model(name, [], given().get("comment")), "name")


@routes.route("/<name>", methods=["GET", "PATCH"])
def model(name):
    if request.method == "PATCH":
        store().update_registered_model(name, given().get("comment", ""))
    return fields(store().get_registered_model(three_parts(name)), "name")


@routes.post("/versions")
def create_version():
    body = given()
    name = "{catalog_name}.{schema_name}.{model_name}".format(**body)
    made = store().create_model_version(
        name, body["source"], body.get("run_id"), description=body.get("comment")
    )
    pending.add(copy_of(made))
    shutil.rmtree(copy_of(made), ignore_errors=True)
    return as_version(made)


@routes.get("/<name>/versions")
def versions(name):
    store().get_registered_model(three_parts(name))
    found = store().search_model_versions(f"name = '{name}'")
    return page([as_version(each) for each in found], "model_versions")


@routes.route("/<name>/versions/<number>", methods=["GET", "PATCH", "DELETE"])
def version(name, number):
    if request.method == "DELETE":
        store().delete_model_version(name, number)
        return {}
    if request.method == "PATCH":
        store().update_model_version(name, number, given().get("comment", ""))
    return as_version(store().get_model_version(name, number))


@routes.patch("/<name>/versions/<number>/finalize")
def finalize(name, number):
    pending.discard(copy_of(found := store().get_model_version(name, number)))
    return as_version(found)
