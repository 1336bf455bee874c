"""Keeps what a graph quantizes in 8 bits.

A tensor that is known to be integers times a step stays in that form, as `Codes`. Layers and
operators that move elements work on the integers; any other operator gets floats.
"""

from __future__ import annotations

from collections.abc import Callable

from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.quantized import layers, moving, rounding
from mlflow_export.compiler.lowering.tensors import Codes, Tensors
from mlflow_export.compiler.views import View

RULES: dict[str, Callable[[Tensors, Node], Codes | View | list[Codes] | None]] = {
    **layers.RULES,
    **moving.RULES,
    **rounding.RULES,
}
"""Each returns None where its operator has to be lowered in the usual way."""
