"""Notes which values of a graph are a rising function of others, for the trees behind them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.graphs.onnx.thresholds import Step

_CURVES = "mlflow_export.curves"


def note_curves(result: Tensor, source: Tensor, curves: Sequence[Step]) -> None:
    """Record that each column of `result` is a rising function of that column of `source`."""
    result.builder.graph.meta.setdefault(_CURVES, {})[result.value] = (source, curves)


def noted_curves(graph: ir.Graph) -> Mapping[ir.Value, tuple[Tensor, Sequence[Step]]]:
    return dict(graph.meta.get(_CURVES, {}))
