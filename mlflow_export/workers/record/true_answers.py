"""Keeps the samples' true answers for the other workers, once it is sure that they can judge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mlflow_export.comparison import holdout
from mlflow_export.comparison.accuracy import require_enough
from mlflow_export.comparison.classes import find_class_outputs
from mlflow_export.comparison.quantized import dequantized
from mlflow_export.jobs.accuracy import Truth
from mlflow_export.jobs.record import Recording, SourceJob
from mlflow_export.runtime.batching import count_rows
from mlflow_export.samples.cases import Case
from mlflow_export.sources.contract import Adapter
from mlflow_export.workers.record.given_rows import GivenRows


def with_truth(
    recording: Recording, adapter: Adapter, given: GivenRows, cases: Sequence[Case], job: SourceJob
) -> Recording:
    if given.truth is None or given.samples is None or not job.needs_truth:
        return recording
    batched = recording.calling.batched
    truth = Truth(
        column=given.truth.name,
        answers=tuple(given.truth.answers(count_rows(given.samples))) if batched else (),
        from_folders=given.truth.from_folders,
        own_labels=tuple(map(str, adapter.labels() or ())),
        labels=tuple(map(str, recording.metadata.get("labels", ()))),
    )
    if batched:
        require_enough(holdout.user_rows(cases, batched), halved=not job.exported_inputs)
    # Built-in post-processing has outputs of its own, which its target's worker looks at.
    if not any("postprocess" in request.embed for request in job.graphs):
        real = [replace(c, outputs=dequantized(c.outputs, recording.outputs)) for c in cases]
        find_class_outputs(real, truth, batched)
    (path := job.output / "truth.json").write_text(truth.model_dump_json(), "utf-8")
    return recording.model_copy(update={"truth": path})
