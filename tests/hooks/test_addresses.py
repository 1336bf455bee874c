"""A rule's `register`, on a real SQLite store, with the workers' steps run inline."""

import json
import threading

import mlflow
import pytest
from click.testing import CliRunner
from mlflow import MlflowClient, MlflowException

import mlflow_export
from mlflow_export import UsageError
from mlflow_export.cli import watch
from mlflow_export.hooks import logs, rules
from mlflow_export.hooks.api import reconcile
from mlflow_export.hooks.reconciler import Reconciler
from mlflow_export.hooks.watcher import Watcher
from mlflow_export.pipeline import run as pipeline
from mlflow_export.tracking import addresses
from tests.hooks.support.registry import (
    CHAMPION,
    EVER,
    PRODUCTION,
    ROWS,
    add_version,
    as_unknown_flavor,
    link_of,
    promote,
    registered,
    status_of,
    tags_of,
    write_rules,
)
from tests.support.older import make_older, with_other_weights
from tests.support.stores import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]

NAME = "{name}-{label}"
BEHIND = "export_behind_onnx_champion"
ADDRESS = "models:/fraud-onnx@champion"


@pytest.fixture
def champions(tmp_path):
    return write_rules(tmp_path, {"model": "fraud*", "when": CHAMPION, "register": NAME})


def served(uri=ADDRESS):
    """What the model that MLflow loads for `uri` multiplies by."""
    return float((mlflow.pyfunc.load_model(uri).predict(ROWS)["y"] / ROWS).mean())


def aliases(client):
    return {name: int(n) for name, n in client.get_registered_model("fraud-onnx").aliases.items()}


def notice(client):
    return client.get_registered_model("fraud-onnx").tags.get(BEHIND)


def dry_run(path, monkeypatch):
    monkeypatch.setattr(logs, "log_to_stderr", lambda as_json: None)
    done = CliRunner().invoke(watch.command, ["--rules", str(path), "--dry-run", "--json"])
    return [(row["action"], row.get("address")) for row in json.loads(done.stdout)]


def test_alias_follows_promotion_refusal_and_rollback(store, champions, monkeypatch):
    first = add_version(store, "fraud", 2, alias="champion")
    assert dry_run(champions, monkeypatch) == [
        ("export", None),
        ("register", "models:/fraud-onnx"),
        ("move", ADDRESS),
    ]
    (result,) = reconcile(champions)
    assert (result["onnx"].registered_as, served()) == ("models:/fraud-onnx/1", 2)
    add_version(store, "fraud", 3, alias="champion")
    assert [result.source.uri for result in reconcile(champions)] == ["models:/fraud/2"]
    assert (served(), notice(store)) == (3, None)

    refused = add_version(store, "fraud", alias="champion", damage=as_unknown_flavor)
    assert not reconcile(champions)[0].ok
    assert served() == 3
    assert notice(store) == tags_of(store, refused)[BEHIND]
    assert "stays on version 2" in notice(store)
    assert "models:/fraud/3 has no verified export: unsupported" in notice(store)

    monkeypatch.setattr(pipeline, "record_source", None)
    store.set_registered_model_alias("fraud", "champion", first.version)
    assert dry_run(champions, monkeypatch) == [("none", None), ("move", ADDRESS)]
    assert reconcile(champions)[0].ok
    assert (served(), notice(store), tags_of(store, refused).get(BEHIND)) == (2, None, None)

    store.delete_registered_model_alias("fraud", "champion")
    assert reconcile(champions) == []
    assert served() == 2 and "no version of models:/fraud has that alias" in notice(store)
    assert registered(store, "fraud-onnx") == ["models:/fraud/1", "models:/fraud/2"]
    assert [model.name for model in store.search_registered_models()] == ["fraud", "fraud-onnx"]


