"""The zoo's part of docs/coverage.md, which is also the only record of earlier runs."""

from __future__ import annotations

import fcntl
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"
MARK = "<!-- Written by python -m benchmarks.zoo from here on. -->"
TARGETS = ("onnx", "openvino", "tvm", "android")
Rows = dict[str, dict[str, Any]]


def merge(new: Rows, names: Collection[str]) -> Rows:
    """Put `new` on the page, in the order of `names`, and return all of its rows."""
    with PAGE.open("r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        introduction, _, table = file.read().partition(MARK)
        known = parse(table) | new
        rows = {name: known[name] for name in names if name in known}
        if new:
            text = f"{introduction}{MARK}\n\n{render(rows, len(names))}"
            file.seek(0)
            file.write(text)
            file.truncate()
    return rows


def parse(text: str) -> Rows:
    notes = re.findall(r"^- (.+?), `(\w+)`: ?(.*)$", text, re.MULTILINE)
    reasons = {(name, target): reason for name, target, reason in notes}
    rows: Rows = {}
    for line in re.findall(r"^\| (.+) \|$", text.partition("| Model |")[2], re.MULTILINE):
        name, *cells = line.split(" | ")
        row = rows[name] = {"cells": {}, "defaults": {}, "has_strings": "strings" in cells}
        for target, cell in zip(TARGETS, cells, strict=True):
            if cell not in ("strings", "not run"):
                status, _, default = cell.partition(" (")
                reason = reasons.get((name, target), "")
                row["cells"][target] = {"status": status.strip("*"), "reason": reason}
                row["defaults"] |= {target: default.rstrip(")")} if default else {}
    return rows


def render(rows: Rows, total: int) -> str:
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
        f"- {name}, `{target}`: {_one_line(cell['reason'])}"
        for name, row in rows.items()
        for target, cell in row["cells"].items()
        if cell["status"] != "verified"
    ]
    return "\n".join(
        [*lines, *(["", "## The cells that are not verified", "", *notes] if notes else []), ""]
    )


def _cell(row: dict[str, Any], target: str) -> str:
    if target not in row["cells"]:
        return "strings" if row.get("has_strings") else "not run"
    status, default = row["cells"][target]["status"], row.get("defaults", {}).get(target)
    return (status if status == "verified" else f"**{status}**") + (
        f" ({default})" if default else ""
    )


def _one_line(reason: str) -> str:
    """A refusal's first line only names the model, and its second gives the reason."""
    return "".join(reason.splitlines()[1:2]).strip() or reason.strip()
