"""Translations that replace or complete torch.onnx's own."""

# The exporter reads these functions' annotations as ONNX types, and takes the rest for tensors.
# mypy: allow-untyped-defs, allow-incomplete-defs

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18 as op

from mlflow_export.errors import UnsupportedError
from mlflow_export.sources.torch import private, recurrent
from mlflow_export.sources.torch.pooling import adaptive_pool
from mlflow_export.sources.torch.programs import operator_name


def table(program: torch.export.ExportedProgram) -> dict[Any, Any]:
    aten = torch.ops.aten
    _refuse_projections(program)
    found = recurrent.translations() | {aten.squeeze.default: _squeeze_fixed_axes}
    pools = [node for node in program.graph.nodes if operator_name(node).startswith("adaptive_")]
    if all(_suits_own_pooling(node) for node in pools):
        found |= dict.fromkeys(private.adaptive_average_pools(), _average_pool)
        found |= dict.fromkeys(
            (aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default), _max_pool
        )
    return found


def _refuse_projections(program: torch.export.ExportedProgram) -> None:
    """torch translates them as if they were not there, to a graph that does not load."""
    for node in program.graph.nodes:
        if operator_name(node) == "lstm" and isinstance(states := node.args[1], Sequence):
            hidden, cell = (state.meta["val"].shape[2] for state in states)
            if hidden != cell:
                raise UnsupportedError(
                    "The model uses the operator aten::lstm with proj_size, which ONNX's LSTM "
                    "lacks.\nUse an LSTM followed by a Linear layer."
                )


def _suits_own_pooling(node: torch.fx.Node) -> bool:
    """Ours needs a constant output size, and does not find where each maximum was."""
    wants_places = any(
        operator_name(user) == "getitem" and user.args[1] == 1 and user.users for user in node.users
    )
    return not wants_places and all(isinstance(size, int) for size in node.args[1])


def _pool(x: ir.Value, wanted: Sequence[int], maximum: bool) -> Any:
    assert x.shape is not None
    sizes = [size if isinstance(size, int) else None for size in x.shape[-len(wanted) :]]
    return adaptive_pool(op, x, sizes, wanted, len(x.shape), maximum)


def _average_pool(x, output_size: Sequence[int]):
    return _pool(x, output_size, maximum=False)


def _max_pool(x, output_size: Sequence[int]):
    values = _pool(x, output_size, maximum=True)
    return values, op.Cast(values, to=ir.DataType.INT64)  # the second is unused, and is removed


def _squeeze_fixed_axes(x):
    """ONNX's bare Squeeze also takes the batch axis off one row, and leaves the rank unknown."""
    axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return op.Squeeze(x, axes) if axes else op.Identity(x)