def test_rollback_overtakes_a_conversion_whose_late_end_takes_no_alias(
    store, champions, monkeypatch
):
    add_version(store, "fraud", 2, alias="champion")
    reconcile(champions)
    add_version(store, "fraud", 3)
    mlflow_export.export("models:/fraud/2")  # which leaves no status tag
    add_version(store, "fraud", 4, alias="champion")
    reconcile(champions)
    started, go_on, record = threading.Event(), threading.Event(), pipeline.record_source

    def slowly(*arguments):
        started.set()
        assert go_on.wait(120)
        return record(*arguments)

    monkeypatch.setattr(pipeline, "record_source", slowly)
    slow = add_version(store, "fraud", 5, alias="champion")
    reconciler = Reconciler(rules.RulesFile(champions))
    with (watcher := Watcher(reconciler, 3600)).running():
        assert started.wait(120)
        assert "models:/fraud/4 is yet to be exported" in wait_for(
            lambda: notice(store), "a notice"
        )
        for source, number in [(1, 1), (2, 3)]:
            store.set_registered_model_alias("fraud", "champion", source)
            watcher.wake("fraud")
            wait_for(lambda n=number: aliases(store) == {"champion": n}, "the rollback", 60)
        go_on.set()
        assert reconciler.backlog.wait_until_done(120)
    assert status_of(store, slow).startswith("verified")
    assert reconcile(champions)[0].ok
    assert (served(), notice(store)) == (3, None)


def test_stage_resolves_to_the_export_of_what_the_sources_does(store, tmp_path):
    path = write_rules(
        tmp_path,
        {"model": "fraud", "when": PRODUCTION, "register": NAME},
        {"model": "fraud", "when": {"stage": "Staging"}, "register": NAME},
    )

    def after_a_pass():
        reconcile(path)
        return served("models:/fraud-onnx/Production")

    first, second = (
        add_version(store, "fraud", 2),
        add_version(store, "fraud", 3, stage="Production"),
    )
    assert after_a_pass() == 3
    promote(store, first)  # its export gets the higher number
    assert after_a_pass() == 3
    promote(store, second, "Staging")
    assert (after_a_pass(), served("models:/fraud-onnx/Staging")) == (2, 3)
    promote(store, second)
    promote(store, first, "Staging")
    assert (after_a_pass(), served("models:/fraud-onnx/Staging")) == (3, 2)
    add_version(store, "fraud", stage="Production", damage=as_unknown_flavor)
    promote(store, second, "Staging")
    assert after_a_pass() == 3
    assert registered(store, "fraud-onnx") == ["models:/fraud/2", "models:/fraud/1"]


def test_adding_register_converts_nothing_and_then_sweeps_are_idle(store, tmp_path, monkeypatch):
    rule = {"model": "fraud*", "when": EVER}
    versions = [add_version(store, "fraud", factor) for factor in (2, 3, 4)]
    reconcile(write_rules(tmp_path, rule))
    before = [tags_of(store, version) for version in versions]
    monkeypatch.setattr(pipeline, "record_source", None)
    path = write_rules(tmp_path, rule | {"register": "serve-{name}"})
    assert [result["onnx"].registered_as[-1] for result in reconcile(path)] == ["1", "2", "3"]
    assert [tags_of(store, version) for version in versions] == before
    assert served("models:/serve-fraud/latest") == 4

    writes = [name for name in dir(MlflowClient) if name.startswith(("set_", "create_", "log_"))]
    for name in [*writes, "get_model_version", "get_registered_model"]:
        monkeypatch.setattr(MlflowClient, name, None)
    assert [result["onnx"].registered_as[-1] for result in reconcile(path)] == ["1", "2", "3"]


