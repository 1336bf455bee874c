"""A dry run says what the watcher then does, and rules that match nothing are pointed out."""

import pickle

import mlflow
import pytest
from sklearn.linear_model import LinearRegression

import mlflow_export
from mlflow_export.hooks.api import reconcile
from mlflow_export.hooks.preview import preview
from mlflow_export.hooks.reconciler import Reconciler
from mlflow_export.hooks.rules import RulesFile
from tests.hooks.support.registry import CHAMPION, EVER, PRODUCTION, add_version, write_rules
from tests.support import tiny

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


def test_a_dry_run_foretells_each_reuse(store, tmp_path):
    (files := tmp_path / "files").mkdir()
    tiny.save(files / "plain.onnx")
    mlflow.onnx.save_model(tiny.network(1), files / "folder", pip_requirements=[])
    model = LinearRegression().fit(tiny.ROWS, tiny.ROWS[:, 0])
    (files / "loose.pkl").write_bytes(pickle.dumps(model))
    with mlflow.start_run() as run:
        mlflow.log_artifacts(files)
    logged = add_version(store, "first").source
    sources = [logged, *(f"{run.info.artifact_uri}/{path.name}" for path in files.iterdir())]
    rules = write_rules(tmp_path, {"model": "m", "when": EVER})
    store.create_registered_model("m")
    mlflow_export.export(logged)
    for copies, exports in ((2, 3), (1, 0)):
        for source in sources * copies:
            store.create_model_version("m", source, None if source == logged else run.info.run_id)
        said = {step.model: step.action for step in preview(RulesFile(rules).rules)}
        reused = {result.source.uri: result["onnx"].reused for result in reconcile(rules)}
        assert {uri: action != "export" for uri, action in said.items()} == reused
        assert list(said.values()).count("export") == exports


def test_a_rule_that_matches_nothing_is_warned_of_once_with_its_cause(store, tmp_path, caplog):
    add_version(store, "fraud", alias="champion")
    rules = RulesFile(
        write_rules(
            tmp_path,
            {"model": "fraud", "when": CHAMPION},
            {"model": "f*", "when": CHAMPION},
            {"model": "fruad", "when": CHAMPION},
            {"model": "churn-*", "when": EVER},
            {"model": "fraud", "when": {"alias": "champoin"}},
            {"model": "fraud", "when": PRODUCTION},
        )
    )
    reconciler = Reconciler(rules)
    for look in (lambda: [reconciler.look() for _ in range(2)], lambda: preview(rules.rules)):
        caplog.clear()
        look()
        warned = [record.message for record in caplog.records if record.levelname == "WARNING"]
        assert [message.partition("matches nothing: ")[2] for message in warned] == [
            "no registered model that the watcher may see has the name 'fruad'. "
            "Did you mean 'fraud'?",
            "no registered model that the watcher may see has a name that fits 'churn-*'.",
            "no version of 'fraud' has the alias champoin. Did you mean 'champion'?",
            "no version of 'fraud' is in Production.",
        ]
