"""Writes the table of docs/coverage.md: `python -m benchmarks.zoo [WORD]... [--again]`.

A run does the cells that the page lacks or has as not verified, and keeps the others; with
`--again` it does them all. Words choose the models whose names contain one of them.
To try some models and leave the page alone:

    python -m benchmarks.zoo --dry-run --group custom --to onnx,tvm dates pyfunc
"""

from __future__ import annotations

import argparse
import collections
import importlib
import os
import re
import shutil
import sys
import tempfile
import textwrap
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.zoo import page
from mlflow_export.errors import summarize
from mlflow_export.system.telemetry import OPT_OUTS

os.environ.update(OPT_OUTS)

GROUPS = ("tabular", "catboost_models", "custom", "networks", "pretrained")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--to", default=",".join(page.TARGETS))
    parser.add_argument("--group", action="append", choices=GROUPS)
    parser.add_argument("--part", default="1/1", help="1/2 and 2/2 can run side by side")
    parser.add_argument("--dry-run", action="store_true", help="neither read nor write the page")
    parser.add_argument("--keep", type=Path, help="leave each source and its exports here")
    return parser.parse_args()


def _models(groups: Iterable[str]) -> dict[str, Any]:
    modules = (importlib.import_module(f"benchmarks.zoo.{group}") for group in groups)
    return {name: build for module in modules for name, build in module.MODELS.items()}


def main() -> int:
    from tests.support.inline import inline_workers
    from tests.support.stores import using_store

    arguments = _arguments()
    part, parts = map(int, arguments.part.split("/"))
    models = _models(arguments.group or GROUPS)
    chosen = [name for name in models if any(word in name for word in arguments.words or [""])]
    names = [] if arguments.dry_run else list(_models(GROUPS))
    rows: page.Rows = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        using_store(f"sqlite:///{folder}/mlflow.db", f"{folder}/artifacts"),
        inline_workers(),
    ):
        for name in chosen[part - 1 :: parts]:
            known = {} if arguments.dry_run else page.merge({}, names)
            row = rows[name] = known.get(name, {"cells": {}, "defaults": {}})
            _run(name, row, models[name], arguments)
            if row["cells"] and not arguments.dry_run:
                page.merge({name: row}, names)
    for target in arguments.to.split(","):
        found = (row["cells"][target]["status"] for row in rows.values() if target in row["cells"])
        print(f"{target}: {dict(collections.Counter(found))}")
    rows = rows if arguments.dry_run else page.merge({}, names)
    statuses = [cell["status"] for row in rows.values() for cell in row["cells"].values()]
    return int("wrong" in statuses or statuses.count("verified") < 0.95 * len(statuses))


def _due(row: dict[str, Any], arguments: argparse.Namespace) -> list[str]:
    return [
        target
        for target in arguments.to.split(",")
        if target == "onnx" or not row.get("has_strings")
        if arguments.again or row["cells"].get(target, {}).get("status") != "verified"
    ]


def _run(name: str, row: dict[str, Any], build: Any, arguments: argparse.Namespace) -> None:
    """Do the cells of `row` that are due, and print each with its whole message."""
    from benchmarks.zoo.defaults import default_cells
    from benchmarks.zoo.entry import Trained
    from benchmarks.zoo.judge import export_cells

    if not (due := _due(row, arguments)):
        return
    with tempfile.TemporaryDirectory() as work:
        try:
            member = build()
            row["has_strings"] = isinstance(member, Trained) and member.has_strings
            if due := _due(row, arguments):
                row["cells"] |= export_cells(member, due, Path(work))
            lacking = set(due) - {"android", *row["defaults"]}
            if lacking and isinstance(member, Trained) and not arguments.dry_run:
                row["defaults"] = default_cells(member, Path(work))
        except Exception as error:
            traceback.print_exc()
            failure = {"status": "failed", "reason": summarize(error, 200)}
            row["cells"] |= dict.fromkeys(due, failure)
        if arguments.keep:
            shutil.copytree(work, arguments.keep / re.sub(r"\W+", "_", name), dirs_exist_ok=True)
    print(name, {target: row["cells"][target]["status"] for target in due}, flush=True)
    alike = collections.defaultdict(list)
    for target in due:
        if reason := row["cells"][target]["reason"]:
            alike[reason.removeprefix(f"{target}: ")].append(target)
    for reason, targets in alike.items():
        print(textwrap.indent(f"{', '.join(targets)}: {reason}", "    "), flush=True)


if __name__ == "__main__":
    sys.exit(main())
