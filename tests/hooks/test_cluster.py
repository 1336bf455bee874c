"""`--ray` on a real cluster of two nodes, both on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil
import pytest

from mlflow_export import UsageError
from mlflow_export.hooks.cluster import connected
from mlflow_export.jobs import steps
from tests.hooks.support import ray_node
from tests.hooks.support.registry import (
    EVER,
    ROWS,
    add_version,
    exports_of,
    factor_of,
    link_of,
    registered,
    write_rules,
)
from tests.support.commands import CLI
from tests.support.stores import free_port, wait_for

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def node(folder, port, role):
    command = [sys.executable, ray_node.__file__, folder, str(port), str(free_port()), role]
    # A node knows nothing of the store but what a job brings.
    variables = {k: v for k, v in os.environ.items() if not k.startswith("MLFLOW_TRACKING")}
    with psutil.Popen(command, stdout=subprocess.PIPE, cwd=folder, env=variables) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
        finally:
            kill_tree(process)


def kill_tree(root):
    with contextlib.suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.kill()


def is_exporting(root):
    time.sleep(0.5)  # listing processes is costly
    with contextlib.suppress(psutil.Error):
        return any(steps.RECORD in " ".join(p.cmdline()) for p in root.children(recursive=True))


def test_a_backfill_survives_the_death_of_one_of_two_nodes(store, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(32).hex())
    versions = {factor: add_version(store, f"m{factor}", factor) for factor in (2, 3)}
    np.save(tmp_path / "rows.npy", ROWS)
    rule = {"model": "*", "when": EVER, "samples": "rows.npy", "register": "{name}-{label}"}
    rules = write_rules(tmp_path, rule)
    port = free_port()
    command = [*CLI, "watch", "--once", "--json", "--rules", rules, "--ray", f"127.0.0.1:{port}"]
    with (
        tempfile.TemporaryDirectory() as folder,  # short, for the sake of Ray's socket names
        node(folder, port, "head"),
        node(folder, port, "worker") as doomed,
        subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | ray_node.LOOPBACK_ONLY,
        ) as watcher,
    ):
        try:
            wait_for(lambda: is_exporting(doomed) or watcher.poll() is not None, "work", 900)
            kill_tree(doomed)
            printed, log = watcher.communicate(timeout=1200)
        finally:
            watcher.kill()
    assert watcher.returncode == 0 and "Ray did not finish the job" in log, log
    assert [result["exports"][0]["status"] for result in json.loads(printed)] == ["verified"] * 2
    for factor, version in versions.items():
        assert exports_of(store, version) == [link_of(store, version)]
        assert factor_of(store, link_of(store, version)) == factor
        assert registered(store, f"{version.name}-onnx") == [f"models:/{version.name}/1"]


def test_no_cluster_is_started_in_passing():
    with pytest.raises(UsageError, match="running cluster"), connected("local"):
        pass
