"""Writes the table of docs/coverage.md: `python -m benchmarks.zoo [WORD]... [--again]`.

Each cell is kept in a cache file. A run does the cells that are missing or not verified; with
`--again` it does them all. Words choose the models whose names contain one of them.
"""

from __future__ import annotations

import argparse
import fcntl
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from mlflow_export.errors import summarize
from mlflow_export.system.telemetry import OPT_OUTS

os.environ.update(OPT_OUTS)

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "coverage.md"
MARK = "<!-- Written by python -m benchmarks.zoo from here on. -->"
TARGETS = ("onnx", "openvino", "tvm", "android")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--to", default=",".join(TARGETS))
    parser.add_argument("--part", default="1/1", help="1/2 and 2/2 can run side by side")
    parser.add_argument("--cache", type=Path, default=ROOT / "build" / "zoo.json")
    arguments = parser.parse_args()
    part, parts = map(int, arguments.part.split("/"))

    from benchmarks.zoo import catboost_models, networks, pretrained, tabular
    from tests.support.inline import inline_workers
    from tests.support.stores import using_store

    models = tabular.MODELS | catboost_models.MODELS | networks.MODELS | pretrained.MODELS
    with (
        tempfile.TemporaryDirectory() as folder,
        using_store(f"sqlite:///{folder}/mlflow.db", f"{folder}/artifacts"),
        inline_workers(),
    ):
        for name in list(models)[part - 1 :: parts]:
            if arguments.words and not any(word in name for word in arguments.words):
                continue
            row = _merge(arguments.cache, {}, models).get(name, {"cells": {}})
            try:
                _update(row, models[name], arguments.to.split(","), arguments.again)
            except Exception as error:
                traceback.print_exc()
                failure = {"status": "failed", "reason": summarize(error, 200)}
                row["cells"] = dict.fromkeys(_sensible(row, TARGETS), failure) | row["cells"]
            print(name, {t: c["status"] for t, c in row["cells"].items()}, file=sys.stderr)
            _merge(arguments.cache, {name: row} if row["cells"] else {}, models)
    rows = _merge(arguments.cache, {}, models)
    statuses = [cell["status"] for row in rows.values() for cell in row["cells"].values()]
    return int("wrong" in statuses or statuses.count("verified") < 0.95 * len(statuses))


def _merge(cache: Path, new: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Add `new` to the cache and the page, and return all rows."""
    cache.parent.mkdir(parents=True, exist_ok=True)
    with cache.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        known = json.loads(file.read() or "{}") | new
        rows = {name: known[name] for name in names if name in known}
        file.truncate(0)
        json.dump(rows, file, indent=1)
        introduction = PAGE.read_text("utf-8").partition(MARK)[0]
        PAGE.write_text(f"{introduction}{MARK}\n\n{_page(rows, len(names))}", "utf-8")
    return rows


def _sensible(row: dict[str, Any], targets: Iterable[str]) -> list[str]:
    return [target for target in targets if target == "onnx" or not row.get("has_strings")]


def _update(row: dict[str, Any], build: Any, targets: list[str], again: bool) -> None:
    from benchmarks.zoo.defaults import default_cells
    from benchmarks.zoo.judge import export_cells

    def due() -> list[str]:
        sensible = _sensible(row, targets)
        return [t for t in sensible if again or row["cells"].get(t, {}).get("status") != "verified"]

    if not due():
        return
    trained = build()
    row["has_strings"] = trained.has_strings
    with tempfile.TemporaryDirectory() as work:
        if due():
            row["cells"] |= export_cells(trained, due(), Path(work))
        if "defaults" not in row:
            row["defaults"] = default_cells(trained, Path(work))


def _page(rows: dict[str, Any], total: int) -> str:
    lines = [f"{len(rows)} of the zoo's {total} models have been run.\n"] * (len(rows) < total) + [
        "| | " + " | ".join(f"`{target}`" for target in TARGETS) + " | all |",
        "|---" * (len(TARGETS) + 2) + "|",
    ]
    ours = {t: [r["cells"][t]["status"] for r in rows.values() if t in r["cells"]] for t in TARGETS}
    theirs = {
        t: [r.get("defaults", {})[t] for r in rows.values() if t in r.get("defaults", {})]
        for t in TARGETS
    }
    for title, found, status in (
        ("Verified, and right on fresh rows", ours, "verified"),
        ("Verified, but wrong on fresh rows", ours, "wrong"),
        ("Default call: right", theirs, "right"),
        ("Default call: runs, and is wrong", theirs, "wrong"),
    ):
        columns = [*found.values(), [cell for column in found.values() for cell in column]]
        counts = (
            f"{column.count(status)} of {len(column)}" if column else "" for column in columns
        )
        lines.append(f"| {title} | {' | '.join(counts)} |")
    lines += ["", f"## The {len(rows)} models", "", "The default call's result is in brackets.", ""]
    lines += ["| Model | " + " | ".join(f"`{t}`" for t in TARGETS) + " |", "|---" * 5 + "|"]
    lines += [f"| {n} | {' | '.join(_cell(row, t) for t in TARGETS)} |" for n, row in rows.items()]
    notes = [
        f"- {name}, `{target}`: {cell['reason']}"
        for name, row in rows.items()
        for target, cell in row["cells"].items()
        if cell["status"] != "verified"
    ]
    return "\n".join(
        [*lines, *(["", "## The cells that are not verified", "", *notes] if notes else []), ""]
    )


def _cell(row: dict[str, Any], target: str) -> str:
    if target not in row["cells"]:
        return "strings" if row["has_strings"] else "not run"
    status, default = row["cells"][target]["status"], row.get("defaults", {}).get(target)
    return (status if status == "verified" else f"**{status}**") + (
        f" ({default})" if default else ""
    )


if __name__ == "__main__":
    sys.exit(main())