def test_peoples_changes_to_the_address_are_mended_or_left_alone(store, champions):
    source = add_version(store, "fraud", 2, alias="champion")
    reconcile(champions)
    add_version(store, "fraud-onnx", 9, alias="champion")
    store.copy_model_version("models:/fraud-onnx/1", "fraud-onnx")
    store.set_registered_model_alias("fraud-onnx", "mine", 2)
    assert [result.source.uri for result in reconcile(champions)] == ["models:/fraud/1"]
    assert aliases(store) == {"champion": 1, "mine": 2}
    assert len(registered(store, "fraud-onnx")) == 3

    store.delete_model_version("fraud-onnx", 1)
    assert reconcile(champions)[0]["onnx"].registered_as == "models:/fraud-onnx/4"
    store.rename_registered_model("fraud-onnx", "fraud-old")
    assert [result["onnx"].registered_as for result in reconcile(champions)] == [
        "models:/fraud-onnx/1"
    ]
    assert served() == 2

    store.delete_registered_model("fraud-onnx")
    store.create_registered_model("fraud-onnx")
    (result,) = reconcile(champions)
    assert not result.ok and "did not create" in result["onnx"].error
    assert "did not create" in tags_of(store, source)[BEHIND]
    assert (registered(store, "fraud-onnx"), notice(store)) == ([], None)


def test_alias_does_not_rest_on_a_deleted_or_wrong_export(store, champions):
    first = add_version(store, "fraud", 2, alias="champion")
    reconcile(champions)
    store.delete_logged_model(link_of(store, first).removeprefix("models:/"))
    assert reconcile(champions)[0].ok
    assert (aliases(store), served(), notice(store)) == ({"champion": 2}, 2, None)

    make_older(store, link_of(store, first), with_other_weights)
    store.set_model_version_tag("fraud", 1, "export_status_onnx", "")
    assert reconcile(champions, recheck=True)[0].ok
    assert (aliases(store), served(), notice(store)) == ({"champion": 3}, 2, None)
    assert (
        "failed a recheck" in store.get_model_version("fraud-onnx", 2).tags["export_check_failed"]
    )

    add_version(store, "fraud", alias="champion", damage=as_unknown_flavor)
    reconcile(champions)
    wrong = link_of(store, first).removeprefix("models:/")
    store.set_logged_model_tags(wrong, {"export_check_failed": "It differs."})
    store.finalize_logged_model(wrong, "FAILED")
    reconcile(champions)
    assert aliases(store) == {} and "leads nowhere" in notice(store)


def test_failed_move_is_reported_and_two_watchers_then_agree(store, champions, monkeypatch):
    def refuse(*arguments):
        raise MlflowException("The registry is read-only.")

    add_version(store, "fraud", 2, alias="champion")
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "set_registered_model_alias", refuse)
        (result,) = reconcile(champions)
    assert not result.ok and "read-only" in result["onnx"].error
    assert "could not be moved" in notice(store)

    add_version(store, "fraud", 3, alias="champion")
    monkeypatch.setattr(addresses, "remove_twin", None)
    callers = [threading.Thread(target=reconcile, args=(champions,)) for _ in range(2)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert registered(store, "fraud-onnx") == ["models:/fraud/1", "models:/fraud/2"]
    assert (served(), notice(store)) == (3, None)


def test_label_that_an_earlier_rule_makes_otherwise_is_not_registered(store, tmp_path):
    add_version(store, "fraud", alias="champion")
    rule = {"model": "fraud", "when": CHAMPION}
    path = write_rules(tmp_path, rule | {"set": {"onnx.opset": 19}}, rule | {"register": NAME})
    assert "Set onnx.variant" in reconcile(path)[0]["onnx"].error
    assert registered(store, "fraud-onnx") == []


def test_rule_whose_models_would_share_an_address_is_refused_with_its_line(tmp_path):
    path = write_rules(tmp_path, {"model": "fraud*", "when": EVER, "register": "fast"})
    with pytest.raises(UsageError, match=r"line 9: Cannot register under 'fast'"):
        rules.read_rules(path)
    for name in ("{name}-onnx", "{name}"):
        path.write_text(
            f"version: 1\nrules:\n- model: a\n  when: {{alias: b}}\n  register: {name}\n"
        )
        with pytest.raises(UsageError, match=r"line 5: .* in quotes"):
            rules.read_rules(path)
