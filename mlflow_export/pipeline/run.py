"""The five steps: resolve, sample, convert, check, publish."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from mlflow_export.pipeline.address_name import AddressName
from mlflow_export.pipeline.builds import Progress, convert_and_check, record_source
from mlflow_export.pipeline.intact import find_earlier
from mlflow_export.pipeline.publish import Publication
from mlflow_export.pipeline.recheck import FAILED_STAGE, recheck
from mlflow_export.pipeline.register import registered, require_free
from mlflow_export.pipeline.request import Request
from mlflow_export.pipeline.resolve.model import find_source
from mlflow_export.processes import Crew
from mlflow_export.records.results import ExportResult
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
    register: AddressName | None = None,
    reuse_older: bool = False,
    run_id: str | None = None,
    progress: Progress = lambda label, stage: None,
    crew: Crew | None = None,
) -> ExportResult:
    """Export `model`, with `work` for scratch files.

    `reuse_older` spares exports that passed an earlier revision of the check their recheck.
    `run_id` is a run to use as the export run. An error that `progress` raises ends the call, and
    a `crew` of the caller's lets another thread end its workers.
    """
    store = Store()
    publication = Publication(store, request, work, output_dir, progress)
    with crew or Crew(work, request.worker) as crew:
        # 1. Resolve, and reuse what is published under the same key.
        if not isinstance(source := model, Source):
            source = find_source(source, request.source, store, crew, work, request.samples)
        require_free(store, register, source, [target.label for target in request.targets])
        pending, earlier = [], {}
        for target in request.targets:
            key = request.key(source.identity, target)
            earlier[target.label] = find_earlier(store, source, target.label, key, force)
            if earlier[target.label].failed:
                progress(target.label, FAILED_STAGE)
            standing = earlier[target.label].standing
            if standing and (reuse_older or not standing[0].is_older):
                source = replace(source, flavor=source.flavor or standing[0].source_flavor)
                publication.reuse(source, standing[0], earlier[target.label])
            else:
                pending.append(target)
                progress(target.label, "loading the source")

        # 2. Sample the source, and write the graphs that the targets start from.
        builds = []
        if pending:
            store.require_logged_models()
            source = downloaded(store, source, work)
            older = [label for label, found in earlier.items() if found.standing]
            for build in record_source(source, request, pending, crew, work, older):
                # An older export that gives these answers is reused after all.
                found = earlier[build.target.label]
                if passed := recheck(store, found, build, request, crew, progress):
                    publication.reuse(source, passed[0], found, passed[1])
                else:
                    builds.append(build)
        if not builds and run_id is None:
            return registered(store, register, source, publication.result(source))
        source = log_source(store, source)

        # 3 and 4. Convert and check each target. 5. Publish those that passed.
        finished = convert_and_check(builds, source, request, crew, progress)
        with publication.export_run(source, crew.logs, run_id), contextlib.closing(finished):
            for build in finished:
                publication.publish(source, build, earlier[build.target.label])
        return registered(store, register, source, publication.result(source))
