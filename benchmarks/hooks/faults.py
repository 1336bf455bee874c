"""The fault run at full length, and the take-over of a silent watcher.

python -m benchmarks.hooks.faults sqlite|postgresql [--kills 200] [--seed 1] [--inline]
"""

import argparse
import contextlib
import math
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from mlflow_export.system.telemetry import OPT_OUTS


def seconds_to_take_over(server, folder, inline):
    """The first watcher is frozen, not killed: to the second it is as a machine that lost power."""
    from tests.hooks.support import registry
    from tests.hooks.support.watchers import WatcherProcess
    from tests.support.stores import wait_for

    client, how = server.client, {"variables": server.watcher_login, "inline": inline}
    version = registry.add_version(client, "take-over", alias="champion")
    rules = registry.write_rules(folder, {"model": "take-over", "when": registry.CHAMPION})
    with WatcherProcess(rules, **how) as first:
        wait_for(lambda: first.events("running"), "the first watcher")
        first.send_signal(signal.SIGSTOP)
        silent_since = time.monotonic()
        with WatcherProcess(rules, "--once", **how) as second:
            wait_for(lambda: second.events("running"), "the take-over", 300)
            seconds = time.monotonic() - silent_since
            assert second.wait(600) == 0
        first.send_signal(signal.SIGCONT)
        first.terminate()
        first.wait(600)
    assert registry.exports_of(client, version) == [registry.link_of(client, version)]
    assert registry.status_of(client, version).startswith("verified")
    return seconds


@contextlib.contextmanager
def kept_after_a_failure():
    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    report(f"The logs are in {folder}, which is removed if the run passes.")
    yield folder
    shutil.rmtree(folder)


def report(text):
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


def print_kills(kills):
    from tests.hooks.support import phases
    from tests.hooks.support.faults import AFTER, BEFORE

    print(f"| Killed while | {BEFORE} | {AFTER} |\n|---|---|---|")
    for phase in phases.ALL:
        print(f"| {phase} | {kills[phase, BEFORE]} | {kills[phase, AFTER]} |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", choices=["sqlite", "postgresql"])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=math.inf, help="then start no new event")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--inline", action="store_true", help="convert in the watcher's process")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers end too
    os.environ.update(OPT_OUTS, MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false")
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"

    from tests.hooks.support import servers
    from tests.hooks.support.faults import FaultRun
    from tests.support.stores import make_empty_database

    with kept_after_a_failure() as folder:
        if arguments.store == "sqlite":
            stack = servers.on_sqlite(folder, make_empty_database(folder))
        else:
            stack = servers.on_postgresql(folder)
        with stack as server:
            run = FaultRun(server, folder, arguments.seed, arguments.inline, report)
            try:
                run.run(arguments.kills, restarts=2, seconds=60 * arguments.minutes)
            finally:
                print_kills(run.kills)
                print(f"| Fault run on {arguments.store} | Count |\n|---|---|")
                for name, count in sorted(run.counts.items()):
                    print(f"| {name} | {count} |", flush=True)
            seconds = seconds_to_take_over(server, folder, arguments.inline)
            print(f"| seconds until a silent watcher's work is taken over | {seconds:.0f} |")


if __name__ == "__main__":
    main()
