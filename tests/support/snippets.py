"""Takes the snippets out of a real report, and runs them as their own first lines say."""

import html
import re
import sys
from pathlib import Path

import mlflow

from tests.support.commands import run

NODE_MODULES = Path(sys.prefix) / "node" / "node_modules"
AS_EXPECTED = "The answers are as expected.\n"


def section_of(result, label):
    page = mlflow.artifacts.load_text(f"runs:/{result.run_id}/report.html")
    return re.search(rf'(?s)id="{label}-snippets">(.*?)</section>', page)[1]


def snippets_of(result, label):
    pattern = r'(?s)<details data-snippet="(.*?)">.*?<pre>(.*?)</pre>'
    found = re.findall(pattern, section_of(result, label))
    return {name: html.unescape(source) for name, source in found}


def run_snippet(source, folder, status=0):
    """Follow its commands in `folder`, but for those that install: `make` has done that."""
    name = re.search(r"Save this as (\S+),", source)[1]
    (folder / name).write_text(source)
    commands = re.findall(r"(?m)^(?://|#)   (?!\w+ install)(.*)", source)
    if name.endswith(".mjs") and not (folder / "node_modules").exists():
        if not NODE_MODULES.is_dir():
            run(".ci/node-packages", NODE_MODULES.parent, cwd=Path(__file__).parents[2])
        (folder / "node_modules").symlink_to(NODE_MODULES)
    return run("sh", "-ec", "\n".join(commands), cwd=folder, status=status).stdout
