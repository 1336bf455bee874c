"""Measures a source and each of its exports, one at a time, and logs the figures."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlflow_export.errors import ExportError
from mlflow_export.jobs import steps
from mlflow_export.jobs.bench import TimeExportJob, Timing
from mlflow_export.jobs.record import SourceJob
from mlflow_export.pipeline.intact import has_its_files
from mlflow_export.pipeline.model_folder import payload_bytes
from mlflow_export.pipeline.request import Request, make_request
from mlflow_export.pipeline.resolve.model import find_source
from mlflow_export.pipeline.samples_first import require_readable
from mlflow_export.pipeline.source_worker import run_source_worker
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import Manifest, Record
from mlflow_export.routes import target_route
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tracking.addresses import export_held_by
from mlflow_export.tracking.lookup import Published, find_all
from mlflow_export.tracking.measurements import log_measurement
from mlflow_export.tracking.origin import source_of
from mlflow_export.tracking.resolve import Source, downloaded, fetch
from mlflow_export.tracking.store import Store


class Measurement(Record):
    """The figures of the source, whose label is `source`, or of one export."""

    label: str
    model_uri: str
    size_bytes: int
    latency_median_ms: float | None = None
    latency_p95_ms: float | None = None
    throughput_rows_per_s: float | None = None
    note: str | None = None
    """Why there is no timing."""
    run_id: str | None = None
    """The run that has the figures as metrics."""


def bench(
    model: str | os.PathLike[str], *, samples: Any = None, options: Any = None
) -> list[Measurement]:
    """Measure `model` and the newest export of each label on this machine, and log the figures.

    Args:
        model: The source, as for `export`; or a version of an address, with its own source.
        samples: Rows for a source that has no signature or input example.
        options: Options of the scopes `source` and `worker`, as for `export`.
    """
    store = Store()
    with scratch_folder() as work:
        request = make_request(work, samples=samples, options=options)
        with Crew(work, request.worker) as crew:
            source = find_source(model, request.source, store, crew, work, request.samples)
            if (held := export_held_by(store, source)) is not None:
                source = _made_from(store, held, work)
            source = downloaded(store, source, work)
            require_readable(request.samples, source.folder)
            exports = [held] if held else find_all(store, source)
            newest = {found.label: found for found in reversed(exports)}
            rows = [(source.model, _measure_source(source, request, crew, work))]
            rows += [
                (found.model, _measure_export(found, store, crew, work))
                for _, found in sorted(newest.items())
                if has_its_files(store, found)
            ]
    return [_logged(store, source, logged_model, row) for logged_model, row in rows]


def _made_from(store: Store, export: Published, work: Path) -> Source:
    folder = fetch(store, export.uri, work)
    return source_of(store, folder, Manifest.read(folder), work)


def _measure_source(source: Source, request: Request, crew: Crew, work: Path) -> Measurement:
    def timing() -> Timing:
        assert source.folder is not None
        job = SourceJob(
            model=source.folder,
            flavor=source.flavor,
            options=request.source,
            samples=request.samples,
            output=work,
        )
        return run_source_worker(steps.TIME_SOURCE, job, Timing, crew)

    assert source.folder is not None
    return _measurement("source", source.uri, payload_bytes(source.folder), timing)


def _measure_export(found: Published, store: Store, crew: Crew, work: Path) -> Measurement:
    folder = fetch(store, found.uri, work)
    manifest = Manifest.read(folder)
    size = payload_bytes(folder, target_route(manifest.target))
    return _measurement(found.label, found.uri, size, lambda: _time(folder, manifest, crew))


def _time(folder: Path, manifest: Manifest, crew: Crew) -> Timing:
    if (route := target_route(manifest.target)).runs_on_device:
        raise ExportError("Only a phone can time it: use `verify --device`.")
    route.needs.require(f"Timing a {route.name} export")
    worker = crew.start(steps.TIME_EXPORT, manifest.label)
    return worker.run(TimeExportJob(folder=folder), Timing)


def _measurement(label: str, uri: str, size: int, timing: Callable[[], Timing]) -> Measurement:
    row = Measurement(label=label, model_uri=uri, size_bytes=size)
    try:
        return row.model_copy(update=timing().model_dump())
    except ExportError as error:
        return row.model_copy(update={"note": str(error)})


def _logged(store: Store, source: Source, logged_model: Any, row: Measurement) -> Measurement:
    figures = row.model_dump(include={"size_bytes", *Timing.model_fields}, exclude_none=True)
    run_id = log_measurement(store, source, logged_model, row.label, figures)
    return row.model_copy(update={"run_id": run_id})
