"""The watcher notices exports that were deleted or have lost files, at a bounded cost."""

import collections

import pytest
from mlflow import MlflowClient, MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED

from mlflow_export.hooks import losses
from mlflow_export.hooks.api import reconcile
from mlflow_export.hooks.preview import preview
from mlflow_export.hooks.reconciler import Reconciler
from mlflow_export.hooks.rules import RulesFile
from mlflow_export.hooks.watcher import Watcher
from mlflow_export.tracking import census
from tests.hooks.support.registry import EVER, add_version, factor_of, link_of, write_rules
from tests.support.older import folder_of, logged
from tests.support.stores import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


@pytest.fixture
def rules(tmp_path, monkeypatch):
    monkeypatch.setattr(losses, "_REST", 0)
    return write_rules(tmp_path, {"model": "m", "when": EVER})


@pytest.fixture
def version(store, rules):
    added = add_version(store, "m", 3)
    assert reconcile(rules)[0].ok
    return added


def refuse(*_, **__):
    raise MlflowException("Permission denied", PERMISSION_DENIED)


def delete(store, uri):
    store.delete_logged_model(uri.removeprefix("models:/"))


def test_each_kind_of_loss_is_shown_by_a_dry_run_and_mended_by_one_pass(store, rules, version):
    for cause, lose in {
        "it was deleted": lambda uri: delete(store, uri),
        "model.onnx is gone": lambda uri: (folder_of(store, uri) / "model.onnx").unlink(),
        "experiment 'models'": lambda uri: store.delete_experiment(
            logged(store, uri).experiment_id
        ),
    }.items():
        lose(before := link_of(store, version))
        (step,) = preview(RulesFile(rules).rules)
        assert step.action == "export" and cause in step.why
        assert reconcile(rules)[0]["onnx"].model_uri == link_of(store, version) != before
        assert factor_of(store, link_of(store, version)) == 3
    assert reconcile(rules)[0].run_id is None


def test_a_running_watcher_exports_a_deleted_export_again(store, rules, version):
    before = link_of(store, version)
    with (watcher := Watcher(Reconciler(RulesFile(rules)), 0.3)).running():
        wait_for(lambda: watcher.health()["sweeps"], "a sweep")
        delete(store, before)
        wait_for(lambda: link_of(store, version) not in (None, before), "the new export")
    assert factor_of(store, link_of(store, version)) == 3


def test_a_refusal_means_deleted_only_where_the_exports_run_shows(
    store, rules, version, monkeypatch
):
    delete(store, link_of(store, version))
    monkeypatch.setattr(MlflowClient, "get_logged_model", refuse)  # as basic auth does
    assert Reconciler(RulesFile(rules)).look()["due"] == 1
    search = MlflowClient.search_experiments
    monkeypatch.setattr(
        MlflowClient,
        "search_experiments",
        lambda client, **keywords: search(client, filter_string="name != 'models'", **keywords),
    )
    assert Reconciler(RulesFile(rules)).look()["due"] == 0


def test_a_store_that_does_not_answer_loses_nothing(store, rules, version, monkeypatch, caplog):
    monkeypatch.setattr(MlflowClient, "search_logged_models", lambda *_, **__: 1 / 0)
    reconciler = Reconciler(RulesFile(rules))
    assert [reconciler.look()["due"] for _ in range(2)] == [0, 0]
    assert caplog.text.count("Exports count as whole") == 1


def test_sweeps_look_into_a_few_exports_each_and_reach_all_in_turn(store, monkeypatch):
    links, asked = losses.Links(), collections.Counter()
    links.versions = {f"models:/m-{number}": [] for number in range(60)}
    monkeypatch.setattr(losses, "_REST", 0)
    monkeypatch.setattr(census.Census, "loss_of", lambda _, uri, __: asked.update([uri]))
    search = losses.Losses(losses.Store()).search
    assert not search(links) and asked.total() == 10
    assert not any(search(links) for _ in range(5)) and asked.keys() == links.versions.keys()
