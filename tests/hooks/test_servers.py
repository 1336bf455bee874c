"""The watcher as a process, against `mlflow server` on SQLite, and on PostgreSQL, S3 and auth."""

import contextlib
import os
import subprocess
import sys
import time

import psutil
import pytest
from click.testing import CliRunner

from mlflow_export.cli import register_webhook
from mlflow_export.jobs import steps
from mlflow_export.tracking.claims import is_claimed
from mlflow_export.tracking.claims_ledger import pages_for
from mlflow_export.tracking.store import Store
from tests.hooks.support import servers
from tests.hooks.support.faults import FaultRun
from tests.hooks.support.judge import BY_ALIAS, BY_STAGE
from tests.hooks.support.registry import (
    CHAMPION,
    EVER,
    PRODUCTION,
    add_version,
    export_runs,
    exports_of,
    factor_of,
    link_of,
    promote,
    status_of,
    write_rules,
)
from tests.hooks.support.servers import SECRET, Proxy
from tests.hooks.support.watchers import WatcherProcess
from tests.support.commands import cli
from tests.support.stores import free_port, wait_for

pytestmark = pytest.mark.slow

WITH_SECRET = {"MLFLOW_EXPORT_WEBHOOK_SECRET": SECRET}


@pytest.fixture(scope="module")
def sqlite(tmp_path_factory, empty_database):
    with servers.on_sqlite(tmp_path_factory.mktemp("sqlite"), empty_database) as server:
        yield server


@pytest.fixture(scope="module")
def postgresql(tmp_path_factory):
    with servers.on_postgresql(tmp_path_factory.mktemp("postgresql")) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def server(request, monkeypatch):
    server = request.getfixturevalue(request.param)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
    return server


on_sqlite_only = pytest.mark.parametrize("server", ["sqlite"], indirect=True)


@contextlib.contextmanager
def listening(server, rules, port):
    """A watcher that has swept, and will not again unless it is woken."""
    variables = server.watcher_login | WITH_SECRET
    with WatcherProcess(
        rules, "--listen", port, "--interval", 3600, variables=variables
    ) as watcher:
        wait_for(lambda: watcher.health(port).get("status") == "ok", "the first sweep")
        yield watcher
        assert watcher.health(port)["sweeps"] == 1


def verified(client, version):
    def has_ended():
        time.sleep(0.3)  # asking more often would starve the server
        return not (status_of(client, version) or "running").startswith("running")

    wait_for(has_ended, "the export", 600)
    assert status_of(client, version).startswith("verified")
    return link_of(client, version)


def test_the_servers_plugin_shows_the_watcher_a_stage_transition(server, tmp_path):
    client = server.client
    version = add_version(client, "plugin", 3)
    rules = write_rules(tmp_path, {"model": "plugin", "when": PRODUCTION})
    with listening(server, rules, server.watcher_port) as watcher:
        promote(client, version)
        link = verified(client, version)
        (logged,) = wait_for(lambda: watcher.events("verified"), "the log's line")
    assert factor_of(client, link) == 3
    assert (logged["model"], logged["model_uri"]) == ("models:/plugin/1", link)


@on_sqlite_only
def test_a_registered_webhook_shows_the_watcher_an_alias(server, tmp_path):
    client, port = server.client, free_port()
    version = add_version(client, "webhook", 4)
    rules = write_rules(tmp_path, {"model": "webhook", "when": CHAMPION})
    url = f"http://127.0.0.1:{port}/webhook"
    with listening(server, rules, port):
        wrong, right = (
            CliRunner().invoke(register_webhook.command, [url], env=secret)
            for secret in ({"MLFLOW_EXPORT_WEBHOOK_SECRET": "another"}, WITH_SECRET)
        )
        client.set_registered_model_alias("webhook", "champion", version.version)
        assert factor_of(client, verified(client, version)) == 4
    assert (wrong.exit_code, right.exit_code) == (0, 0)
    assert "test delivery failed: 401" in wrong.stderr and right.stderr == ""
    (webhook,) = client.list_webhooks()
    client.delete_webhook(webhook.webhook_id)


@on_sqlite_only
def test_a_clients_plugin_wakes_the_watcher_from_a_scripts_last_line(server, tmp_path):
    version, port = add_version(server.client, "script"), free_port()
    script = "import mlflow; mlflow.MlflowClient().transition_model_version_stage('script', '1', 'Production')"  # noqa: E501
    variables = WITH_SECRET | {
        "MLFLOW_REGISTRY_URI": f"export+{server.uri}",
        "MLFLOW_EXPORT_WEBHOOK_URL": f"http://127.0.0.1:{port}/webhook",
    }
    with listening(server, write_rules(tmp_path, {"model": "script", "when": PRODUCTION}), port):
        subprocess.run([sys.executable, "-c", script], env=os.environ | variables, check=True)
        assert verified(server.client, version)


