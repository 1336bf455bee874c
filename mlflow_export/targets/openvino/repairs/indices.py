"""Makes a computed index past the end of a table an error. OpenVINO would answer with zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlflow_export.targets.openvino.repairs.facts import MOVES, Facts
from mlflow_export.targets.openvino.repairs.values import Value, dtype_of, operands

# The loader's limits cover an index that is an input. The others' results are positions.
_TRUSTED = ("Parameter", "TopK", "NonZero", "NonMaxSuppression", "Unique")


def _is_computed(index: Value) -> bool:
    node = index.output.get_node()
    while node.get_type_name() in MOVES or (
        node.get_type_name() == "Convert" and dtype_of(node.input_value(0)).kind != "f"
    ):
        node = node.input_value(0).get_node()
    return node.get_type_name() not in _TRUSTED


def _check_index(node: Any, facts: Facts) -> None:
    table, index, *rest = operands(node)
    given = facts.constant(rest[0]) if rest else np.array(node.get_attributes()["axis"])
    shape = table.output.get_partial_shape()
    if given is None or shape.rank.is_dynamic or not (facts.is_fed(index) and _is_computed(index)):
        return
    (low, high), axis = facts.range(index), int(given.item()) % len(shape)
    if -(least := shape[axis].get_min_length()) <= low and high < least:
        return
    length = table.size(axis).cast(index.dtype)
    outside = (index < -length) | (index > length - 1)
    checked = index.unless(outside, f"an index is out of range in {node.get_friendly_name()}")
    node.input(1).replace_source_output(checked.output)


RULES = dict.fromkeys(("Gather", "GatherElements"), _check_index)
