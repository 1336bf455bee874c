"""Shrinks the columns of a product's input that dwarf the others, and grows their weights.

A row has one scale, so a few huge columns would leave the rest no steps. The two operands share
the burden equally, as in SmoothQuant (Xiao and others, 2023).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder, constant_of

_LEAST_GAIN = 2
"""Smoothing costs a multiplication, so it must shrink the input's range this many times."""


def smooth(graph: ir.Graph, products: Sequence[ir.Node], peaks: Mapping[str, np.ndarray]) -> None:
    builder = Builder(graph)
    readers: dict[ir.Value | None, list[ir.Node]] = {}
    for node in products:
        readers.setdefault(node.inputs[0], []).append(node)
    for value, nodes in readers.items():
        assert value is not None
        matrices = [np.asarray(constant_of(node.inputs[1])) for node in nodes]
        if (factors := _factors(peaks[str(value.name)], np.hstack(matrices))) is None:
            continue
        builder.before, builder.scope = nodes[0], str(nodes[0].name)
        smoothed = builder.wrap(value, np.float32) * (1 / factors)
        for node, matrix in zip(nodes, matrices, strict=True):
            node.replace_input_with(0, smoothed.value)
            node.replace_input_with(1, builder.constant(matrix * factors[:, None]).value)


def _factors(peaks: np.ndarray, matrix: np.ndarray) -> np.ndarray | None:
    """None is below 1: a column that the samples leave near zero may not stay there."""
    weights = np.abs(matrix).max(axis=1)
    if not (live := (peaks > 0) & (weights > 0)).any():
        return None
    balanced = np.sqrt(peaks / np.maximum(weights, 1e-6 * weights.max()))
    factors = np.maximum(balanced / np.median(balanced[live]), 1).astype(np.float32)
    return factors if peaks.max() >= _LEAST_GAIN * (peaks / factors).max() else None