def test_two_watchers_share_a_registry_and_convert_each_model_once(server, tmp_path):
    client, ports = server.client, (free_port(), free_port())
    rules = write_rules(tmp_path, {"model": "shared-*", "when": EVER})
    with contextlib.ExitStack() as stack:
        for port in ports:
            flags = ("--listen", port, "--interval", 1, "--jobs", 2)
            watcher = WatcherProcess(rules, *flags, variables=server.watcher_login | WITH_SECRET)
            stack.enter_context(watcher)
            wait_for(lambda: watcher.health(port).get("sweeps"), "the watcher")  # noqa: B023
        versions = [add_version(client, f"shared-{n % 2}", n) for n in range(2, 7)]
        for version in versions:
            assert [verified(client, version)] == exports_of(client, version)
    assert [len(export_runs(client, version)) for version in versions] == [1] * 5


def test_kills_restarts_errors_and_stray_webhooks_mislead_no_address(server, tmp_path):
    way = BY_STAGE if server.watcher_login else BY_ALIAS  # one on each store
    counts = FaultRun(server, tmp_path, seed=1, inline=True).run(3, restarts=1, first_ways=[way])
    assert (counts["kills"], counts["server restarts"], counts["exports"]) == (3, 1, 2)
    assert (counts["moves of an alias or stage"], counts["addresses loaded in the end"]) == (3, 1)
    assert counts["answers that were errors in mid-upload"]
    assert counts["pointers checked as they were written"] >= 2


@on_sqlite_only
def test_an_idle_pass_in_a_new_process_only_lists(server, tmp_path):
    versions = [add_version(server.client, "idle", alias=alias) for alias in ("champion", None)]
    rules = write_rules(tmp_path, *({"model": "idle", "when": when} for when in (CHAMPION, EVER)))
    with WatcherProcess(rules, "--once") as first:
        assert first.wait(300) == 0 and all(link_of(server.client, v) for v in versions)
    with Proxy(server.uri) as proxy:
        variables = os.environ | {"MLFLOW_TRACKING_URI": proxy.uri}
        assert "2 of 2" in cli("watch", "--once", "--rules", rules, env=variables).stdout
    paths = [path.split("?")[0].split("/mlflow/")[-1] for path in proxy.requests]
    assert (
        [path for path in paths if path.endswith("/search")]
        == paths[:4]
        == [
            *("registered-models/search", "model-versions/search"),
            *("experiments/search", "logged-models/search"),
        ]
    )
    assert len(paths) <= 4 + 2 * 12  # and the files of up to three exports are looked at


@on_sqlite_only
def test_sigterm_finishes_the_work_in_hand_and_takes_no_more(server, tmp_path):
    def hold(method, path, body, forward):
        if "runs/create" in path and b"export-finish" in body:
            watcher.terminate()
            wait_for(lambda: watcher.events("stopping"), "the signal")
        return forward()

    waiting, in_hand = (add_version(server.client, "finish") for _ in range(2))
    rules = write_rules(tmp_path, {"model": "finish", "when": EVER})
    with (
        Proxy(server.uri, hold) as proxy,
        WatcherProcess(rules, variables={"MLFLOW_TRACKING_URI": proxy.uri}) as watcher,
    ):
        assert watcher.wait(300) == 0
    assert status_of(server.client, in_hand).startswith("verified")
    assert status_of(server.client, waiting) == ""


@on_sqlite_only
def test_sigterm_releases_work_that_does_not_end_in_time(server, tmp_path):
    version = add_version(server.client, "release")
    rules = write_rules(tmp_path, {"model": "release", "when": EVER})
    with WatcherProcess(rules, inline=False, grace=1) as watcher:

        def source_worker():
            children = psutil.Process(watcher.pid).children()
            with contextlib.suppress(psutil.Error):
                return next((c for c in children if steps.RECORD in " ".join(c.cmdline())), None)

        (worker := wait_for(source_worker, "the worker")).suspend()  # a converter that hangs
        subject = status_of(server.client, version).rpartition("claim=")[2].rstrip("]")
        assert is_claimed(Store(), subject)
        watcher.terminate()
        assert watcher.wait(300) == 0
    assert status_of(server.client, version) == "" and not worker.is_running()
    assert pages_for(Store(), subject).runs[0].data.tags[f"{subject}_1"] == "0"


@on_sqlite_only
def test_a_watcher_that_cannot_start_says_why(server, tmp_path):
    rules = write_rules(tmp_path, {"model": "m", "when": {"stage": "Prod"}})
    no_secret = cli("watch", "--rules", rules, "--listen", free_port(), status=2)
    assert "MLFLOW_EXPORT_WEBHOOK_SECRET is not set" in no_secret.stderr
    assert "line 7: MLflow has no stage" in cli("watch", "--rules", rules, status=2).stderr
