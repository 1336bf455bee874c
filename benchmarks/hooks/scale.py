"""Idle sweeps, memory and reaction time, on a server with 1,000 models and 10,000 versions.

python -m benchmarks.hooks.scale [sweep] [reaction] [memory] [--models 1000] [--sweeps 200]
"""

import argparse
import contextlib
import json
import os
import signal
import sqlite3
import statistics
import tempfile
import time
import zipfile
from pathlib import Path

import psutil

from mlflow_export.system.telemetry import OPT_OUTS

os.environ.update(OPT_OUTS, MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true")

from mlflow.entities import LoggedModelStatus
from mlflow.entities.model_registry import ModelVersion

from mlflow_export.hooks.reconciler import Reconciler
from mlflow_export.hooks.rules import RulesFile
from mlflow_export.hooks.state import PREFIX, State, stamp_of
from mlflow_export.tracking import tags
from mlflow_export.tracking.census import Census
from mlflow_export.tracking.store import Store, all_pages
from tests.hooks.support import registry, servers
from tests.hooks.support.watchers import WatcherProcess
from tests.support.commands import cli
from tests.support.stores import make_empty_database, wait_for

VERSIONS_EACH = 10
EXPORT = Path(registry.__file__).parents[2] / "stored" / "format_1" / "tiny-onnx.zip"
RULES = (
    {"model": "*", "when": registry.CHAMPION},
    {"model": "*", "when": registry.PRODUCTION},
    {"model": "model-*", "when": registry.EVER},
)


def fill(database, models, recipe):
    """Every version matches a rule and is tagged as exported: the most that a sweep must read."""
    with zipfile.ZipFile(EXPORT) as archive:
        archive.extractall(database.parent / "artifacts" / "export")
        check = json.dumps(json.loads(archive.read("export.json"))["check"])
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:

        def insert(table, **row):
            marks = ", ".join("?" * len(row))
            connection.execute(
                f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", [*row.values()]
            )

        now = int(time.time() * 1000)
        times = {"creation_time": now, "last_updated_time": now}
        for name in (f"model-{n:04}" for n in range(models)):
            insert("registered_models", name=name, **times)
            insert("registered_model_aliases", name=name, alias="champion", version=VERSIONS_EACH)
            for number in range(1, VERSIONS_EACH + 1):
                source, link = (f"models:/m-{os.urandom(16).hex()}" for _ in range(2))
                stage = "Production" if number == VERSIONS_EACH else "None"
                which = {"name": name, "version": number}
                insert(
                    "model_versions",
                    **which,
                    **times,
                    source=source,
                    current_stage=stage,
                    status="READY",
                )
                stamp = stamp_of(ModelVersion(name, number, now, source=source), recipe)
                state = str(State("verified", link, stamp))
                insert("model_version_tags", **which, key="mlflow_export_onnx", value=link)
                insert("model_version_tags", **which, key=f"{PREFIX}onnx", value=state)
                export = {"model_id": link.removeprefix("models:/"), "experiment_id": 0}
                insert(
                    "logged_models",
                    **export,
                    name=f"{name}-onnx",
                    artifact_location="mlflow-artifacts:/export",
                    creation_timestamp_ms=now,
                    last_updated_timestamp_ms=now,
                    status=LoggedModelStatus.READY.to_int(),
                    lifecycle_stage="active",
                )
                for key, value in ((tags.KEY, stamp), (tags.SOURCE, source), (tags.CHECK, check)):
                    insert("logged_model_tags", **export, tag_key=key, tag_value=value)


def row(name, figure):
    print(f"| {name} | {figure} |", flush=True)


def timed(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def idle_sweep(server, rules, size):
    client, reconciler = server.client, Reconciler(rules)
    assert reconciler.look() == {"wanted": size, "due": 0, "refused": 0}
    steps = (
        lambda: list(all_pages(client.search_model_versions)),
        lambda: list(all_pages(client.search_registered_models, max_results=1000)),
        reconciler.look,
    )
    rounds = [[timed(step) for step in steps] for _ in range(3)]
    versions, models, sweep = (min(column) for column in zip(*rounds, strict=True))
    row("Bare listing, best of 3", f"versions {versions:.2f} s, models {models:.2f} s")
    row("Idle sweep", f"{sweep:.2f} s, {sweep / (versions + models):.2f} times the two listings")
    row("Listing the exports, which some sweeps add", f"{timed(lambda: Census(Store())):.2f} s")
    with servers.Proxy(server.uri) as proxy:
        variables = os.environ | {"MLFLOW_TRACKING_URI": proxy.uri}
        cli("watch", "--once", "--rules", rules.path, env=variables)
    row("Requests of an idle `watch --once`", len(proxy.requests))


@contextlib.contextmanager
def watching(server, rules, interval, inline):
    flags = ("--listen", server.watcher_port, "--interval", interval)
    variables = {"MLFLOW_EXPORT_WEBHOOK_SECRET": servers.SECRET}
    with WatcherProcess(rules.path, *flags, variables=variables, inline=inline) as watcher:
        wait_for(lambda: watcher.health(server.watcher_port).get("sweeps"), "the first sweep")
        yield watcher


def reaction(server, rules):
    """From before the call that makes the transition until the version is tagged as running.

    The exports that follow run inline, which only shortens the wait for the next round.
    """
    client, seconds = server.client, []
    with watching(server, rules, 15, inline=True) as watcher:
        for count in range(10):
            version = registry.add_version(client, "promoted")
            started = time.perf_counter()
            registry.promote(client, version)
            wait_for(lambda: len(watcher.events("running")) > count, "work")  # noqa: B023
            seconds.append(time.perf_counter() - started)
            wait_for(lambda: len(watcher.events("verified")) > count, "the export")  # noqa: B023
    spread = f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s"
    row("From a transition to work, 10 times", spread)


def memory(server, rules, sweeps):
    peaks = {}
    with watching(server, rules, 0.01, inline=False) as watcher:
        process = psutil.Process(watcher.pid)
        while (done := watcher.health(server.watcher_port)["sweeps"]) < sweeps:
            tenth = done * 10 // sweeps
            peaks[tenth] = max(peaks.get(tenth, 0), process.memory_info().rss)
            time.sleep(0.5)
    megabytes = " ".join(f"{peak / 1e6:.0f}" for peak in peaks.values())
    row(f"Peak resident MB in each tenth of {sweeps} sweeps", megabytes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=200)
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("parts", nargs="*", default=["sweep", "reaction", "memory"])
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server ends too
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rules = RulesFile(registry.write_rules(folder, *RULES))
        database = make_empty_database(folder)
        fill(database, arguments.models, rules.rules[0].recipes["onnx"])
        with servers.on_sqlite(folder, database) as server:
            parts = {
                "sweep": lambda: idle_sweep(server, rules, arguments.models * VERSIONS_EACH),
                "reaction": lambda: reaction(server, rules),
                "memory": lambda: memory(server, rules, arguments.sweeps),
            }
            row(f"{arguments.models:,} models, {VERSIONS_EACH} versions each", "Measured")
            row("---", "---")
            for part in arguments.parts:
                parts[part]()


if __name__ == "__main__":
    main()
