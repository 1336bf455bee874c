"""`mlflow-export watch` as a process. Run as a module, it is that command with inline workers."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[3]


class WatcherProcess(subprocess.Popen):
    def __init__(self, rules, *arguments, variables=None, inline=True):
        program = ["-m", __name__ if inline else "mlflow_export"]
        handle, name = tempfile.mkstemp(".log", "watcher-", rules.parent)
        self.log = Path(name)
        super().__init__(
            [sys.executable, *program, "watch", "--rules", rules, "--json", *map(str, arguments)],
            stdout=subprocess.DEVNULL,
            stderr=handle,
            cwd=ROOT,
            env=os.environ | (variables or {}),
        )
        os.close(handle)

    def events(self, name=None):
        """Every complete line of the log must be JSON."""
        lines = self.log.read_text().split("\n")[:-1]
        assert all(line.startswith("{") for line in lines), "\n".join(lines)
        return [entry for entry in map(json.loads, lines) if name in (None, entry["event"])]

    def health(self, port):
        import requests

        assert self.poll() is None, self.log.read_text()
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=60).json()
        return {}

    def __exit__(self, *_):
        self.kill()
        self.wait()


if __name__ == "__main__":
    from mlflow_export.cli import as_a_program, main

    with as_a_program():
        from mlflow_export.hooks import reconciler
        from tests.support.inline import inline_workers

    reconciler.GRACE_SECONDS = 600  # inline steps cannot be stopped, and the machine may be busy
    with inline_workers():
        main()
