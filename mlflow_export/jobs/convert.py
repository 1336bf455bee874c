"""What a target is given and what it gives back.

A target's `convert(job: ConvertJob) -> Converted` runs in a worker. It raises `UnsupportedError`
where the model has no route, and `ExportError` for any other failure that it can explain.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mlflow_export.jobs.accuracy import AccuracyBar
from mlflow_export.jobs.check_options import Rule
from mlflow_export.records.manifest import (
    Calling,
    GraphInput,
    Guard,
    LibrarySize,
    Limit,
    Precision,
    Record,
    TensorSpec,
    Tolerance,
)


class ConvertJob(Record):
    folder: Path
    """The export's folder: write the target's own files here."""
    scratch: Path
    """For files that are not published. It lives until the check has run."""
    name: str
    """The source's name as its owner wrote it: any text."""
    options: dict[str, Any]
    onnx: Path | None
    """The source's graph, perhaps with its weights in a file beside it. Shared: leave it as is."""
    saved_model: Path | None
    """For TensorFlow's own targets: a SavedModel with the one signature `serving_default`."""
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    calling: Calling
    rejected: tuple[Limit, ...] = ()
    """As in the manifest, for a target whose files can refuse such input themselves."""
    metadata: dict[str, Any]
    """The content of `meta_data.json`, which the pipeline writes beside every target."""
    cases: Path
    """Inputs with the source's answers; `samples.cases.read_cases` opens them."""
    precision: Precision = "fp32"
    rule: Rule = "each_value"
    tolerance: Tolerance
    accuracy: AccuracyBar | None = None
    """For fp16 and int8. `precision.search` aims at it, so no target has to."""


class Converted(Record):
    inputs: tuple[TensorSpec, ...]
    """As the written model takes them: the job's, with what the target fixed or retyped."""
    outputs: tuple[TensorSpec, ...]
    graph_inputs: tuple[GraphInput, ...] | None = None
    guards: tuple[Guard, ...] = ()
    libraries: tuple[LibrarySize, ...] = ()
    """All three as in the manifest."""
    details: dict[str, Any] = {}
    """Stored in the manifest, for the runner and for people."""
    metrics: dict[str, float] = {}
    """Logged on the export."""
    notes: tuple[str, ...] = ()
    """Sentences for the user on what the conversion achieved."""
    warnings: tuple[str, ...] = ()
