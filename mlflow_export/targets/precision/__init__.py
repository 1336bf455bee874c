"""Smaller exports: what the onnx and openvino targets share of fp16 and int8."""

from typing import Literal

Precision = Literal["fp32", "fp16", "int8"]
