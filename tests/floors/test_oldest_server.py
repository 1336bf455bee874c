"""The commands, with real workers, against the oldest MLflow server that is supported."""

import json
import os
from pathlib import Path

import pytest
import requests

from tests.support import tiny
from tests.support.commands import cli
from tests.support.stores import mlflow_server, using_store

PYTHON = Path(__file__).parents[2] / ".venv-floors-server/bin/python"
RULES = """version: 1
rules:
  - model: "fraud*"
    when: {alias: champion}
    to: [onnx]
    register: "{name}-{label}"
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = {"PATH": f"{PYTHON.parent}:{os.environ['PATH']}"}  # it starts gunicorn by name
    with mlflow_server(tmp_path_factory.mktemp("server"), env=path, python=PYTHON) as uri:
        assert requests.get(f"{uri}/version").text.startswith("3.1.")
        with using_store(uri) as client:
            yield client


def printed(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def test_an_address_follows_the_champion_and_is_audited_and_spared_by_prune(server, tmp_path):
    for seed in (0, 1):
        tiny.log(tiny.network(seed), register="fraud")
    assert printed("convert", "models:/fraud/1", "--no-publish")["exports"][0]["model_uri"] is None
    assert server.get_model_version("fraud", 1).tags == {}

    (first,) = printed("convert", "models:/fraud/1", "--register", "{name}-{label}")["exports"]
    assert first["registered_as"] == "models:/fraud-onnx/1"
    assert not first["warnings"]
    (rules := tmp_path / "rules.yaml").write_text(RULES)
    for version, seed in ((2, 1), (1, 0)):
        server.set_registered_model_alias("fraud", "champion", version)
        cli("watch", "--rules", rules, "--once")
        tiny.assert_answers("models:/fraud-onnx@champion", seed)

    assert first["model_uri"] in json.dumps(printed("audit", "fraud"))
    second, _ = (
        printed("convert", "models:/fraud/1", "--set", f"onnx.opset={opset}")["exports"][0]
        for opset in (19, 20)
    )
    assert second["model_uri"] in json.dumps(printed("prune", "--older-than", 0, "--yes"))
    experiments = [own.experiment_id for own in server.search_experiments()]
    left = [f"models:/{model.model_id}" for model in server.search_logged_models(experiments)]
    assert first["model_uri"] in left and second["model_uri"] not in left
    tiny.assert_answers("models:/fraud-onnx@champion")


def test_a_server_without_webhooks_is_named_as_the_cause(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPORT_WEBHOOK_SECRET", "a secret for tests")
    done = cli("register-webhook", "http://127.0.0.1:8765/webhook", status=2)
    assert "MLflow 3.3" in done.stderr
