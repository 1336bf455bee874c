"""The source worker's part in normalization: find the metadata, and build it in on request."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx_ir as ir

from mlflow_export.errors import UsageError
from mlflow_export.graphs.onnx.find_normalization import normalizes_scores, preprocessing_in
from mlflow_export.jobs.record import GraphRequest, Recording, SourceJob
from mlflow_export.normalization import postprocess
from mlflow_export.normalization.calibration import calibrate
from mlflow_export.normalization.fitting import check_labels, check_preprocess
from mlflow_export.normalization.found import Finding, from_state, merge
from mlflow_export.normalization.given import parse_normalization
from mlflow_export.normalization.schema import require_consistent
from mlflow_export.samples.cases import USER_ORIGIN, read_cases
from mlflow_export.sources.contract import Adapter
from mlflow_export.system.textfile import parse_json, read_text
from mlflow_export.workers.record.built_in_normalization import build_in
from mlflow_export.workers.record.edges.noise import NoiseGauge

_PROCESSOR_FILE = "components/image_processor/preprocessor_config.json"


def find_metadata(adapter: Adapter, job: SourceJob) -> dict[str, Any]:
    """The user's files win, then the logged model's metadata, then what is in the model."""
    if job.normalization.calibrate and job.samples is None:
        raise UsageError(
            "normalization.calibrate computes statistics from real rows, and there are none. "
            "Pass them with --samples."
        )
    whole = adapter.options.submodule is None
    findings = [from_state(adapter.state(), job.given.normalization, whole)]
    if (detector := adapter.detector()) is not None:
        findings.append(Finding({"preprocess": detector.preprocess}, "model"))
    if (labels := adapter.labels()) is not None:
        findings.append(Finding({"labels": [str(label) for label in labels]}, "model"))
    if detector is None and (path := adapter.folder / _PROCESSOR_FILE).is_file():
        what = "the model's image processor"
        try:
            content = parse_normalization(parse_json(read_text(path, what), what), what)
            findings.append(Finding(content, f"model: {path.name}"))
        except UsageError as error:  # the export needs no description of it
            adapter.warnings.append(f"{error} It was left out of meta_data.json.")
    if (logged := (adapter.logged.metadata or {}).get("normalization")) is not None:
        content = parse_normalization(logged, "the normalization in the model's metadata")
        findings.append(Finding(content, "logged metadata"))
    findings.append(Finding({"preprocess": job.given.resizing}, "--normalization"))
    findings.append(Finding(job.given.normalization, "--normalization"))
    if job.given.labels is not None:
        findings.append(Finding({"labels": list(job.given.labels)}, "--labels"))
    metadata = merge(findings)
    require_consistent(metadata, metadata.get("origins", {}))
    return metadata


def complete_metadata(recording: Recording, job: SourceJob) -> Recording:
    """Add what needs the model's inputs and answers, and check the whole against them."""
    metadata = recording.metadata
    warnings = check_preprocess(metadata, recording.inputs)
    check_labels(metadata, recording.outputs)
    if job.normalization.calibrate:
        answers = [c.outputs for c in read_cases(recording.cases) if c.origin == USER_ORIGIN]
        computed = calibrate(answers, recording.outputs)
        if "image_std" not in computed | metadata:
            warnings.append("Some scores are not above zero, so there are no log-score statistics.")
        new = {key: value for key, value in computed.items() if not _is_known(key, metadata)}
        origins = metadata.get("origins", {}) | dict.fromkeys(new, "samples")
        metadata = metadata | new | {"origins": origins}
        require_consistent(metadata, origins)
    return _noting(recording, metadata, warnings)


def with_normalization(
    model: ir.Model,
    recording: Recording,
    gauge: NoiseGauge,
    job: SourceJob,
    request: GraphRequest,
    folder: Path,
) -> tuple[ir.Model, Recording]:
    """Note what the graph normalizes by itself, and build in the rest of what is asked for."""
    in_graph, warnings = preprocessing_in(model, recording.metadata, recording.inputs)
    is_anomaly = "postprocess" in request.embed or "image_threshold" in recording.metadata
    if is_anomaly and (normalizes_scores(model.graph, recording.outputs) or _decides(recording)):
        in_graph.append("postprocess")
    metadata = recording.metadata | ({"in_graph": in_graph} if in_graph else {})
    recording = _noting(recording, metadata, warnings)
    if not request.embed:
        return model, recording
    return build_in(model, recording, gauge, job, request, folder)


def _is_known(key: str, metadata: dict[str, Any]) -> bool:
    return key in metadata or (key.endswith(("_min", "_max")) and key[-3:] in metadata)


def _decides(recording: Recording) -> bool:
    """Whether the model ends as anomalib 2's do, in a label and a score between 0 and 1."""
    score, _ = postprocess.IMAGE_OUTPUTS
    if not set(postprocess.IMAGE_OUTPUTS) <= {spec.name for spec in recording.outputs}:
        return False
    scores = [case.outputs[score] for case in read_cases(recording.cases)]
    return all(((values >= 0) & (values <= 1)).all() for values in scores)


def _noting(recording: Recording, metadata: dict[str, Any], warnings: list[str]) -> Recording:
    update = {"metadata": metadata, "warnings": (*recording.warnings, *warnings)}
    return recording.model_copy(update=update)
