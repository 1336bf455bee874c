"""What the calling process and the source worker exchange."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

from mlflow_export.jobs.detection_options import DetectionOptions
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.normalization.given import Given, NormalizationOptions
from mlflow_export.records.manifest import Calling, ColumnRule, Limit, Record, TensorSpec
from mlflow_export.routes import Form


class GraphRequest(Record):
    """A form of the source that a target starts from. Targets that agree share one."""

    form: Form = "onnx"
    opset: int | None = None
    embed: tuple[str, ...] = ()
    fixed_shapes: tuple[tuple[str, tuple[int, ...]], ...] | None = None
    """With `preprocess` embedded: the `shapes` of a target that compiles for one size."""
    resize: str = "fast"
    """Or `training`; or `frames`, which are resized as in training before they reach the graph."""

    def folder(self, parent: Path) -> Path:
        digest = hashlib.sha256(self.model_dump_json().encode()).hexdigest()
        return parent / f"{self.form}-{digest[:8]}"

    def outcome(self, parent: Path) -> Path:
        return self.folder(parent).with_suffix(".json")


class SourceJob(Record):
    model: Path
    """The MLflow model folder."""
    flavor: str
    options: SourceOptions = SourceOptions()
    samples: Path | None = None
    truth: str | None = None
    """The samples' column of true answers, which the model must not get."""
    needs_truth: bool = False
    """An export is to be judged by it."""
    skip: tuple[str, ...] = ()
    """The kinds of edge row to leave out."""
    golden_from_samples: bool = False
    given: Given = Given()
    normalization: NormalizationOptions = NormalizationOptions()
    detection: DetectionOptions = DetectionOptions()
    shapes: tuple[dict[str, tuple[int, ...]], ...] = ()
    """Input shapes that targets will be fixed to, at which the source must be recorded too."""
    batches: tuple[int, ...] = (1,)
    """What those targets fix the first axis of the other inputs to."""
    graphs: tuple[GraphRequest, ...] = ()
    judges_published: bool = False
    """An export exists already, so edge rows are wanted even if no graph can be written."""
    exported_inputs: tuple[TensorSpec, ...] = ()
    """Those of an export that is verified on other samples than it was made with."""
    output: Path
    caution: str | None = None
    """How this environment differs from the model's own, for the warnings and for any error."""


class Recording(Record):
    """The source's interface and its answers."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    calling: Calling
    quantized: bool = False
    """The source itself computes in 8 bits."""
    cases: Path
    """See `samples.cases`."""
    golden: Path
    """The cases that may be published."""
    truth: Path | None = None
    """See `jobs.accuracy.Truth`."""
    rejected: tuple[Limit, ...] = ()
    """The inputs for which the source raises."""
    limits: tuple[Limit, ...] = ()
    """The sizes for which the source takes a branch that its graph lacks."""
    column_rules: tuple[ColumnRule, ...] = ()
    metadata: dict[str, Any] = {}
    """The content of `meta_data.json`."""
    mlmodel: dict[str, Any] = {}
    """Fields for the export's MLmodel file: the signature and the input example's."""
    assets: Path | None = None
    """A folder whose content goes into every export: the input example, a tokenizer."""
    requirements: tuple[str, ...] = ()
    """What the export's pyfunc needs beside its runtime."""
    latency_ms: float | None = None
    """A rough figure for the smallest call."""
    warnings: tuple[str, ...] = ()


class Graph(Record):
    """The answer to a `GraphRequest`."""

    path: Path
    recording: Recording
    converters: dict[str, str] = {}
    """The versions of the packages that made it."""


class WrapJob(Record):
    """Asks for a bare model file to be checked and laid out as an MLflow model in `folder`.

    The same file must give the same folder, byte for byte: its content is the source's identity.
    """

    path: Path
    folder: Path
