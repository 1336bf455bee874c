"""Half precision: weights that are stored in it, and layers that compute in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any

import numpy as np

from mlflow_export.compiler.expressions import Expr
from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.tensors import Tensors
from mlflow_export.compiler.operations import Forest, Operation
from mlflow_export.compiler.views import Buffer, View

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FEWEST_STORED = 256


def _as_half(array: np.ndarray | None) -> np.ndarray | None:
    """Return floats in float16, if they are finite and lose nothing by it."""
    if array is None or array.dtype.kind != "f":
        return None
    with np.errstate(over="ignore"):
        half = array.astype(np.float16)
    return half if np.isfinite(half).all() and (half == array).all() else None


def half_factors(tensors: Tensors, node: Node) -> dict[int, View]:
    """Return a layer's input in float16, if its weights allow that. Later readers get it too."""
    x, w = node.input(0), node.input(1)
    if node.op not in _LAYERS or x is None or w is None or x.data is not None:
        return {}
    if x.dtype not in ("float16", "float32") or _as_half(w.data) is None:
        return {}
    made = tensors.made[x]
    if not (isinstance(made, View) and made.dtype == "float16"):
        source = tensors.view(x)
        made = tensors.plan.cast(source, "float16")
        if source.buffer.place == "arena":
            tensors.made[x] = made
    return {0: made}


def stored_in_half(operations: Sequence[Operation]) -> list[Operation]:
    """Halve the weights that lose nothing by it. Kernels widen them as they load."""

    @cache
    def halved(buffer: Buffer) -> Buffer:
        half = _as_half(buffer.data) if buffer.size >= _FEWEST_STORED else None
        return buffer if half is None else replace(buffer, data=half)

    def changed(value: Any) -> Any:
        if isinstance(value, View):
            return replace(value, buffer=halved(value.buffer))
        return value.with_views(changed) if isinstance(value, Expr) else value

    return [
        own
        if isinstance(own, Forest)
        else replace(own, **{item.name: changed(getattr(own, item.name)) for item in fields(own)})
        for own in operations
    ]
