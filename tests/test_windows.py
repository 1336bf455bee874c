"""Windows is simulated: its name, and no POSIX modules or calls. The real one is not tried."""

import subprocess
import sys

_PROGRAM = """
import os, signal, sys
import click.testing, mlflow, psutil, rich.console  # these look at the real platform as they load

sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
del os.killpg, os.fork, os.getuid, signal.SIGKILL, signal.SIGHUP, signal.SIGBUS, signal.SIGQUIT

import mlflow_export
from mlflow_export import *
from mlflow_export.cli import main
from mlflow_export.hooks.plugin import open_store

for name in filter(str.islower, mlflow_export.__all__):
    try:
        getattr(mlflow_export, name)("models:/fraud/1")
    except UsageError as error:
        assert "WSL" in str(error), error
    else:
        raise AssertionError(name)

run = click.testing.CliRunner().invoke
for command in ([], *([name] for name in main.list_commands(None))):
    assert run(main, [*command, "--help"]).exit_code == 0, command
for command in (["convert", "models:/fraud/1"], ["doctor"], ["watch", "--rules", "rules.yaml"]):
    done = run(main, command)
    assert done.exit_code == 2 and "does not run on Windows" in done.output, done.output
assert open_store("export+http://127.0.0.1:9").create_model_version
"""


def test_windows_gets_a_plain_sentence_and_help():
    done = subprocess.run([sys.executable, "-c", _PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
