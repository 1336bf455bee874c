"""Finds the lowest IR version that can hold a model.

A runtime refuses a file whose IR version is newer than itself, even if it has every operator, and
converters write the newest that they know: torch writes 10 for opset 18, which needs 8.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedOpsetsPass

# The last element type that each IR version added, by its number in `TensorProto.DataType`.
_LAST_TYPE = {3: 15, 4: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26}


def use_lowest_ir_version(model: ir.Model) -> None:
    RemoveUnusedOpsetsPass()(model)
    model.ir_version = max(_needed(model))


def _needed(model: ir.Model) -> Iterator[int]:
    known = onnx.helper.OP_SET_ID_VERSION_MAP
    for domain, opset in model.opset_imports.items():
        if domain in ("", "ai.onnx.ml"):
            yield known.get((domain or "ai.onnx", opset), min(model.ir_version, onnx.IR_VERSION))
    for function in model.functions.values():
        has_defaults = any(given.value is not None for given in function.attributes.values())
        yield 10 if function.overload else 9 if has_defaults else 8
    weights = [value for graph in model.graphs() for value in graph.initializers.values()]
    yield 3 if all(value.is_graph_input() for value in weights) else 4
    results = [value for node in model.graph.all_nodes() for value in node.outputs]
    for dtype in {value.dtype for value in (*model.graph.inputs, *weights, *results)}:
        holding = (version for version, last in _LAST_TYPE.items() if (dtype or 0) <= last)
        yield min(holding, default=model.ir_version)
