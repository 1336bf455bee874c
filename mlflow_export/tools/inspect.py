"""Describes a source or an export, and writes golden data for it. Nothing is logged."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow_export.errors import UsageError
from mlflow_export.jobs import steps
from mlflow_export.jobs.inspect import GOLDEN_FILES, ExportJob, Fill, InspectJob, Interface
from mlflow_export.pipeline.delivery import find_damage
from mlflow_export.pipeline.request import Request, make_request
from mlflow_export.pipeline.resolve.model import find_folder
from mlflow_export.pipeline.samples_first import require_readable
from mlflow_export.pipeline.source_worker import run_source_worker
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import MANIFEST_FILE, Manifest, Record
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tracking.resolve import flavor_in
from mlflow_export.tracking.store import Store


class Inspection(Interface):
    flavor: str
    """The source's flavor, or `mlflow_export`."""
    target: str | None = None
    """For an export."""


def inspect_model(
    model: str | os.PathLike[str],
    *,
    golden: str | os.PathLike[str] | None = None,
    samples: Any = None,
    fill: Fill = "seeded",
    options: Mapping[str, Any] | None = None,
) -> Inspection:
    """Return the inputs and outputs of a source or an export.

    Args:
        model: Whatever `export` takes, or an export's URI or folder.
        golden: A folder in which to write `inputs.npz` and `outputs.npz`.
        samples: The golden inputs. They also give the shapes of a model without a signature.
        fill: The golden inputs where there are no samples: `seeded` values, or all `ones`.
        options: Options by scope, such as `{"source": {"signature_key": "embed"}}`.
    """
    if fill not in ("seeded", "ones") or (fill == "ones" and (samples is not None or not golden)):
        raise UsageError("--fill is seeded or ones; ones needs --golden, and excludes --samples.")
    with scratch_folder() as work:
        request = make_request(work, samples=samples, options=options)
        (output := work / "golden").mkdir()
        with Crew(work, request.worker) as crew:
            folder = find_folder(model, request.source, Store(), crew, work, request.samples)
            require_readable(request.samples, folder)
            describe = _of_export if (folder / MANIFEST_FILE).exists() else _of_source
            inspection = describe(folder, request, fill if golden else None, crew, output)
        if golden:
            _deliver(output, Path(golden).expanduser())
    return inspection


def _of_source(
    folder: Path, request: Request, fill: Fill | None, crew: Crew, output: Path
) -> Inspection:
    flavor = flavor_in(folder)
    job = InspectJob(
        model=folder,
        flavor=flavor,
        options=request.source,
        samples=request.samples,
        output=output,
        fill=fill,
    )
    found = run_source_worker(steps.INSPECT_SOURCE, job, Interface, crew)
    return Inspection(flavor=flavor, inputs=found.inputs, outputs=found.outputs)


def _of_export(
    folder: Path, request: Request, fill: Fill | None, crew: Crew, output: Path
) -> Inspection:
    manifest = Manifest.read(folder)
    if fill is not None:
        if damage := find_damage(folder):
            raise UsageError(f"{damage}\nDownload the export again.")
        job = ExportJob(folder=folder, samples=request.samples, fill=fill, output=output)
        crew.start(steps.INSPECT_EXPORT, "inspect").run(job, Record)
    return Inspection(
        flavor="mlflow_export",
        target=manifest.target,
        inputs=manifest.inputs,
        outputs=manifest.outputs,
    )


def _deliver(written: Path, folder: Path) -> None:
    """Replace the two files, once both are complete, and nothing else."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder) as drafts:
            for name in GOLDEN_FILES:
                shutil.copyfile(written / name, drafts / name)
            for name in GOLDEN_FILES:
                (drafts / name).replace(folder / name)
    except OSError as error:
        raise UsageError(
            f"Cannot write the golden data to {folder}: {error.strerror}. Name another folder."
        ) from error
