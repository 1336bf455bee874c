"""Reruns a published or downloaded export on its golden data."""

from __future__ import annotations

import os
from pathlib import Path

from mlflow_export.errors import ExportError, MismatchError, UsageError
from mlflow_export.jobs import steps
from mlflow_export.jobs.check import Checked, CheckJob
from mlflow_export.jobs.check_options import rule_for
from mlflow_export.pipeline.delivery import find_damage
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import Manifest
from mlflow_export.records.outcome import status_of
from mlflow_export.records.results import Export
from mlflow_export.routes import TARGETS, target_route
from mlflow_export.system.versions import installed_versions
from mlflow_export.tracking.resolve import fetch, local_path
from mlflow_export.tracking.store import Store


def verify_export(export: str | os.PathLike[str], device: str | None, work: Path) -> Export:
    where = os.fspath(export)
    folder = local_path(where) or fetch(Store(), where, work / "export")
    manifest = Manifest.read(folder)
    route = target_route(manifest.target)
    if manifest.check is None or manifest.check.tolerance is None:
        raise UsageError(f"{where} records no check, so it is not a finished export.")
    if device is not None and not route.runs_on_device:
        phones = " and ".join(name for name, other in TARGETS.items() if other.runs_on_device)
        raise UsageError(f"--device is for {phones} exports, and {where} is {manifest.label}.")
    entry = Export(target=manifest.target, label=manifest.label, status="verified")
    try:
        if damage := find_damage(folder):
            raise MismatchError(f"{damage}\nDownload the export again, or rebuild it with --force.")
        if not installed_versions(route.runtime_packages) and route.runtime_packages:
            route.needs.require(f"Verifying a {route.name} export")
        if "golden/inputs.npz" not in manifest.files:
            raise ExportError(
                "It has no golden data to run.\nExport it again with --set check.golden=samples."
            )
        job = CheckJob(
            folder=folder,
            rule=rule_for(manifest.precision, manifest.source.quantized, on_golden=True),
            tolerance=manifest.check.tolerance,
            device=device,
        )
        with Crew(work) as crew:
            checked = crew.start(steps.CHECK, "verify").run(job, Checked)
        latency_ms = checked.latency_ms if device else None
        entry = entry.model_copy(update={"check": checked.check, "latency_ms": latency_ms})
        if not checked.check.passed:
            raise MismatchError(checked.check.problem)
    except ExportError as error:
        message = f"{manifest.label}: {where} is not verified\n  " + str(error).replace(
            "\n", "\n  "
        )
        return entry.model_copy(update={"status": status_of(error), "error": message})
    return entry.model_copy(update={"model_uri": where})
