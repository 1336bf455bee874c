"""The pipeline without its last step: convert and check, and write nothing to MLflow.

A published export is never reused, since its tags say nothing of what today's converters and
check make of the model.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import textwrap
from collections.abc import Generator
from pathlib import Path

from mlflow_export.errors import ExportError
from mlflow_export.pipeline import delivery
from mlflow_export.pipeline.builds import Build, Progress, convert_and_check, record_source
from mlflow_export.pipeline.model_folder import seal
from mlflow_export.pipeline.request import Request
from mlflow_export.pipeline.resolve.model import find_source
from mlflow_export.processes import Crew
from mlflow_export.records.results import Export, ExportResult
from mlflow_export.system.outlets import redact_files
from mlflow_export.tracking.resolve import Source, downloaded
from mlflow_export.tracking.store import Store


def run_trial(
    model: str | os.PathLike[str],
    request: Request,
    work: Path,
    *,
    output_dir: Path | None = None,
    progress: Progress = lambda label, stage: None,
    crew: Crew | None = None,
) -> ExportResult:
    """Like `run_pipeline`. For a local model no store is opened, which would create one."""
    store, entries = Store(), {}
    if output_dir is not None:
        for target in request.targets:
            delivery.require_replaceable(output_dir / target.label)
    with crew or Crew(work, request.worker) as crew:
        source = find_source(
            model, request.source, store, crew, work, request.samples, look_up_files=False
        )
        for target in request.targets:
            progress(target.label, "loading the source")
        source = downloaded(store, source, work)
        with contextlib.closing(try_targets(source, request, crew, work, progress)) as finished:
            for build in finished:
                if build.error is None:
                    entry = _delivered(build, output_dir)
                else:
                    entry = build.refusal(source.uri, _kept(crew.logs / f"{build.log}.log"))
                warnings = (*entry.warnings, *request.warnings)
                entries[entry.label] = entry.model_copy(update={"warnings": warnings})
                progress(entry.label, entry.status)
    exports = tuple(entries[target.label] for target in request.targets)
    return ExportResult(source=source.info, run_id=None, exports=exports)


def try_targets(
    source: Source, request: Request, crew: Crew, work: Path, progress: Progress
) -> Generator[Build, None, None]:
    """Yield each target of a downloaded source, with either a passed check or an error."""
    builds = record_source(source, request, request.targets, crew, work)
    return convert_and_check(builds, source, request, crew, progress)


def _delivered(build: Build, output_dir: Path | None) -> Export:
    manifest, label = build.manifest, build.target.label
    assert manifest is not None and build.graph is not None
    entry = Export(
        target=manifest.target,
        label=label,
        status="verified",
        check=build.check,
        libraries=manifest.libraries,
        notes=manifest.notes,
        warnings=manifest.warnings,
    )
    if output_dir is not None:
        try:
            seal(build.folder, manifest, build.graph.recording)
            delivery.deliver(output_dir / label, delivery.copy_of(build.folder))
        except (ExportError, OSError) as error:
            message = f"{label}: verified, but not saved\n{textwrap.indent(str(error), '  ')}"
            return entry.model_copy(update={"status": "failed", "error": message})
    return entry


def _kept(log: Path) -> str | None:
    """There is no run to hold the log, so a private copy of it outlives the scratch folder."""
    with contextlib.suppress(OSError), log.open("rb") as original:
        handle, path = tempfile.mkstemp(prefix=f"mlflow-export-{log.stem}-", suffix=".log")
        with os.fdopen(handle, "wb") as copy:
            shutil.copyfileobj(original, copy)
        redact_files([Path(path)])
        return path
    return None
