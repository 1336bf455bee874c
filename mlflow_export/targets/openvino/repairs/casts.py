"""Casts floats to int64. OpenVINO gives the least int32 for any that int32 does not hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlflow_export.targets.openvino.repairs.facts import MOVES, Facts, reaches
from mlflow_export.targets.openvino.repairs.values import Value, dtype_of, operands

_FAR, _SMALL = 2.0**30, 1 << 24
_PAST_INT64 = 2.0**63  # from here on the source's own cast is unspecified
_DEPTH = 8
_BOUNDS = {"Maximum": {"low"}, "Relu": {"low"}, "Minimum": {"high"}, "Clamp": {"low", "high"}}
_CARRYING = MOVES | {"Add", "Subtract", "Multiply", "Negative", "Abs", "Concat"}


def _is_small(value: Value, facts: Facts) -> bool:
    """A small constant, or a size."""
    is_size = facts.varies(value.output.get_node()) and not facts.is_fed(value)
    return is_size or facts.magnitude(value) < _SMALL


def _ends_clamped(value: Value, facts: Facts, bounds: set[str], depth: int = _DEPTH) -> bool:
    """Whether all that reads it gives one answer for all values that are far out on one side."""

    def holds(port: Any) -> bool:
        reader = port.get_node()
        kind, given = reader.get_type_name(), operands(reader)
        del given[port.get_index()]
        if kind == "ShapeOf":
            return True
        if kind in MOVES:
            passes = port.get_index() == 0
        elif kind == "Clamp":
            passes = facts.magnitude(Value.of(reader)) < _SMALL
        else:
            is_shift = kind == "Add" or (kind == "Subtract" and port.get_index() == 0)
            passes = (is_shift or kind in _BOUNDS) and all(_is_small(x, facts) for x in given)
        wider = bounds | _BOUNDS.get(kind, set())
        return passes and all(
            _ends_clamped(Value(output), facts, wider, depth - 1) for output in reader.outputs()
        )

    return len(bounds) == 2 or (depth > 0 and all(map(holds, value.output.get_target_inputs())))


def _shows_the_number(reader: Any) -> bool:
    if reader.get_type_name() == "Convert":
        return dtype_of(reader.output(0)).kind == "f"
    return reader.get_type_name() in ("Result", "Divide", "Mod", "FloorMod", "ReduceSum", "CumSum")


def _is_cast(node: Any, facts: Facts) -> bool:
    if node.get_type_name() != "Convert" or dtype_of(node.output(0)) != np.int64:
        return False
    (x,) = operands(node)
    return x.dtype in (np.float32, np.float64) and facts.is_fed(x)


def _saturated(node: Any, facts: Facts) -> Value | None:
    if not _is_cast(node, facts) or not _ends_clamped(Value.of(node), facts, set()):
        return None
    (x,) = operands(node)
    held = x.apply("maximum", -_FAR).apply("minimum", _FAR)
    return held.replace(~(x < _PAST_INT64), -_FAR).cast(np.int64)


def where_lost(node: Any, facts: Facts) -> Value | None:
    """Where a cast loses a number that the graph goes on to use. None for any other operator."""
    if not _is_cast(node, facts) or not reaches(node, _shows_the_number, _CARRYING):
        return None
    size = abs(operands(node)[0])
    return ~(size < 2.0**31) & (size < _PAST_INT64)


RULES = {"Convert": _saturated}
