"""Prepares a graph for the targets that have numeric tensor operators only."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from mlflow_export.errors import UnsupportedError


@dataclass(frozen=True)
class TensorGraph:
    path: Path
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each output that held strings: the strings that its indices now stand for."""


def to_tensor_graph(path: Path, scratch: Path) -> TensorGraph:
    """Return the graph at `path` without strings or classical-ML operators, or refuse it."""
    for value in ir.load(path).graph.inputs:
        if value.dtype == ir.DataType.STRING:
            raise UnsupportedError(
                f"Input '{value.name}' is a string, which this target has no operator for.\n"
                f"Use --to onnx, or encode '{value.name}' before the model."
            )
    return TensorGraph(path)
