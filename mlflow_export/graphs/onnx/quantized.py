"""Recognizes graphs that compute in 8 bits already."""

from __future__ import annotations

import re

import onnx_ir as ir

from mlflow_export.graphs.onnx.interface import fed_by_inputs

# ONNX's operators on 8-bit values, and those that ONNX Runtime's quantizers add.
QUANTIZED = re.compile(r"[Qq]uantize|Integer|^Q(Linear|Gemm|Attention|Embed|MoE)|NBits|Bnb4")


def computes_in_8_bits(graph: ir.Graph) -> bool:
    """Weights that are only stored as integers do not count."""
    fed = fed_by_inputs(graph)
    return any(QUANTIZED.search(node.op_type) and fed.intersection(node.inputs) for node in graph)
