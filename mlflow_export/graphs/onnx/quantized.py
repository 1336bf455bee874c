"""Readies for the compiler a source that computes in 8 bits already."""

from __future__ import annotations

import re
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mlflow_export.graphs.onnx.builder import LOWEST_OPSET
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.interface import fed_by_inputs, with_opset
from mlflow_export.graphs.onnx.lowering.quantized_operators import DOMAIN, lower_quantized
from mlflow_export.graphs.onnx.lowering.whole_numbers import mark_integers

# ONNX's operators on 8-bit values, and those that ONNX Runtime's quantizers add.
QUANTIZED = re.compile(r"[Qq]uantize|Integer|^Q(Linear|Gemm|Attention|Embed|MoE)|NBits|Bnb4")


def as_integer_graph(source: Path, path: Path) -> Path | None:
    """Return the graph in ONNX's own 8-bit operators: `source`, or one written to `path`.

    None means that it computes in floats, though its weights may be stored as integers.
    """
    model = ir.load(source)
    fed = fed_by_inputs(graph := model.graph)
    found = any(QUANTIZED.search(node.op_type) and fed.intersection(node.inputs) for node in graph)
    if any(node.domain == DOMAIN or node.op_type == "Round" for node in graph):
        model = with_opset(model, max(model.opset_imports.get("", 0), LOWEST_OPSET))
        model.ir_version = max(model.ir_version, 7)
        model.graph.sort()
        if lower_quantized(model.graph) or mark_integers(model.graph):
            save_working(RemoveUnusedNodesPass()(model).model, path)
            return path
    return source if found else None
