"""Reruns a published or downloaded export: on its golden data, or beside its source."""

from __future__ import annotations

import dataclasses
import json
import os
import textwrap
from pathlib import Path
from typing import Any

from mlflow_export.errors import ExportError, MismatchError, StoreError, UsageError
from mlflow_export.jobs import steps
from mlflow_export.jobs.check import Checked, CheckJob
from mlflow_export.jobs.check_options import rule_for
from mlflow_export.jobs.record import Recording
from mlflow_export.normalization.given import as_stored
from mlflow_export.pipeline.builds import record_source
from mlflow_export.pipeline.delivery import find_damage
from mlflow_export.pipeline.recheck import answers_for, compare_with_source
from mlflow_export.pipeline.request import Request, make_request
from mlflow_export.pipeline.resolve.model import find_source
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import Manifest
from mlflow_export.records.outcome import status_of
from mlflow_export.records.results import Export
from mlflow_export.routes import TARGETS, target_route
from mlflow_export.samples.cases import USER_ORIGIN, fitting, read_cases
from mlflow_export.system.versions import installed_versions
from mlflow_export.tracking.origin import as_published, id_of, require_same, source_of
from mlflow_export.tracking.resolve import Source, downloaded, fetch, local_path
from mlflow_export.tracking.store import Store


def verify_export(
    export: str | os.PathLike[str], device: str | None, samples: Any, work: Path
) -> Export:
    where, store = os.fspath(export), Store()
    folder = local_path(where) or fetch(store, where, work / "export")
    manifest = Manifest.read(folder)
    route = target_route(manifest.target)
    if manifest.check is None or manifest.check.tolerance is None:
        raise UsageError(f"{where} records no check, so it is not a finished export.")
    if device is not None and not route.runs_on_device:
        phones = " and ".join(name for name, other in TARGETS.items() if other.runs_on_device)
        raise UsageError(f"--device is for {phones} exports, and {where} is {manifest.label}.")
    entry = Export(
        target=manifest.target,
        label=manifest.label,
        status="verified",
        libraries=manifest.libraries,
    )
    published = as_published(store, folder, manifest) if where.startswith("models:") else None
    if published is not None and published.failure is not None:
        warning = f"{where} failed a recheck, and is withdrawn: {published.failure}"
        entry = entry.model_copy(update={"warnings": (warning,)})
    try:
        if damage := find_damage(folder):
            raise MismatchError(f"{damage}\nDownload the export again, or rebuild it with --force.")
        if not installed_versions(route.runtime_packages) and route.runtime_packages:
            route.needs.require(f"Verifying a {route.name} export")
        if samples is None:
            checked = _on_golden_data(folder, manifest, device, work)
        else:
            checked = _beside_source(folder, manifest, device, samples, store, work)
            entry = entry.model_copy(update={"warnings": entry.warnings + checked.check.warnings})
        latency_ms = checked.latency_ms if device else None
        entry = entry.model_copy(update={"check": checked.check, "latency_ms": latency_ms})
        entry = entry.model_copy(update={"warnings": entry.warnings + checked.not_run})
        if not checked.check.passed:
            raise MismatchError(checked.check.problem)
    except ExportError as error:
        if samples is not None and isinstance(error, UsageError | StoreError):
            raise
        message = f"{manifest.label}: {where} is not verified\n{textwrap.indent(str(error), '  ')}"
        return entry.model_copy(update={"status": status_of(error), "error": message})
    return entry.model_copy(update={"model_uri": where})


def _on_golden_data(folder: Path, manifest: Manifest, device: str | None, work: Path) -> Checked:
    assert manifest.check is not None and manifest.check.tolerance is not None
    if "golden/inputs.npz" not in manifest.files:
        raise ExportError(
            "It has no golden data to run.\nPass rows with --samples, or export it again with "
            "--set check.golden=samples."
        )
    job = CheckJob(
        folder=folder,
        rule=rule_for(manifest.precision, manifest.source.quantized, on_golden=True),
        tolerance=manifest.check.tolerance,
        device=device,
    )
    with Crew(work) as crew:
        return crew.start(steps.CHECK, "verify").run(job, Checked)


def _beside_source(
    folder: Path, manifest: Manifest, device: str | None, samples: Any, store: Store, work: Path
) -> Checked:
    request = _request_of(folder, manifest, samples, work)
    with Crew(work, request.worker) as crew:
        source = downloaded(store, _source(folder, manifest, request, store, crew, work), work)
        (build,) = record_source(
            source,
            request,
            request.targets,
            crew,
            work,
            [manifest.label],
            manifest.inputs_by_column,
        )
        _require_samples_that_fit(manifest, answers_for(build))
        return compare_with_source(folder, build, request, crew, on_new_rows=True, device=device)


def _source(
    folder: Path, manifest: Manifest, request: Request, store: Store, crew: Crew, work: Path
) -> Source:
    """The source of an export that was not published may be a file that was never logged."""
    info = manifest.source
    if info.model_id is not None or id_of(folder) is not None or "://" in info.uri:
        return source_of(store, folder, manifest, work)
    source = find_source(info.uri, request.source, store, crew, work, look_up_files=False)
    return require_same(source, info.uri, info.identity)


def _request_of(folder: Path, manifest: Manifest, samples: Any, work: Path) -> Request:
    """The call that made the export, on other rows. Its statistics are not computed again."""
    normalization = manifest.options.get("normalization", {}) | {"calibrate": False}
    options = manifest.options | {"normalization": normalization}
    request = make_request(work, manifest.target, samples, options=options)
    metadata = json.loads((folder / "meta_data.json").read_text("utf-8"))
    return dataclasses.replace(request, given=as_stored(metadata))


def _require_samples_that_fit(manifest: Manifest, recording: Recording) -> None:
    """The check leaves out rows of another shape, and a pass without them would prove nothing."""
    if {spec.name for spec in manifest.inputs_by_column} <= {
        spec.name for spec in recording.inputs
    }:
        given = [case for case in read_cases(recording.cases) if case.origin.endswith(USER_ORIGIN)]
        if not fitting(given, manifest.inputs_by_column, manifest.calling.batched):
            shapes = ", ".join(f"'{spec.name}' {spec.shape}" for spec in manifest.inputs_by_column)
            raise UsageError(
                f"No sample has the shape that the export takes: {shapes}.\n"
                "Pass rows of that shape."
            )
