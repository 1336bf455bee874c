"""What `audit` returns."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from mlflow_export.records.manifest import Record, Shown

State = Literal[
    "verified", "older revision", "failed a recheck", "damaged", "refused", "running", "deleted"
]
Verdict = Literal["exported", "would convert", "unsupported", "mismatch", "failed"]


class Blocker(Record):
    kind: str
    what: Shown
    """The same sentence in every model that has this blocker."""
    advice: Shown = ""
    where: Shown = ""
    models: int = 1
    """How many of the audited models it holds up."""


class KnownExport(Record):
    """An export that a version has or had, or that a watcher tried to make."""

    label: str
    state: State
    model_uri: str | None = None
    revision: int | None = None
    """Of the check that it passed."""
    reason: Shown = ""

    @property
    def stands(self) -> bool:
        return self.state in ("verified", "older revision")


class TargetAudit(Record):
    label: str
    status: Verdict
    blockers: tuple[Blocker, ...] = ()
    error: Shown | None = None
    """The whole reason, as `convert` gives it. It may quote the model's input example."""


class VersionAudit(Record):
    version: str
    uri: str
    aliases: tuple[str, ...] = ()
    stage: str | None = None
    latest: bool = False
    exports: tuple[KnownExport, ...] = ()
    targets: tuple[TargetAudit, ...] = ()

    @property
    def roles(self) -> list[str]:
        """Why it is audited."""
        roles = [*(f"@{alias}" for alias in self.aliases), self.stage, self.latest and "latest"]
        return [role for role in roles if role]


class ModelAudit(Record):
    """One registered model. It has no `versions` if none is ready."""

    name: str
    versions: tuple[VersionAudit, ...] = ()

    @property
    def ok(self) -> bool:
        """Every audited version has, or would convert to, every target."""
        return bool(self.versions) and not any(self.blocked())

    def blocked(self) -> Iterator[tuple[VersionAudit, TargetAudit, Blocker]]:
        for version in self.versions:
            for target in version.targets:
                for blocker in target.blockers:
                    yield version, target, blocker

    def to_dict(self) -> dict[str, Any]:
        """The entry that `--json` prints."""
        return {"name": self.name, "ok": self.ok} | self.model_dump(mode="json")
