"""An audit as tables for the terminal, and as one page that has no script and loads nothing."""

from __future__ import annotations

import contextlib
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from mlflow_export.records.audits import Blocker, KnownExport, ModelAudit, TargetAudit
from mlflow_export.records.manifest import CHECK_REVISION
from mlflow_export.report import terminal
from mlflow_export.report.templates import load_templates

_MOST_NAMES = 3
_BLOCKER_WIDTH = 64


@dataclass
class Group:
    """One blocker, over all models."""

    blocker: Blocker
    labels: dict[str, None] = field(default_factory=dict)
    names: dict[str, None] = field(default_factory=dict)


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int, str], None]]:
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    name = TextColumn("{task.description}", markup=False)
    # Not `is_terminal`, which the FORCE_COLOR of many CI systems sets.
    is_hidden = not console.file.isatty()
    with Progress(*columns, name, console=console, transient=True, disable=is_hidden) as bar:
        task = bar.add_task("listing the registry", total=None)
        yield lambda done, total, uri: bar.update(
            task, completed=done, total=total, description=terminal.plain(uri).plain, refresh=True
        )


def print_audit(models: Sequence[ModelAudit]) -> None:
    groups, labels = _groups(models), _labels(models)
    ranks, rows = _ranks(groups), []

    def verdict(target: TargetAudit) -> str:
        held_by = dict.fromkeys(f"#{ranks[blocker.what]}" for blocker in target.blockers)
        return " ".join((target.status, *held_by))

    for model in models:
        for version in model.versions:
            number = " ".join((version.version, *version.roles))
            exports = "\n".join(dict.fromkeys(map(_in_short, version.exports))) or "-"
            rows.append((model.name, number, *map(verdict, version.targets), exports))
        if not model.versions:
            rows.append((model.name, "no versions", *["-"] * len(labels), "-"))
    terminal.print_table(("model", "version", *labels, "exports"), rows)
    if groups:
        print()
        terminal.print_table(
            ("", "models", "blocker", "targets", "holds up"),
            [
                (
                    f"#{rank}",
                    str(len(group.names)),
                    textwrap.fill(group.blocker.what, _BLOCKER_WIDTH),
                    ", ".join(group.labels),
                    ", ".join([*group.names][:_MOST_NAMES])
                    + ", ..." * (len(group.names) > _MOST_NAMES),
                )
                for rank, group in enumerate(groups, 1)
            ],
        )
    print(f"\n{_summary(models)}.")


def audit_page(models: Sequence[ModelAudit], pattern: str) -> str:
    groups = _groups(models)
    return (
        load_templates()
        .get_template("audit.html.jinja")
        .render(
            models=models,
            pattern=pattern,
            groups=groups,
            ranks=_ranks(groups),
            labels=_labels(models),
            summary=_summary(models),
            revision=CHECK_REVISION,
            time=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        )
    )


def _groups(models: Sequence[ModelAudit]) -> list[Group]:
    """The one that holds up most models is first."""
    groups: dict[str, Group] = {}
    for model in models:
        for _, target, blocker in model.blocked():
            group = groups.setdefault(blocker.what, Group(blocker))
            group.labels[target.label] = group.names[model.name] = None
    return sorted(groups.values(), key=lambda group: (-len(group.names), group.blocker.what))


def _ranks(groups: Sequence[Group]) -> dict[str, int]:
    return {group.blocker.what: rank for rank, group in enumerate(groups, 1)}


def _labels(models: Sequence[ModelAudit]) -> list[str]:
    return next(([t.label for t in v.targets] for m in models for v in m.versions), [])


def _in_short(export: KnownExport) -> str:
    state = "refused by the watcher" if export.state == "refused" else export.state
    return f"{export.label}: {state}" + (f" (check {export.revision})" if export.stands else "")


def _summary(models: Sequence[ModelAudit]) -> str:
    def standing(model: ModelAudit) -> str:
        if not model.ok:
            return "held up" if model.versions else "without versions"
        is_done = all(t.status == "exported" for v in model.versions for t in v.targets)
        return "exported" if is_done else "would convert"

    counts = Counter(map(standing, models))
    order = ("exported", "would convert", "held up", "without versions")
    parts = ", ".join(f"{counts[name]} {name}" for name in order if counts[name])
    return f"{len(models)} model{'s' * (len(models) != 1)}" + (f": {parts}" if parts else "")
