"""The five steps: resolve, sample, convert, check, publish."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from mlflow_export.pipeline.builds import Progress, convert_and_check, record_source
from mlflow_export.pipeline.publish import Publication
from mlflow_export.pipeline.request import Request
from mlflow_export.pipeline.resolve.model import find_source
from mlflow_export.processes import Crew
from mlflow_export.records.results import ExportResult
from mlflow_export.tracking.lookup import find_by_key
from mlflow_export.tracking.publish import log_source
from mlflow_export.tracking.resolve import Source, downloaded
from mlflow_export.tracking.store import Store


def run_pipeline(
    model: str | os.PathLike[str] | Source,
    request: Request,
    work: Path,
    *,
    output_dir: Path | None = None,
    force: bool = False,
    run_id: str | None = None,
    progress: Progress = lambda label, stage: None,
    crew: Crew | None = None,
) -> ExportResult:
    """Export `model`, with `work` for scratch files.

    `run_id` is a run to use as the export run. An error that `progress` raises ends the call, and
    a `crew` of the caller's lets another thread end its workers.
    """
    store = Store()
    publication = Publication(store, request, work, output_dir, progress)
    with crew or Crew(work, request.worker) as crew:
        # 1. Resolve, and reuse what is published under the same key.
        if not isinstance(source := model, Source):
            source = find_source(source, request.source, store, crew, work)
        pending = []
        for target in request.targets:
            key = request.key(source.identity, target)
            if not force and (found := find_by_key(store, source, target.label, key)):
                source = replace(source, flavor=source.flavor or found.source_flavor)
                publication.reuse(source, found)
            else:
                pending.append(target)
                progress(target.label, "loading the source")
        if not pending and run_id is None:
            return publication.result(source)

        # 2. Sample the source, and write the graphs that the targets start from.
        builds = []
        if pending:
            source = downloaded(store, source, work)
            builds = record_source(source, request, pending, crew, work)
        source = log_source(store, source)

        # 3 and 4. Convert and check each target. 5. Publish those that passed.
        finished = convert_and_check(builds, source, request, crew, progress)
        with publication.export_run(source, crew.logs, run_id), contextlib.closing(finished):
            for build in finished:
                publication.publish(source, build)
        return publication.result(source)
