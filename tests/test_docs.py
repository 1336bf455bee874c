"""The docs' links, paths and quoted messages are current, and the tutorial works as written."""

import ast
import re
from pathlib import Path

import mlflow
import pytest

from tests.support.commands import run

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "mlflow_export"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@each_page
def test_source_files_and_benchmarks_that_are_named_exist(page):
    """A path may start at any folder, as `lowering/plan.py` does on the compiler's page."""
    folders = (PACKAGE, ROOT / "tests", ROOT / "benchmarks", ROOT / "examples")
    files = [path for folder in folders for path in folder.rglob("*.py")]
    paths = re.findall(r"`((?:[\w*]+/)+[\w*]+\.py)`", prose(page))
    missing = [path for path in paths if not any(file.match(path) for file in files)]
    for module in re.findall(r"-m (benchmarks(?:\.\w+)+)", page.read_text()):
        path = ROOT.joinpath(*module.split("."))
        if not path.is_dir() and not path.with_suffix(".py").exists():
            missing.append(module)
    assert not missing


def strings_in(source):
    """An f-string's fields read as `…`, as they do on the troubleshooting page."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.JoinedStr):
            yield "".join(p.value if isinstance(p, ast.Constant) else "…" for p in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_each_message_on_the_troubleshooting_page_is_in_the_source():
    strings = "\0".join(s for path in PACKAGE.rglob("*.py") for s in strings_in(path.read_bytes()))
    rows = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs" / "troubleshooting.md").read_text())
    messages = [message for row in rows for message in re.findall("`(.*?)`", row)]
    assert len(messages) > 30
    assert not [message for message in messages if message not in strings]


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(store, tmp_path):
    """Blocks that start with a file's name are saved, and the shell blocks run as one script."""
    script, shown = "", []
    for language, text in BLOCK.findall((ROOT / "docs" / "tutorial.md").read_text()):
        if language == "sh":
            script += text
        elif language:
            (tmp_path / re.match(r"# (\S+)\n", text)[1]).write_text(text)
        else:
            shown += text.splitlines()
    printed = " ".join(run("sh", "-ec", script, cwd=tmp_path).stdout.split())
    assert shown
    assert not [line for line in shown if " ".join(line.rstrip(".").split()) not in printed]
    assert (tmp_path / "exports" / "onnx" / "model.onnx").is_file()
    export = store.get_model_version("wine", "1").tags["mlflow_export_onnx"]
    run_id = mlflow.models.get_model_info(export).run_id
    assert export in mlflow.artifacts.load_text(f"runs:/{run_id}/report.html")
