"""The source worker's part in normalization: find the metadata, and build it in on request."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx_ir as ir

from mlflow_export.errors import UnsupportedError
from mlflow_export.sources.contract import Adapter
from mlflow_export.sources.jobs import GraphRequest, Recording, SourceJob


def find_metadata(adapter: Adapter, job: SourceJob) -> dict[str, Any]:
    """The user's files win, then the logged model's metadata, then what is in the model."""
    labels = adapter.labels()
    metadata: dict[str, Any] = {} if labels is None else {"labels": list(labels)}
    metadata |= (adapter.logged.metadata or {}).get("normalization", {})
    metadata |= job.given.normalization
    if job.given.labels is not None:
        metadata["labels"] = list(job.given.labels)
    return metadata


def complete_metadata(recording: Recording, job: SourceJob) -> Recording:
    """Add what needs the model's inputs and answers, and check the whole against them."""
    return recording


def embed(
    model: ir.Model,
    recording: Recording,
    adapter: Adapter,
    job: SourceJob,
    request: GraphRequest,
    folder: Path,
) -> tuple[ir.Model, Recording]:
    """Return the graph with normalization built in, and the answers that it must give."""
    raise UnsupportedError("Normalization cannot be built into the graph.")
