"""The edge rows that were recorded for a source, which are kept in its folder of cases."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mlflow_export.samples.cases import Case, read_cases, write_cases


@dataclass(frozen=True)
class Edges:
    cases: Sequence[Case] = ()
    """Their origin is their kind."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """By kind: the rows that prove nothing."""
    lost: Mapping[str, int] = field(default_factory=dict)
    """Those of them that have a finite answer, which is unspecified or lost in rounding."""
    skipped: Sequence[str] = ()
    rows_interact: bool = False
    """A row's answer holds only for the call that it was in."""

    def with_more(self, more: Sequence[Case]) -> Edges:
        """Their rows are numbered after those of their kind."""
        cases = list(self.cases)
        for case in more:
            before = sum(own.rows for own in cases if own.origin == case.origin)
            cases.append(replace(case, first_row=before))
        return replace(self, cases=cases)


def write_edges(cases_folder: Path, edges: Edges) -> None:
    write_cases(folder := cases_folder / "edges", edges.cases)
    counts = {name: value for name, value in vars(edges).items() if name != "cases"}
    (folder / "counts.json").write_text(json.dumps(counts))


def read_edges(cases_folder: Path) -> Edges:
    if not (folder := cases_folder / "edges").exists():
        return Edges()
    return Edges(read_cases(folder), **json.loads((folder / "counts.json").read_text()))
