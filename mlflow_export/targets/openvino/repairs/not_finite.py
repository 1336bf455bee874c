"""Keeps NaN and infinity where the graph goes on to test for them, as `nan_to_num` does.

OpenVINO's Relu, Clamp, Maximum, Minimum and Exp make a number of NaN, and its largest of several
-inf is -3.4e38.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.splicing import NETWORK
from mlflow_export.targets.openvino.repairs.facts import ARITHMETIC, Facts, reaches
from mlflow_export.targets.openvino.repairs.values import Value, operands

_KEEPING = ARITHMETIC | {"Log", "Exp", "Tanh", "Sigmoid", "ReduceSum", "ReduceMean"}
_LARGEST = float(np.finfo(np.float32).max)


def _is_tested(node: Any, facts: Facts) -> bool:
    def is_test(reader: Any) -> bool:
        if reader.get_type_name() not in ("Equal", "NotEqual", "Less", "Greater"):
            return reader.get_type_name() in ("IsNaN", "IsInf", "IsFinite")
        left, right = operands(reader)
        constants = (facts.constant(value) for value in (left, right) if value.dtype.kind == "f")
        return left.output == right.output or any(
            constant is not None and (np.abs(constant) >= _LARGEST).any() for constant in constants
        )

    is_inside = node.get_friendly_name().startswith(f"{NETWORK}/")
    return Value.of(node).dtype.kind == "f" and (is_inside or reaches(node, is_test, _KEEPING))


def _elementwise(node: Any, facts: Facts) -> Value | None:
    if not _is_tested(node, facts):
        return None
    result = Value.of(node)
    for x in operands(node):
        result = result.replace(x.is_nan(), x)
    return result


def _extreme(node: Any, facts: Facts) -> Value | None:
    if not _is_tested(node, facts):
        return None
    (x, axes), keep = operands(node), node.get_attributes()["keep_dims"]
    start = -np.inf if node.get_type_name() == "ReduceMax" else np.inf
    result = Value.of(node).replace(x.equals(start).reduce("logical_and", axes, keep), start)
    return result.replace(x.is_nan().reduce("logical_or", axes, keep), np.nan)


def _is_nan(node: Any, facts: Facts) -> Value:
    """In a fused kernel IsNaN overwrites its input, so that `nan_to_num(tanh(x))` is all zeros."""
    return operands(node)[0].is_nan()


def _is_infinite(node: Any, facts: Facts) -> Value:
    """So does IsInf."""
    (x,), given = operands(node), node.get_attributes()
    positive, negative = (
        end if given[f"detect_{name}"] else np.nan
        for name, end in (("positive", np.inf), ("negative", -np.inf))
    )
    return x.equals(positive) | x.equals(negative)


def _greater(node: Any, facts: Facts) -> Value | None:
    """Greater and GreaterEqual are true for NaN, but Less and LessEqual are rightly false."""
    left, right = operands(node)
    mirrored = "less" if node.get_type_name() == "Greater" else "less_equal"
    return right.apply(mirrored, left) if left.dtype.kind == "f" else None


RULES = {
    **dict.fromkeys(("Greater", "GreaterEqual"), _greater),
    "IsInf": _is_infinite,
    "IsNaN": _is_nan,
    **dict.fromkeys(("Relu", "Clamp", "Maximum", "Minimum", "Exp"), _elementwise),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _extreme),
}
