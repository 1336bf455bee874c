"""Runs the command line as a user does."""

import os
import subprocess
import sys
from pathlib import Path

CLI = (sys.executable, "-m", "mlflow_export")


def cli(*arguments, status=0, **keywords):
    done = subprocess.run(
        [*CLI, *map(str, arguments)], capture_output=True, text=True, timeout=900, **keywords
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run(*command, cwd, status=0, **variables):
    """Run any program as if this environment were activated."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {"PATH": path} | variables,
        capture_output=True,
        text=True,
        timeout=1500,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done
