"""Tiny registered models, rules for them, and what must be true of their exports."""

import json
import tempfile
import warnings
from pathlib import Path

import mlflow
import numpy as np
import onnx
import yaml
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from mlflow_export.system.hashes import file_hash

CHAMPION = {"alias": "champion"}
PRODUCTION = {"stage": "Production"}
EVER = {"created_since": "2000-01-01"}
ROWS = np.array([[1, 2, 3], [-4, 0.5, 6]], np.float32)


def scaling_model(factor):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3]) for name in "xy")
    weights = numpy_helper.from_array(np.full(3, factor, np.float32), "w")
    graph = helper.make_graph(
        [helper.make_node("Mul", ["x", "w"], ["y"])], "g", [x], [y], [weights]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def add_version(client, name, factor=2.0, *, alias=None, stage=None, damage=None, tags=None):
    """Register a model that multiplies by `factor`. `damage` may change its folder first."""
    experiment = client.get_experiment_by_name("models")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        mlflow.onnx.save_model(
            scaling_model(factor), folder, pip_requirements=[], save_as_external_data=False
        )
        if damage is not None:
            damage(folder)
        home = experiment.experiment_id if experiment else _experiment(client)
        model = client.create_logged_model(home, name="model")
        client.log_model_artifacts(model.model_id, str(folder))
    client.finalize_logged_model(model.model_id, "READY")
    try:
        client.create_registered_model(name)
    except mlflow.MlflowException as error:
        assert error.error_code == "RESOURCE_ALREADY_EXISTS"
    version = client.create_model_version(name, model.model_uri, tags=tags, model_id=model.model_id)
    if alias is not None:
        client.set_registered_model_alias(name, alias, version.version)
    if stage is not None:
        promote(client, version, stage)
    return version


def _experiment(client):
    database = client.tracking_uri.partition("sqlite:///")[2]
    location = str(Path(database).with_name("artifacts")) if database else None
    return client.create_experiment("models", location)


def promote(client, version, stage="Production"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # stages are deprecated, and in wide use
        client.transition_model_version_stage(version.name, version.version, stage)


def as_unknown_flavor(folder):
    """No route leads from it: `unsupported`."""
    description = yaml.safe_load((folder / "MLmodel").read_text())
    description["flavors"]["prophet"] = description["flavors"].pop("onnx")
    (folder / "MLmodel").write_text(yaml.safe_dump(description))


def as_garbage(folder):
    """It does not load: `failed`."""
    (folder / "model.onnx").write_bytes(b"not a model")


def write_rules(folder, *rules):
    (path := folder / "rules.yaml").write_text(json.dumps({"version": 1, "rules": rules}, indent=1))
    return path


def tags_of(client, version):
    return client.get_model_version(version.name, version.version).tags


def status_of(client, version, label="onnx"):
    return tags_of(client, version).get(f"export_status_{label}", "")


def link_of(client, version, label="onnx"):
    return tags_of(client, version).get(f"mlflow_export_{label}")


def exports_of(client, version):
    """The complete exports of the version's model."""
    identity = version.source.removeprefix("models:/")
    found = client.search_logged_models(
        [client.get_logged_model(identity).experiment_id],
        filter_string=f"tags.mlflow_export_identity = '{identity}'",
    )
    return [f"models:/{model.model_id}" for model in found if model.status == "READY"]


def registered(client, address):
    """The source of each version of the address, in order."""
    versions = client.search_model_versions(f"name = '{address}'", order_by=["version_number ASC"])
    return [version.tags.get("mlflow_export_source") for version in versions]


def export_runs(client, version):
    source = f"models:/{version.name}/{version.version}"
    runs = client.search_runs([client.get_experiment_by_name("models").experiment_id])
    return [run for run in runs if run.data.tags.get("mlflow_export_source") == source]


def factor_of(client, uri):
    """What the export multiplies by. It fails unless the export is complete, byte for byte."""
    model = client.get_logged_model(uri.removeprefix("models:/"))
    assert model.status == "READY"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=scratch))
        hashes = json.loads((folder / "export.json").read_text())["files"]
        assert "model.onnx" in hashes and (folder / "MLmodel").exists()
        assert {name: file_hash(folder / name) for name in hashes} == hashes
        graph = onnx.load(folder / "model.onnx")
        (answer,) = ReferenceEvaluator(graph).run(None, {graph.graph.input[0].name: ROWS})
    return float((answer / ROWS).mean())
