"""`mlflow-export watch` as a process of its own."""

import contextlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

import requests

# A watcher with inline workers is forked from a process that has these, and so starts at once.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        "pytest",
        "mlflow.onnx",
        "mlflow_export.hooks.api",
        "mlflow_export.hooks.receiver",
        "mlflow_export.workers.record.step",
        "mlflow_export.sources.onnx",
        "mlflow_export.targets.onnx.convert",
        "mlflow_export.workers.check",
    ]
)


def _watch(arguments, variables, log, inline, grace):
    os.environ.clear()
    os.environ.update(variables)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    if not inline and grace is None:
        os.execv(sys.executable, [sys.executable, "-m", "mlflow_export", *arguments])
    from mlflow_export.cli import main
    from mlflow_export.hooks import job, reconciler
    from tests.support.inline import inline_workers

    # Inline steps cannot be stopped, and the machine may be busy.
    reconciler.GRACE_SECONDS = grace or 600
    reconciler.STORE_FAULT = job.STORE_FAULT = job.BackOff(0.5, 2)
    with inline_workers() if inline else contextlib.nullcontext():
        main(arguments)


class WatcherProcess:
    def __init__(self, rules, *flags, variables=None, inline=True, grace=None):
        handle, log = tempfile.mkstemp(".log", "watcher-", rules.parent)
        os.close(handle)
        self.log = Path(log)
        arguments = ["watch", "--rules", str(rules), "--json", *map(str, flags)]
        self._process = _PROCESSES.Process(
            target=_watch, args=(arguments, os.environ | (variables or {}), log, inline, grace)
        )
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill
        self.is_alive = self._process.is_alive

    def send_signal(self, number):
        os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def wait(self, seconds=600):
        self._process.join(seconds)
        assert self._process.exitcode is not None, self.log.read_text()
        return self._process.exitcode

    def events(self, name=None):
        """Every complete line of the log must be JSON."""
        lines = self.log.read_text().split("\n")[:-1]
        assert all(line.startswith("{") for line in lines), "\n".join(lines)
        return [entry for entry in map(json.loads, lines) if name in (None, entry["event"])]

    def health(self, port):
        assert self._process.is_alive(), self.log.read_text()
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=300).json()
        return {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()
