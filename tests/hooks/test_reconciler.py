"""The reconciler on a real SQLite store, with the workers' steps run inline."""

import json
import threading
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from mlflow import MlflowClient, MlflowException

import mlflow_export
from mlflow_export.cli import watch
from mlflow_export.hooks import job, logs, plan, reconciler, rules
from mlflow_export.hooks.api import reconcile
from mlflow_export.hooks.state import parse_state
from mlflow_export.hooks.watcher import Watcher
from mlflow_export.pipeline import run as pipeline
from mlflow_export.tracking import claims
from mlflow_export.tracking.store import Store
from tests.hooks.support.registry import (
    CHAMPION,
    EVER,
    PRODUCTION,
    add_version,
    as_garbage,
    as_unknown_flavor,
    export_runs,
    exports_of,
    factor_of,
    link_of,
    status_of,
    tags_of,
    write_rules,
)
from tests.support.commands import run
from tests.support.stores import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]

ROOT = Path(__file__).parents[2]


@pytest.fixture
def champions(tmp_path):
    return write_rules(tmp_path, {"model": "*", "when": CHAMPION})


@pytest.fixture
def in_mid_export(monkeypatch):
    """Has the given function called in the next export, once the source is downloaded."""
    actions, record = [], pipeline.record_source

    def record_source(*arguments):
        if actions:
            actions.pop()()
        return record(*arguments)

    monkeypatch.setattr(pipeline, "record_source", record_source)
    return actions.append


def statuses(results):
    return {(r.source.uri, export.label): export.status for r in results for export in r.exports}


