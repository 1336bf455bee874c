"""The watcher, and exports that passed an earlier revision of the check."""

import json
import re
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from mlflow import MlflowClient

import mlflow_export
from mlflow_export.cli import watch
from mlflow_export.hooks import logs, plan
from mlflow_export.records.manifest import CHECK_REVISION
from tests.hooks.support.registry import (
    EVER,
    add_version,
    as_garbage,
    factor_of,
    link_of,
    status_of,
    tags_of,
    write_rules,
)
from tests.support import planted
from tests.support.older import folder_of, logged, make_older, with_other_weights

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


@pytest.fixture
def rules(tmp_path):
    return write_rules(tmp_path, {"model": "*", "when": EVER})


def older(store, rules, name, fault=None):
    version = add_version(store, name)
    mlflow_export.reconcile(rules)
    return version, make_older(store, link_of(store, version), fault)


def sweep(rules, **keywords):
    results = mlflow_export.reconcile(rules, **keywords)
    return {result.source.uri.split("/")[1]: result["onnx"] for result in results}


def actions(rules, *flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logs, "log_to_stderr", lambda as_json: None)
        done = CliRunner().invoke(watch.command, ["--rules", rules, "--dry-run", "--json", *flags])
    return [step["action"] for step in json.loads(done.stdout)]


def test_older_exports_are_left_alone_even_for_a_new_copy(store, rules):
    version, wrong = older(store, rules, "wrong", with_other_weights)
    before = tags_of(store, version)
    store.copy_model_version("models:/wrong/1", "copy")
    assert actions(rules) == ["link", "none"]
    assert [entry.model_uri for entry in sweep(rules).values()] == [wrong] * 2
    assert tags_of(store, version) == before
    assert actions(rules, "--recheck") == ["recheck"] * 2


def test_recheck_keeps_the_right_rebuilds_the_wrong_and_is_then_idle(store, rules, monkeypatch):
    _, right = older(store, rules, "right")
    version, wrong = older(store, rules, "wrong", with_other_weights)
    copy = store.copy_model_version("models:/wrong/1", "copy")
    entries = sweep(rules, recheck=True)
    assert entries["right"].model_uri == right
    assert logged(store, right).tags["export_check_revision"] == str(CHECK_REVISION)
    assert link_of(store, version) == link_of(store, copy) == entries["wrong"].model_uri != wrong
    assert factor_of(store, link_of(store, version)) == 2
    for method in ("get_logged_model", "get_model_version", "search_logged_models"):
        monkeypatch.delattr(MlflowClient, method)
    assert all(entry.ok for entry in sweep(rules, recheck=True).values())
    assert actions(rules, "--recheck") == ["none"] * 3


def test_refused_rebuild_unlinks_the_version(store, rules, monkeypatch):
    version, wrong = older(store, rules, "wrong", with_other_weights)
    planted.plant(monkeypatch, "onnx", planted.onnx_with_other_weights)
    assert sweep(rules, recheck=True)["wrong"].status == "mismatch"
    assert link_of(store, version) is None and status_of(store, version).startswith("mismatch")
    assert logged(store, wrong).status == "FAILED"
    assert actions(rules, "--recheck") == ["none"]


def test_recheck_that_cannot_run_leaves_the_version_verified_and_waits(store, rules, monkeypatch):
    version, uri = older(store, rules, "model")
    source = folder_of(store, version.source)
    content = (source / "model.onnx").read_bytes()
    as_garbage(source)
    assert sweep(rules, recheck=True)["model"].status == "failed"
    assert link_of(store, version) == uri and status_of(store, version).startswith("verified")
    assert sweep(rules)["model"].model_uri == uri
    (source / "model.onnx").write_bytes(content)
    assert "is tried again at" in sweep(rules, recheck=True)["model"].error
    monkeypatch.setattr(plan, "time", SimpleNamespace(time=lambda: time.time() + 100))
    assert sweep(rules, recheck=True)["model"].check.revision == CHECK_REVISION


def test_the_first_releases_watcher_still_reads_the_status(store, rules):
    version = add_version(store, "model")
    mlflow_export.reconcile(rules)
    form = r"verified: models:/m-\w+ \[stamp=\w+( setups=[\w,]+)?\]"
    assert re.fullmatch(form, status_of(store, version))
