"""Writes a sweep's counts and exceptions into docs/coverage.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from benchmarks.sweep.probes import Verdict

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"

Results = Mapping[str, Mapping[str, Verdict]]
"""By column (a target, or `default` and a target), then by operator."""

_STATUSES = ("right", "limit", "refused", "differs")


def counts(results: Results) -> str:
    lines = ["| | Right | Right within a limit | Does not convert | Differs |", "|---" * 5 + "|"]
    for column, verdicts in results.items():
        found = Counter(verdict.status for verdict in verdicts.values())
        lines.append(f"| {column} | {' | '.join(str(found[status]) for status in _STATUSES)} |")
    return "\n".join(lines)


def exceptions(results: Results) -> str:
    """What is not right in our own targets."""
    ours = {column: found for column, found in results.items() if not column.startswith("default")}
    differing: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for column, verdicts in ours.items():
        for operator, verdict in verdicts.items():
            if verdict.status == "differs":
                kinds = ("all",) if "ordinary" in verdict.kinds else verdict.kinds
                differing.setdefault((operator, kinds), []).append(column)
    lines = ["| Operator | Differs in | On these values |", "|---|---|---|"] if differing else []
    for (operator, kinds), columns in sorted(differing.items()):
        lines.append(f"| `{operator}` | {', '.join(columns)} | {', '.join(kinds)} |")
    for status, title in (("limit", "Right within a limit"), ("refused", "Does not convert")):
        named = {
            column: {operator for operator, v in verdicts.items() if v.status == status}
            for column, verdicts in ours.items()
        }
        everywhere = set.intersection(*named.values())
        groups = {"every target": everywhere} | {c: own - everywhere for c, own in named.items()}
        for where, operators in groups.items():
            if operators:
                lines += [
                    "",
                    f"{title}, {where}: {', '.join(f'`{o}`' for o in sorted(operators))}.",
                ]
    return "\n".join(lines).strip()


def write_section(command: str, results: Results, page: Path = PAGE) -> None:
    """Replace what stands between `<!-- {command}: start -->` and `<!-- {command}: end -->`."""
    start, end = (f"<!-- {command}: {word} -->" for word in ("start", "end"))
    before, rest = page.read_text().split(start)
    body = f"{counts(results)}\n\n{exceptions(results)}"
    page.write_text(f"{before}{start}\n\n{body}\n\n{end}{rest.split(end)[1]}")
