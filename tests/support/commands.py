"""Runs the command line as a user does."""

import subprocess
import sys

CLI = (sys.executable, "-m", "mlflow_export")


def cli(*arguments, status=0, **keywords):
    done = subprocess.run(
        [*CLI, *map(str, arguments)], capture_output=True, text=True, timeout=900, **keywords
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done
