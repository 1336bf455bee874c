"""Finds the normalization that a graph already does, so that it is not done twice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.manifest import TensorSpec
from mlflow_export.normalization.postprocess import anomaly_outputs
from mlflow_export.normalization.preprocess import image_input, pixel_scale
from mlflow_export.rewrites.builder import constant_of

_MOVES = ("Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose")
_BEFORE_SCALING = (*_MOVES, "Resize", "Slice", "Pad", "Round", "Gather")
_AFTER_SCALING = (*_MOVES, "ReduceMax")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_PIXEL_GAIN = 1 / 20  # a graph that shrinks its input this much takes pixel values

_Affine = tuple[np.ndarray, np.ndarray]


def preprocessing_in(
    graph: ir.Graph, metadata: Mapping[str, Any], inputs: Sequence[TensorSpec]
) -> tuple[list[str], list[str]]:
    """Return the keys of `preprocess` that the graph applies itself, and warnings."""
    given, spec = metadata.get("preprocess", {}), image_input(inputs)
    start = next((value for value in graph.inputs if spec and value.name == spec.name), None)
    if start is None or (scale := pixel_scale(given)) is None or not (steps := _scalings(start)):
        return [], []
    mean, std = np.array(given.get("mean", [0.0])), np.array(given.get("std", [1.0]))
    standardizes = mean.any() or (std != 1).any()
    if standardizes and _any_is(steps, scale / std, -mean / std):
        return ["scale", "mean", "std"], []
    if standardizes and _any_is(steps, 1 / std, -mean / std):
        return ["mean", "std"], []
    gain, offset = steps[-1]
    if _any_is(steps[-1:] if standardizes else steps, np.array([scale]), np.zeros(1)):
        return ["scale"], []
    own = f"The graph scales its input itself (by {_listed(gain)}, plus {_listed(offset)})"
    if np.abs(gain).max() <= _PIXEL_GAIN:
        return ["scale", "mean", "std"], [f"{own}, so `preprocess`, which differs, is not applied."]
    doubt = f"{own}, and `preprocess` is applied before that. Check that both are meant."
    return [], [doubt] if standardizes else []


def normalizes_scores(graph: ir.Graph, outputs: Sequence[TensorSpec]) -> bool:
    """Whether an anomaly score or map ends in min-max's clip to [0, 1], or in a normal CDF."""
    names = {spec.name for spec in anomaly_outputs(outputs) if spec}
    return any(_is_normalized(value) for value in graph.outputs if value.name in names)


def _scalings(value: ir.Value) -> list[_Affine]:
    """The gain and offset after each step of constant arithmetic that the input starts with."""
    steps: list[_Affine] = []
    gain, offset = np.ones(1), np.zeros(1)
    while len(users := [node for node in value.consumers() if node.op_type != "Shape"]) == 1:
        node = users[0]
        if node.op_type in _ARITHMETIC:
            first = node.inputs[0] is value
            constant = _constant(node.inputs[1 if first else 0])
            if constant is None or not (first or node.op_type in ("Add", "Mul")):
                break
            if constant.size > 4 or len({gain.size, offset.size, constant.size} - {1}) > 1:
                break
            if node.op_type in ("Mul", "Div"):
                factor = constant if node.op_type == "Mul" else 1 / constant
                gain, offset = gain * factor, offset * factor
            else:
                offset = offset + (constant if node.op_type == "Add" else -constant)
            steps.append((gain, offset))
        elif node.op_type not in _BEFORE_SCALING:
            break
        value = node.outputs[0]
    return steps


def _constant(value: ir.Value | None) -> np.ndarray | None:
    while value is not None and (node := value.producer()) and node.op_type in _MOVES:
        value = node.inputs[0]
    array = constant_of(value)
    return None if array is None else array.astype(np.float64).ravel()


def _any_is(steps: Sequence[_Affine], gain: np.ndarray, offset: np.ndarray) -> bool:
    def close(found: np.ndarray, wanted: np.ndarray, slack: float) -> bool:
        comparable = len({found.size, wanted.size} - {1}) <= 1
        return comparable and np.allclose(found, wanted, rtol=5e-3, atol=slack)

    return any(close(step[0], gain, 0) and close(step[1], offset, 1e-3) for step in steps)


def _listed(values: np.ndarray) -> str:
    return ", ".join(f"{value:.4g}" for value in values)


def _is_normalized(value: ir.Value | None) -> bool:
    bounds: list[float] = []
    while value is not None and (node := value.producer()) is not None:
        constants = [_constant(operand) for operand in node.inputs]
        numbers = [array.item() for array in constants if array is not None and array.size == 1]
        variables = [v for v, array in zip(node.inputs, constants, strict=True) if array is None]
        if node.op_type == "Erf":
            return True
        if node.op_type == "Where":  # anomalib passes raw scores on where its statistics are unset
            branches = node.inputs[1:]
            if (condition := constants[0]) is not None and condition.size == 1:
                branches = branches[:1] if condition.item() else branches[1:]
            return any(map(_is_normalized, branches))
        if node.op_type in ("Clip", "Min", "Max", "Relu"):
            bounds += [0.0] if node.op_type == "Relu" else numbers
            if sorted(bounds) == [0, 1]:
                return True
        elif node.op_type not in _AFTER_SCALING and not (
            node.op_type in _ARITHMETIC and numbers in ([0.5], [1], [2])  # (1 + erf) / 2
        ):
            break
        value = variables[0] if variables else None
    return False
