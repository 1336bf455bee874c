"""Writes another way what OpenVINO's CPU plug-in would compute wrongly.

A rule takes an operator and what is known of the graph, and returns what to use for its first
output, or None. Most are for rare operators, or only for a result that something sensitive reads,
so an ordinary network stays as it is.
"""

from __future__ import annotations

from typing import Any

import openvino
from packaging.version import Version

from mlflow_export.graphs.onnx.splicing import NETWORK
from mlflow_export.runtime.guards import GUARD_OUTPUT
from mlflow_export.targets.openvino.repairs import (
    casts,
    floats,
    indices,
    integers,
    layers,
    not_finite,
    overflow,
    sizes,
)
from mlflow_export.targets.openvino.repairs.facts import Facts
from mlflow_export.targets.openvino.repairs.values import Value

_RULES = [own.RULES for own in (integers, sizes, floats, casts, not_finite, indices, layers)]
_COMPARES_INTEGERS = Version(openvino.__version__.partition("-")[0]) >= Version("2026.5")


def repair(model: Any) -> None:
    """Change the `openvino.Model` in place."""
    facts = Facts(model)
    # Such a graph marks the rows on which its own arithmetic overflows, but not a network's in it.
    is_guarded = any(GUARD_OUTPUT in port.get_names() for port in model.outputs)
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        if kind == "If":
            repair(node.get_then_body())
            repair(node.get_else_body())
        elif kind in ("Loop", "TensorIterator"):
            repair(node.get_function())
        if not facts.varies(node):
            continue
        readers = node.output(0).get_target_inputs() if node.get_output_size() else ()
        results = (rules[kind](node, facts) for rules in _RULES if kind in rules)
        result = next(filter(None, results), None)
        if readers and (not is_guarded or node.get_friendly_name().startswith(f"{NETWORK}/")):
            result = overflow.checked(node, result or Value.of(node), facts) or result
        if result is not None:
            facts.inherit(result.output, node.output(0))
            _replace(node.output(0), result, readers)
    floats.unshare_scalars(model)
    model.validate_nodes_and_infer_types()
    if not _COMPARES_INTEGERS:
        _repair_comparisons(model)


def _repair_comparisons(model: Any) -> None:
    """In a pass of its own, since the other repairs compare integers too."""
    facts = Facts(model)
    for node in model.get_ordered_ops():
        if rule := integers.OLDER_RULES.get(node.get_type_name()):
            readers = node.output(0).get_target_inputs()
            if (result := rule(node, facts)) is not None:
                facts.inherit(result.output, node.output(0))
                _replace(node.output(0), result, readers)
    model.validate_nodes_and_infer_types()


def _replace(old: Any, new: Value, readers: Any) -> None:
    """`readers` were listed before `new` was built, since that may itself read `old`."""
    names = old.get_names()
    old.set_names(set())
    for reader in readers:
        reader.replace_source_output(new.output)
    new.output.add_names(names)
