"""Writes golden data for an export."""

from __future__ import annotations

import numpy as np

from mlflow_export.errors import UsageError
from mlflow_export.jobs.inspect import GOLDEN_FILES, ExportJob
from mlflow_export.records.manifest import Manifest, Record
from mlflow_export.runtime.batching import count_rows, take_rows
from mlflow_export.runtime.packing import packed, unpacked
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import Session
from mlflow_export.samples.cases import read_npz
from mlflow_export.samples.fit import fit
from mlflow_export.samples.read import read_samples
from mlflow_export.targets.runners import open_runners
from mlflow_export.workers.inspect.golden import filled, write_golden


def run(job: ExportJob) -> Record:
    """Seeded rows come with the source's own answers; on any others, the export is run."""
    manifest = Manifest.read(job.folder)
    described = manifest.model_dump()
    specs = described["inputs"]
    if job.samples is not None:
        samples = read_samples(job.samples, manifest.inputs_by_column, every_row=True)
        inputs = packed(fit(samples, manifest.inputs_by_column, "the samples"), specs)
    else:
        stored, answers = _stored(job, manifest)
        inputs = filled(stored, job.fill)
        if job.fill == "seeded":
            write_golden(job.output, stored, lambda _: answers)
            return Record()
    session = Session(open_runners(job.folder, manifest, job.output)[-1], described)
    write_golden(job.output, inputs, lambda given: session.run(unpacked(given, specs)))
    return Record()


def _stored(job: ExportJob, manifest: Manifest) -> list[Tensors]:
    """The export's golden inputs and outputs, as one call takes and gives them."""
    if not all((job.folder / "golden" / name).is_file() for name in GOLDEN_FILES):
        raise UsageError("The export has no golden data. Pass rows with --samples FILE.")
    stored = [read_npz(job.folder / "golden" / name) for name in GOLDEN_FILES]
    if manifest.calling.batched and (batch := manifest.inputs[0].shape[0]) > 0:
        return [take_rows(rows, np.arange(batch) % count_rows(rows)) for rows in stored]
    return stored
