"""`report.html`: one page of evidence for an export run. It has no script and loads nothing."""

from __future__ import annotations

import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mlflow_export.jobs.check_options import EDGE_KINDS
from mlflow_export.records.manifest import Manifest, SourceInfo
from mlflow_export.records.picture import Picture
from mlflow_export.records.results import Export
from mlflow_export.report import plot, units
from mlflow_export.report.snippets import Snippets, snippets_for
from mlflow_export.report.templates import load_templates
from mlflow_export.routes import target_route


@dataclass(frozen=True)
class Evidence:
    """What is known of one target. A reused export has its entry only."""

    entry: Export
    manifest: Manifest | None = None
    latency_ms: float | None = None
    size_bytes: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    picture: Picture | None = None
    folder: Path | None = None

    @property
    def usage(self) -> str:
        snippet = string.Template(target_route(self.entry.target).usage)
        text = snippet.substitute(uri=self.entry.model_uri, label=self.entry.label)
        details = self.manifest.details if self.manifest else {}
        return f"# On Linux on {details['machine']}:\n{text}" if "platform" in details else text

    @property
    def snippets(self) -> Snippets | None:
        if self.folder is None or self.manifest is None or self.entry.model_uri is None:
            return None
        return snippets_for(self.folder, self.manifest, self.entry.model_uri)


@dataclass(frozen=True)
class Report:
    name: str
    source: SourceInfo
    run_id: str
    latency_ms: float | None
    size_bytes: int | None
    targets: Sequence[Evidence]


def write_report(report: Report, path: Path) -> None:
    templates = load_templates()
    templates.filters.update(number=units.number, ms=units.milliseconds, size=units.size)
    templates.filters.update(points=units.points, library=units.library)
    page = templates.get_template("report.html.jinja").render(
        report=report, plotting=plot, kinds=EDGE_KINDS
    )
    path.write_text(page, "utf-8", errors="replace")
