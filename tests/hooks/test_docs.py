"""The rules, commands and unit that the docs offer for copying."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from mlflow_export.cli import watch
from mlflow_export.hooks.rules import read_rules

ROOT = Path(__file__).parents[2]
PAGES = "".join((ROOT / "docs" / name).read_text() for name in ("hooks.md", "deployment.md"))


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES, re.DOTALL)


def kubernetes(kind):
    documents = (document for block in blocks("yaml") for document in yaml.safe_load_all(block))
    return next(document for document in documents if document.get("kind") == kind)


def test_the_rules_are_valid(tmp_path):
    texts = [block for block in blocks("yaml") if block.startswith("version:")]
    for text in (*texts, kubernetes("ConfigMap")["data"]["rules.yaml"]):
        (tmp_path / "rules.yaml").write_text(text)
        assert read_rules(tmp_path / "rules.yaml")


def test_the_commands_are_valid():
    calls = [shlex.split(line, comments=True) for line in re.findall("export watch (.*)", PAGES)]
    (container,) = kubernetes("Deployment")["spec"]["template"]["spec"]["containers"]
    for arguments in (*calls, container["args"][1:]):
        assert watch.command.make_context("watch", arguments).params["path"].endswith(".yaml")


@pytest.mark.slow
def test_systemd_accepts_the_unit(tmp_path):
    (text,) = blocks("ini")
    unit = tmp_path / "mlflow-export.service"
    unit.write_text(text.replace("/opt/mlflow-export/bin/mlflow-export", sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
