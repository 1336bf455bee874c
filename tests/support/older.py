"""Turns a published export into one as the first release left it, right or wrong."""

import json
from pathlib import Path

import onnx
from onnx import numpy_helper

from mlflow_export.system.hashes import file_hash


def logged(client, uri):
    return client.get_logged_model(uri.removeprefix("models:/"))


def folder_of(client, uri):
    return Path(logged(client, uri).artifact_location.removeprefix("file://"))


def hashes_of(client, uri):
    return {path: file_hash(path) for path in folder_of(client, uri).rglob("*") if path.is_file()}


def with_other_weights(graph):
    for tensor in graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 1.5, tensor.name))


def make_older(client, uri, fault=None, edit=None):
    """`fault` changes the graph of an onnx export, and `edit` the manifest. Returns `uri`."""
    model, folder = logged(client, uri), folder_of(client, uri)
    manifest = json.loads((folder / "export.json").read_text())
    short = json.loads(model.tags["mlflow_export_check"])
    for check in (manifest["check"], short):
        for name in ("revision", "edges", "skipped"):
            check.pop(name, None)
    del manifest["source"]["identity"], manifest["limits"], manifest["rejected"]
    if fault is not None:
        graph = onnx.load(folder / "model.onnx")
        fault(graph.graph)
        onnx.save(graph, folder / "model.onnx")
        manifest["files"]["model.onnx"] = file_hash(folder / "model.onnx")
    if edit is not None:
        edit(manifest)
    (folder / "export.json").write_text(json.dumps(manifest))
    client.set_logged_model_tags(model.model_id, {"mlflow_export_check": json.dumps(short)})
    client.delete_logged_model_tag(model.model_id, "export_check_revision")
    for version in client.search_model_versions():
        for name, value in version.tags.items():
            if value.startswith(f"verified: {uri} "):
                text = f"{value.partition(' setups=')[0]}]"
                client.set_model_version_tag(version.name, version.version, name, text)
    return uri
