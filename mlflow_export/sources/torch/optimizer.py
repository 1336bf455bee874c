"""The rewrite rules with which torch's exporter may simplify a graph: those that change no answer.

These of onnxscript's are left out:

- x + 0, x - 0, x * 1 and x / 1, which match within a tolerance, and so drop an epsilon of 1e-8.
- Merging Clip, Relu, Min and Max, which is wrong for ranges that do not overlap. These rules, and
  the one for Flatten, also name a new constant after their input, so that two of them collide.
- Two Slices as a Split, which cuts an odd size elsewhere.
- Dropping the Reshapes around a MatMul, which checks only the shapes.
- Dropping a ScatterND of every row, which ignores that it may add.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import pattern
from onnxscript.rewriter.rules import common

from mlflow_export.sources.torch import private

_SAFE = (
    *("dropout_zero", "dropout_inference"),
    *("cast_constant_of_shape", "cast_constant_of_shape_without_value"),
    *("collapse_slice", "collapse_slice2", "materialize_reshape_shape", "successive_relu"),
    *("cast_cast", "no_op_cast", "no_op_expand", "reshape_reshape", "no_op_transpose"),
    *("transpose_transpose", "unsqueeze_unsqueeze", "squeeze_reshape_1d"),
    *("no_op_dynamic_scatter_nd", "normalize_pad_format_conv", "fuse_pad_into_conv"),
    *(f"fuse_batchnorm_into_{layer}" for layer in ("conv", "conv_transpose", "gemm")),
    *(f"remove_optional_bias_from_{layer}" for layer in ("conv", "conv_transpose", "gemm")),
)


def safe_rules_only() -> contextlib.AbstractContextManager[Any]:
    theirs = [getattr(common, f"{name}_rule", None) for name in _SAFE]  # older versions have fewer
    exact = [
        *_without(operator.add, 0).commute(),
        *_without(operator.mul, 1).commute(),
        _without(operator.sub, 0),
        _without(operator.truediv, 1),
        pattern.RewriteRule(_scatter, _updates, _replaces_every_row),
    ]
    return private.optimizer_rules([*exact, *filter(None, theirs)])


def _without(combine: Callable[[Any, Any], Any], neutral: int) -> Any:
    return pattern.RewriteRule(
        lambda op, x: combine(x, pattern.Constant(neutral, rel_tol=0, abs_tol=0)),
        lambda op, x: op.Identity(x),
    )


def _scatter(op: Any, data: Any, places: Any, updates: Any) -> Any:
    return op.ScatterND(data, places, updates)


def _updates(op: Any, updates: ir.Value, **_: Any) -> Any:
    return op.Identity(updates)


def _replaces_every_row(context: Any, data: ir.Value, places: ir.Value, **_: Any) -> bool:
    rows = data.shape[0] if data.shape else None
    return (
        context.root.attributes.get_string("reduction", "none") == "none"
        and isinstance(rows, int)
        and places.const_value is not None
        and places.const_value.numpy().tolist() == [[row] for row in range(rows)]
    )
