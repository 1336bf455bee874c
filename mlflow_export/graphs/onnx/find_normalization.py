"""Finds the normalization that a graph already does, so that it is not done twice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.errors import summarize
from mlflow_export.graphs.onnx.builder import constant_of
from mlflow_export.graphs.onnx.input_scaling import measure_scalings
from mlflow_export.normalization.postprocess import anomaly_outputs
from mlflow_export.normalization.preprocess import pixel_scale, resolve
from mlflow_export.records.manifest import TensorSpec

_MOVES = ("Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose")
_AFTER_SCALING = (*_MOVES, "ReduceMax")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_PIXEL_GAIN = 1 / 20  # a graph that shrinks its input this much takes pixel values
_PIXEL_OFFSET = 20  # and so does one that subtracts this many units of it


def preprocessing_in(
    model: ir.Model, metadata: Mapping[str, Any], inputs: Sequence[TensorSpec]
) -> tuple[list[str], list[str]]:
    """Return the keys of `preprocess` that the graph applies itself, and warnings."""
    given = metadata.get("preprocess", {})
    as_floats = [
        s.model_copy(update={"dtype": "float32"}) if s.dtype == "uint8" else s for s in inputs
    ]
    plan = resolve({"preprocess": given}, as_floats)
    if plan is None or pixel_scale(given) is None or plan.spec.quantization:
        return [], []
    try:
        steps = measure_scalings(model, plan)
    except Exception as error:
        reason = summarize(error, 200)
        return [], [f"Check that the model does not scale images itself; the test failed: {reason}"]
    if not steps:
        return [], []
    scale, mean, std = plan.scale, np.array(plan.mean), np.array(plan.std)
    standardizes = mean.any() or (std != 1).any()
    for keys, gain in ((["scale", "mean", "std"], scale / std), (["mean", "std"], 1 / std)):
        for step in steps if standardizes else ():
            if not step.is_like(gain, -mean / std):
                continue
            # Means in BGR's order that fit only after the graph's own swap: it takes RGB.
            swaps = plan.reverse and step.order == (2, 1, 0) and (mean != mean[::-1]).any()
            return [*keys, *(["color"] if swaps else [])], []
    if any(step.is_like(scale, 0) for step in (steps[-1:] if standardizes else steps)):
        return ["scale"], []
    gain, offset = steps[-1].gain, steps[-1].offset
    own = f"The graph scales its input itself (by {_listed(gain)}, plus {_listed(offset)})"
    if np.abs(gain).max() <= _PIXEL_GAIN or (-offset / gain).min() >= _PIXEL_OFFSET:
        return ["scale", "mean", "std"], [f"{own}, so `preprocess`, which differs, is not applied."]
    doubt = f"{own}, and `preprocess` is applied before that. Check that both are meant."
    return [], [doubt] if standardizes else []


def normalizes_scores(graph: ir.Graph, outputs: Sequence[TensorSpec]) -> bool:
    """Whether an anomaly score or map ends in min-max's clip to [0, 1], or in a normal CDF."""
    names = {spec.name for spec in anomaly_outputs(outputs) if spec}
    return any(_is_normalized(value) for value in graph.outputs if value.name in names)


def ends_in_sigmoid(graph: ir.Graph, name: str) -> bool:
    """Whether an output is a probability for each class alone, as a multi-label model's is."""
    value: ir.Value | None = next(value for value in graph.outputs if value.name == name)
    while value is not None and (node := value.producer()) is not None:
        if node.op_type not in _MOVES:
            return node.op_type == "Sigmoid"
        value = node.inputs[0]
    return False


def _constant(value: ir.Value | None) -> np.ndarray | None:
    while value is not None and (node := value.producer()) and node.op_type in _MOVES:
        value = node.inputs[0]
    array = constant_of(value)
    return None if array is None else array.astype(np.float64).ravel()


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
