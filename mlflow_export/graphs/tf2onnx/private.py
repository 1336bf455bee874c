"""Every name of tf2onnx's that is used here. Its public API is `tf2onnx.convert` alone."""

from __future__ import annotations

from tf2onnx.constants import OPSET_TO_IR_VERSION
from tf2onnx.optimizer import optimize_graph
from tf2onnx.tf_loader import (
    convert_variables_to_constants_large_model,
    fix_freezing_errors_part2,
    tf_optimize,
)
from tf2onnx.tfonnx import process_tf_graph

__all__ = [
    "NEWEST_OPSET",
    "convert_variables_to_constants_large_model",
    "fix_freezing_errors_part2",
    "optimize_graph",
    "process_tf_graph",
    "tf_optimize",
]

NEWEST_OPSET: int = max(OPSET_TO_IR_VERSION)
