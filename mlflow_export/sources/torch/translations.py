"""Translations that replace or complete torch.onnx's own."""

# The exporter reads these functions' annotations as ONNX types, and takes the rest for tensors.
# mypy: allow-untyped-defs, allow-incomplete-defs

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18 as op
from torch.fx.experimental.symbolic_shapes import statically_known_true

from mlflow_export.errors import UnsupportedError
from mlflow_export.sources.torch import private, recurrent
from mlflow_export.sources.torch.formulas import FORMULAS, division, indexing, reductions, resizing
from mlflow_export.sources.torch.formulas.terms import Term
from mlflow_export.sources.torch.pooling import adaptive_pool
from mlflow_export.sources.torch.programs import operator_name


def table(program: torch.export.ExportedProgram) -> dict[Any, Any]:
    aten = torch.ops.aten
    _refuse_projections(program)
    found = recurrent.translations() | {aten.squeeze.default: _squeeze_fixed_axes}
    found |= _own_formulas(program)
    pools = [node for node in program.graph.nodes if operator_name(node).startswith("adaptive_")]
    if all(_suits_own_pooling(node) for node in pools):
        found |= dict.fromkeys(private.adaptive_average_pools(), _average_pool)
        found |= dict.fromkeys(
            (aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default), _max_pool
        )
    return found


def _own_formulas(program: torch.export.ExportedProgram) -> dict[Any, Any]:
    formulas: dict[Any, Any] = {
        torch.ops.prims.var.default: reductions.variance,
        torch.ops.aten.__rshift__.Scalar: division.shift_right,
        torch.ops.aten.__rshift__.Tensor: division.shift_right,
        torch.ops.aten.bincount.default: indexing.bincount,
        torch.ops.aten.cummax.default: functools.partial(reductions.running_extreme, operator.ge),
        torch.ops.aten.cummin.default: functools.partial(reductions.running_extreme, operator.le),
        torch.ops.aten.cumprod.default: reductions.cumprod,
        torch.ops.aten.max.dim: functools.partial(reductions.extreme, "Max"),
        torch.ops.aten.min.dim: functools.partial(reductions.extreme, "Min"),
    }
    captured_only = {
        "_upsample_bilinear2d_aa": functools.partial(resizing.filtered_to_size, False),
        "_upsample_bicubic2d_aa": functools.partial(resizing.filtered_to_size, True),
    }
    for name, formula in (FORMULAS | captured_only).items():
        packet, _, overload = name.partition(".")
        if found := getattr(getattr(torch.ops.aten, packet, None), overload or "default", None):
            formulas[found] = formula
    if _floors_a_negative_size(program):
        formulas[operator.floordiv] = division.floor_divide
    return {target: _with_terms(formula) for target, formula in formulas.items()}


def _floors_a_negative_size(program: torch.export.ExportedProgram) -> bool:
    """torch divides sizes by truncating, which is wrong in `-(-length // 4)`."""
    return any(
        not statically_known_true(getattr(size, "meta", {}).get("val", size) >= 0)
        for node in program.graph.find_nodes(op="call_function", target=operator.floordiv)
        for size in node.args
    )


def _with_terms(formula: Callable[..., Any]) -> Any:
    def wrapped(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [wrapped(item) for item in argument]
        if not isinstance(argument, ir.Value):
            return argument
        assert argument.dtype is not None
        sizes = [size if isinstance(size, int) else None for size in argument.shape or ()]
        return Term(op, argument, argument.dtype, sizes)

    def translation(*arguments, **keywords):
        named = {name: wrapped(argument) for name, argument in keywords.items()}
        result = formula(*wrapped(arguments), **named)
        return result.value if isinstance(result, Term) else tuple(term.value for term in result)

    return translation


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
