"""Puts what became of a version's registration in the result of a single pass."""

from __future__ import annotations

from mlflow_export.hooks.addressing.steps import Candidate, Goal, notice_for, with_faults
from mlflow_export.hooks.addressing.view import Change
from mlflow_export.hooks.addressing.writer import Turn
from mlflow_export.pipeline.register import unregistered
from mlflow_export.records.results import Export, ExportResult
from mlflow_export.tracking.registry import VersionId


def with_addresses(result: ExportResult, version: VersionId, turn: Turn) -> ExportResult:
    exports = {export.label: export for export in result.exports}
    for goal in turn.view.goals:
        export = exports.get(goal.owner.label)
        for candidate in with_faults(goal, turn.view.faults).candidates:
            if candidate.id == version and export is not None and export.ok:
                exports[export.label] = _completed(export, candidate, goal, turn)
    return result.model_copy(update={"exports": tuple(exports.values())})


def _completed(export: Export, candidate: Candidate, goal: Goal, turn: Turn) -> Export:
    address = turn.view.addresses[goal.address]
    errors = [
        error
        for write, error in turn.errors.items()
        if isinstance(write, Change) and write.address == goal.address
    ]
    cause = turn.failure or next(iter(errors), None)
    if refusal := address.refusal(goal.owner) or candidate.refusal:
        return unregistered(export, refusal)
    if candidate.entry is None or (version := address.find(candidate.entry)) is None:
        return unregistered(export, cause or "It waits for an export that is yet to be made.")
    export = export.model_copy(
        update={"registered_as": export.registered_as or address.uri(version)}
    )
    for mark, holder in goal.holders.items():
        if holder == candidate.id and (notice := notice_for(mark, goal, address, turn.view.faults)):
            if cause:
                message = f"{export.label}: registered, but {mark.on(address.name)} was not moved"
                error = "\n  ".join((message, *cause.splitlines()))
                return export.model_copy(update={"status": "failed", "error": error})
            export = export.model_copy(update={"warnings": (*export.warnings, notice)})
    return export
