"""What a call returns."""

from __future__ import annotations

from typing import Any

from mlflow_export.errors import NotVerifiedError
from mlflow_export.records.manifest import Check, LibrarySize, Record, Shown, SourceInfo, Status

_PLOT_DATA = {"outputs": {"__all__": {"row_errors"}}}


class Export(Record):
    """One target's result."""

    target: str
    label: str
    status: Status
    reused: bool = False
    model_uri: str | None = None
    registered_as: str | None = None
    """Only with `register`: the version of the address, such as `models:/fraud-onnx/3`."""
    error: Shown | None = None
    check: Check | None = None
    libraries: tuple[LibrarySize, ...] = ()
    """Only for `android`."""
    notes: tuple[Shown, ...] = ()
    warnings: tuple[Shown, ...] = ()
    latency_ms: float | None = None
    """Only from `verify` on a device."""

    @property
    def ok(self) -> bool:
        return self.status == "verified"

    def raise_for_status(self) -> None:
        if not self.ok:
            raise NotVerifiedError(self.error)

    def to_dict(self) -> dict[str, Any]:
        """The entry that `--json` prints."""
        entry = self.model_dump(mode="json", exclude={"check": _PLOT_DATA})
        if self.latency_ms is None:
            del entry["latency_ms"]
        if self.registered_as is None:
            del entry["registered_as"]
        if not self.libraries:
            del entry["libraries"]
        return entry


class ExportResult(Record):
    """The results of one call, by label: `result["onnx"]`."""

    source: SourceInfo
    run_id: str | None
    """The export run. None when the call converted nothing."""
    exports: tuple[Export, ...]

    @property
    def ok(self) -> bool:
        return all(export.ok for export in self.exports)

    def __getitem__(self, label: str) -> Export:
        for export in self.exports:
            if label in (export.label, export.target):
                return export
        raise KeyError(f"{label!r}: this result has {[export.label for export in self.exports]}")

    def __contains__(self, label: str) -> bool:
        return any(label in (export.label, export.target) for export in self.exports)

    def raise_for_status(self) -> None:
        """Raise `NotVerifiedError`, with every target's reason, unless all are verified."""
        if not self.ok:
            raise NotVerifiedError("\n".join(e.error or "" for e in self.exports if not e.ok))

    def to_dict(self) -> dict[str, Any]:
        """What `convert --json` prints."""
        return {
            "source": self.source.model_dump(include={"uri", "flavor"}),
            "run_id": self.run_id,
            "exports": [export.to_dict() for export in self.exports],
        }