def test_each_kind_of_rule_exports_its_versions_and_no_others(store, tmp_path):
    older, newer = (add_version(store, "fraud-eu", n, stage="Production") for n in (2, 3))
    champion = add_version(store, "churn", 4, alias="champion")
    others = [
        add_version(store, "fraud-eu", stage="Staging"),
        add_version(store, "churn", alias="challenger"),
        add_version(store, "other", alias="champion", stage="Production"),
        add_version(store, "new"),
    ]
    recent = add_version(store, "new", 5)
    since = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(recent.creation_timestamp // 1000))
    path = write_rules(
        tmp_path,
        {"model": "fraud-*", "when": PRODUCTION},
        {"model": "churn", "when": CHAMPION},
        {
            "model": "new",
            "when": {"created_since": f"{since}.{recent.creation_timestamp % 1000:03}"},
        },
    )
    results = reconcile(path)
    assert len(results) == 4 and all(result.ok and result.run_id for result in results)
    for factor, version in enumerate((older, newer, champion, recent), 2):
        assert factor_of(store, link_of(store, version)) == factor
        assert status_of(store, version).startswith(f"verified: {link_of(store, version)} ")
    assert not any(tags_of(store, version) for version in others)


def test_a_second_pass_reports_the_same_and_does_nothing(store, champions, monkeypatch):
    version = add_version(store, "m", alias="champion")
    (first,) = reconcile(champions)
    monkeypatch.delattr(MlflowClient, "get_model_version")
    (second,) = reconcile(champions)
    assert (second["onnx"].model_uri, second["onnx"].reused) == (first["onnx"].model_uri, True)
    assert second.run_id is None and len(export_runs(store, version)) == 1


def test_a_version_shows_that_it_is_running_and_has_no_link_yet(store, champions, in_mid_export):
    version, seen = add_version(store, "m", alias="champion"), {}
    in_mid_export(lambda: seen.update(tags_of(store, version)))
    reconcile(champions)
    assert list(seen) == ["export_status_onnx"] and seen["export_status_onnx"].startswith("running")


def test_a_changed_rule_exports_again_and_the_first_rule_decides_a_label(store, tmp_path):
    version = add_version(store, "m", alias="champion")
    plain = {"model": "m", "when": CHAMPION}
    tighter = plain | {"set": {"check.rtol": 1e-5}}
    links = []
    for rules_in_order in ([plain], [tighter, plain], [plain, tighter]):
        reconcile(write_rules(tmp_path, *rules_in_order))
        links.append(link_of(store, version))
    assert links[0] == links[2] != links[1] and len(exports_of(store, version)) == 2


def test_an_export_made_by_hand_is_linked_and_a_removed_link_is_restored(store, champions):
    version = add_version(store, "m", alias="champion")
    by_hand = mlflow_export.export(version.source)["onnx"].model_uri
    for _ in range(2):
        assert reconcile(champions)[0]["onnx"].reused
        assert link_of(store, version) == by_hand
        store.delete_model_version_tag("m", "1", "mlflow_export_onnx")


def test_an_inherited_pointer_counts_only_if_its_key_fits(store, tmp_path):
    path = write_rules(
        tmp_path,
        {"model": "strict", "when": EVER, "set": {"check.rtol": 1e-5}},
        {"model": "unfit", "when": EVER, "samples": "rules.yaml"},
        {"model": "*", "when": EVER},
    )
    original = add_version(store, "m", 2)
    reconcile(path)
    same, strict, unfit = (
        store.copy_model_version("models:/m/1", name) for name in ("same", "strict", "unfit")
    )
    inherited = tags_of(store, original)
    impostor = add_version(store, "impostor", 7, tags=inherited)
    hopeless = add_version(store, "hopeless", damage=as_unknown_flavor, tags=inherited)
    reconcile(path)
    assert link_of(store, same) == link_of(store, original) != link_of(store, strict)
    assert not export_runs(store, same) and factor_of(store, link_of(store, strict)) == 2
    assert factor_of(store, link_of(store, impostor)) == 7
    assert link_of(store, hopeless) is None and link_of(store, unfit) is None


def test_an_alias_that_moves_during_an_export_leaves_each_version_its_own(
    store, champions, in_mid_export
):
    first, second = add_version(store, "m", 2, alias="champion"), add_version(store, "m", 3)
    in_mid_export(lambda: store.set_registered_model_alias("m", "champion", second.version))
    reconcile(champions)
    assert factor_of(store, link_of(store, first)) == 2 and link_of(store, second) is None
    reconcile(champions)
    assert factor_of(store, link_of(store, second)) == 3


def test_a_version_that_loses_its_alias_while_it_waits_is_not_exported(
    store, champions, in_mid_export
):
    waiting = add_version(store, "waiting", alias="champion")
    add_version(store, "newest", alias="champion")
    in_mid_export(lambda: store.delete_registered_model_alias("waiting", "champion"))
    assert statuses(reconcile(champions)) == {("models:/newest/1", "onnx"): "verified"}
    assert not tags_of(store, waiting)


def test_nothing_is_published_for_a_version_deleted_during_its_export(
    store, champions, in_mid_export
):
    version = add_version(store, "m", alias="champion")
    in_mid_export(lambda: store.delete_model_version("m", "1"))
    assert reconcile(champions) == [] and exports_of(store, version) == []


def test_a_name_deleted_and_created_again_gets_the_new_models_export(
    store, champions, in_mid_export
):
    def create_again():
        store.delete_registered_model("m")
        add_version(store, "m", 9, alias="champion")

    version = add_version(store, "m", 2, alias="champion")
    in_mid_export(create_again)
    reconcile(champions)
    assert not tags_of(store, version)
    reconcile(champions)
    assert factor_of(store, link_of(store, version)) == 9


def test_an_unsupported_model_is_tried_again_only_when_something_changes(
    store, champions, monkeypatch
):
    add_version(store, "good", alias="champion")
    bad = add_version(store, "bad", alias="champion", damage=as_unknown_flavor)
    expected = {("models:/bad/1", "onnx"): "unsupported", ("models:/good/1", "onnx"): "verified"}
    assert statuses(reconcile(champions)) == statuses(reconcile(champions)) == expected
    assert (
        "no converter for the flavor" in status_of(store, bad) and len(export_runs(store, bad)) == 1
    )
    assert export_runs(store, bad)[0].info.run_id in status_of(store, bad)
    with monkeypatch.context() as upgraded:
        upgraded.setattr(rules, "_converters", lambda packages: {"onnx": "99"})
        reconcile(champions)
        reconcile(champions)
    reconcile(champions)  # a watcher that has not been upgraded yet
    assert len(export_runs(store, bad)) == 2
    store.delete_model_version_tag("bad", "1", "export_status_onnx")
    reconcile(champions)
    assert len(export_runs(store, bad)) == 3


def test_a_failure_names_its_log_and_is_retried_with_back_off(store, champions, monkeypatch):
    version = add_version(store, "m", alias="champion", damage=as_garbage)
    monkeypatch.setattr(job, "MODEL_FAULT", job.BackOff(1000, 10_000))
    waits = []
    for attempt in (1, 2, 3):
        with monkeypatch.context() as later:
            later.setattr(plan, "time", type("Clock", (), {"time": lambda: 2**40}))
            reconcile(champions)
        assert reconcile(champions)[0]["onnx"].status == "failed"
        state = parse_state(status_of(store, version))
        assert state.attempts == len(export_runs(store, version)) == attempt
        waits.append(round(state.retry_at - time.time(), -3))
    assert waits == [1000, 4000, 10_000]
    run_id = export_runs(store, version)[0].info.run_id
    assert f"logs/source.log in run {run_id}" in state.text
    assert "logs/source.log" in [file.path for file in store.list_artifacts(run_id, "logs")]


def test_a_version_whose_files_are_gone_fails_without_stopping_the_others(store, champions):
    add_version(store, "good", alias="champion")
    store.create_registered_model("lost")
    lost = store.create_model_version("lost", str(champions.parent / "nowhere"))
    store.set_registered_model_alias("lost", "champion", "1")
    assert list(statuses(reconcile(champions)).values()) == ["verified", "failed"]
    assert "no MLmodel file" in status_of(store, lost)


def test_jobs_export_several_models_at_once(store, champions, in_mid_export):
    both = threading.Barrier(2, timeout=120)
    for name in "ab":
        add_version(store, name, alias="champion")
        in_mid_export(both.wait)
    assert [result.ok for result in reconcile(champions, jobs=2)] == [True, True]


def test_a_model_in_another_watchers_hands_is_waited_for(store, champions, monkeypatch):
    monkeypatch.setattr(reconciler, "_POSTPONE_SECONDS", 0.1)
    free, taken = (add_version(store, name, alias="champion") for name in ("free", "taken"))
    with claims.claimed(Store(), taken.source.removeprefix("models:/"), print):
        (thread := threading.Thread(target=reconcile, args=[champions], daemon=True)).start()
        wait_for(lambda: link_of(store, free), "the other export")
        assert thread.is_alive() and not tags_of(store, taken)
    thread.join(180)
    assert link_of(store, taken)


def test_a_watcher_that_was_taken_for_dead_publishes_nothing(
    store, champions, in_mid_export, monkeypatch
):
    def be_overtaken():
        with monkeypatch.context() as expired:
            expired.setattr(claims, "LEASE_SECONDS", 0)
            reconcile(champions)

    monkeypatch.setattr(reconciler, "_POSTPONE_SECONDS", 0)
    version = add_version(store, "m", alias="champion")
    in_mid_export(be_overtaken)
    assert reconcile(champions)[0].ok
    assert exports_of(store, version) == [link_of(store, version)]


def test_a_dead_watchers_mark_is_cleared_when_no_rule_applies_any_more(store, champions):
    mark = "running: on a at b [stamp=00 attempts=1 claim=abcdef]"
    version = add_version(store, "m", tags={"export_status_onnx": mark})
    assert reconcile(champions) == [] and not tags_of(store, version)


def watching(path, interval=3600):
    return Watcher(reconciler.Reconciler(rules.RulesFile(path)), interval)


def is_idle(watcher, sweeps=1):
    health = watcher.health()
    return health["sweeps"] >= sweeps and not any(health["queue"].values())


@pytest.mark.parametrize("name", ['it\'s "100%" a\\b', "modèle_1.0 [eu]"])
def test_a_hint_finds_a_model_of_any_name_and_decides_nothing(store, champions, name):
    with (watcher := watching(champions)).running():
        wait_for(lambda: is_idle(watcher), "the first sweep")
        unpromoted = add_version(store, name)
        version = add_version(store, name, alias="champion")
        watcher.wake(name)
        wait_for(lambda: status_of(store, version).startswith("verified"), "the export")
    assert watcher.health()["sweeps"] == 1 and not tags_of(store, unpromoted)


def test_a_running_watcher_follows_its_rules_file_and_outlives_a_bad_one(store, tmp_path):
    version = add_version(store, "m", alias="champion")
    path = write_rules(tmp_path, {"model": "other", "when": CHAMPION})
    with (watcher := watching(path, 0.1)).running():
        path.write_text("version: [")
        wait_for(lambda: watcher.health()["status"] == "degraded", "the complaint")
        write_rules(tmp_path, {"model": "m", "when": CHAMPION})
        wait_for(lambda: link_of(store, version), "the export")
        assert watcher.health()["status"] == "ok"


def test_a_registry_that_takes_no_tags_is_not_worked_over_at_each_sweep(
    store, champions, monkeypatch, caplog
):
    def refuse(*_):
        raise MlflowException("Permission denied", error_code=1004)

    caplog.set_level("WARNING")  # libraries that other tests use change the root logger's level
    good = add_version(store, "good", alias="champion")
    bad = add_version(store, "bad", alias="champion", damage=as_unknown_flavor)
    monkeypatch.setattr(MlflowClient, "set_model_version_tag", refuse)
    with (watcher := watching(champions, 0.1)).running():
        wait_for(lambda: is_idle(watcher), "the exports")
        sweeps = watcher.health()["sweeps"]
        wait_for(lambda: is_idle(watcher, sweeps + 3), "more sweeps")
    assert len(exports_of(store, good)) == len(export_runs(store, bad)) == 1
    assert watcher.health()["last_sweep"]["due"] == 0 and "right to edit" in caplog.text


@pytest.fixture
def run_watch(champions, monkeypatch):
    monkeypatch.setattr(logs, "log_to_stderr", lambda as_json: None)
    return lambda *flags: CliRunner().invoke(watch.command, ["--rules", str(champions), *flags])


def test_a_dry_run_says_what_and_why_and_writes_nothing(store, champions, run_watch):
    add_version(store, "done", alias="champion")
    reconcile(champions)
    store.copy_model_version("models:/done/1", "copy")
    store.set_registered_model_alias("copy", "champion", "1")
    new = add_version(store, "new", alias="champion")
    steps = json.loads(run_watch("--dry-run", "--json").stdout)
    assert [step["action"] for step in steps] == ["link", "none", "export"]
    assert "it has the alias champion; it has no export" in run_watch("--dry-run").stdout
    assert not tags_of(store, new) and not export_runs(store, new)


def test_once_exits_with_1_while_an_export_is_not_verified(store, run_watch):
    add_version(store, "good", alias="champion")
    done = run_watch("--once")
    assert done.exit_code == 0 and "1 of 1 exports are verified" in done.stdout
    add_version(store, "bad", alias="champion", damage=as_unknown_flavor)
    done = run_watch("--once")
    assert done.exit_code == 1 and "no converter for the flavor" in done.stdout
    printed = json.loads(run_watch("--once", "--json").stdout)
    assert [result["exports"][0]["status"] for result in printed] == ["unsupported", "verified"]


def test_mlflow_run_reconciles_by_rules_in_the_callers_folder(store, champions):
    version = add_version(store, "m", alias="champion")
    by_hand = mlflow_export.export(version.source)["onnx"].model_uri
    command = ("mlflow", "run", ROOT, "-e", "reconcile", "--env-manager=local")
    done = run(*command, f"-Prules={champions.name}", cwd=champions.parent)
    assert "1 of 1 exports are verified" in done.stdout and link_of(store, version) == by_hand
