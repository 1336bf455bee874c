"""Writes the table of docs/coverage.md: `python -m benchmarks.zoo [WORD]... [--again]`.

Each cell is kept in a cache file. A run does the cells that are missing or not verified; with
`--again` it does them all. Words choose the models whose names contain one of them.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from mlflow_export.telemetry import OPT_OUTS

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
    parser.add_argument("--cache", type=Path, default=ROOT / "build" / "zoo.json")
    arguments = parser.parse_args()

    from benchmarks.zoo import networks, pretrained, tabular
    from tests.support.inline import inline_workers
    from tests.support.stores import using_store

    models = tabular.MODELS | networks.MODELS | pretrained.MODELS
    results = json.loads(arguments.cache.read_text()) if arguments.cache.exists() else {}
    arguments.cache.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        using_store(f"sqlite:///{folder}/mlflow.db", f"{folder}/artifacts"),
        inline_workers(),
    ):
        for name, build in models.items():
            if not arguments.words or any(word in name for word in arguments.words):
                row = results.setdefault(name, {"cells": {}})
                _update(row, build, arguments.to.split(","), arguments.again)
                print(name, {t: c["status"] for t, c in row["cells"].items()}, file=sys.stderr)
                arguments.cache.write_text(json.dumps(results, indent=1))
    rows = {name: results[name] for name in models if results.get(name, {}).get("cells")}
    PAGE.write_text(f"{PAGE.read_text('utf-8').partition(MARK)[0]}{MARK}\n\n{_page(rows)}", "utf-8")
    statuses = [cell["status"] for row in rows.values() for cell in row["cells"].values()]
    return int("wrong" in statuses or statuses.count("verified") < 0.95 * len(statuses))


def _update(row: dict[str, Any], build: Any, targets: list[str], again: bool) -> None:
    from benchmarks.zoo.defaults import default_cells
    from benchmarks.zoo.judge import export_cells

    def due() -> list[str]:
        sensible = [t for t in targets if t == "onnx" or not row.get("has_strings")]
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


def _page(rows: dict[str, Any]) -> str:
    lines = [
        "| | " + " | ".join(f"`{target}`" for target in TARGETS) + " | all |",
        "|---" * (len(TARGETS) + 2) + "|",
    ]
    ours = {t: [r["cells"][t]["status"] for r in rows.values() if t in r["cells"]] for t in TARGETS}
    theirs = {t: [r["defaults"][t] for r in rows.values() if t in r["defaults"]] for t in TARGETS}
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
    status, default = row["cells"][target]["status"], row["defaults"].get(target)
    return (status if status == "verified" else f"**{status}**") + (
        f" ({default})" if default else ""
    )


if __name__ == "__main__":
    sys.exit(main())
