"""Moves a tree's thresholds back through the scalers and imputers in front of it.

A scaler that rounds differently by one bit flips a branch, and runtimes do round differently:
OpenVINO computes float64 in float32, and divides by multiplying. Comparing the unscaled value
with a threshold that was moved back exactly needs no arithmetic at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import constant_of

Step = Callable[[np.ndarray], np.ndarray]

_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Feature:
    """A column of `root`, and the steps that make a tree's feature of it. None of them falls."""

    root: ir.Value
    column: int
    steps: tuple[Step, ...] = ()

    def __call__(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = values.astype(self.dtype)
            for step in self.steps:
                values = step(values)
        return values.astype(np.float64)

    @property
    def dtype(self) -> Any:
        return np.float32 if self.root.dtype == ir.DataType.FLOAT else np.float64

    def boundaries(self, thresholds: np.ndarray) -> np.ndarray:
        """For each threshold, the largest value of the root's type that is not sent above it."""
        low = np.full(len(thresholds), _rank(np.array(-np.inf, self.dtype)))
        high = -low
        for _ in range(np.finfo(self.dtype).bits):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            below = self(_value(middle, self.dtype)) <= thresholds
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        every = self(np.array([np.inf])) <= thresholds
        return np.where(every, np.inf, _value(low, self.dtype)).astype(self.dtype)


def _rank(values: np.ndarray) -> np.ndarray:
    """Floats as whole numbers in the same order, with neighbours one apart."""
    magnitude = np.abs(values).view(f"i{values.itemsize}").astype(np.int64)
    return np.where(values < 0, -magnitude, magnitude)


def _value(ranks: np.ndarray, dtype: Any) -> np.ndarray:
    magnitude = np.abs(ranks).astype(f"i{np.dtype(dtype).itemsize}").view(dtype)
    return np.where(ranks < 0, -magnitude, magnitude)


def trace(value: ir.Value, column: int, stops: Container[ir.Value] = ()) -> Feature:
    """Follow a matrix's column back as far as the operators that made it keep its order."""
    feature = Feature(value, column)
    while feature.root not in stops and (node := feature.root.producer()):
        if (earlier := _step_back(node, feature.column)) is None:
            break
        feature = replace(earlier, steps=earlier.steps + feature.steps)
    return feature


def before_gaps(value: ir.Value) -> tuple[ir.Value, list[ir.Value]]:
    """A matrix as it was before some of its cells were made NaN, and the flags of those cells.

    XGBoost takes the zeros of a sparse matrix for missing, and so does not keep their order.
    """
    flags: list[ir.Value] = []
    while (node := value.producer()) and node.op_type == "Where":
        gaps, filling, rest = node.inputs
        test, constant = gaps and gaps.producer(), constant_of(filling)
        if constant is None or not np.isnan(constant).all() or not (test and gaps and rest):
            break
        if test.op_type != "Equal" or test.inputs[0] is not rest:
            break
        value, flags = rest, [*flags, gaps]
    return value, flags


def width(value: ir.Value | None) -> int | None:
    """A matrix's number of columns, where the graph states it."""
    shape = None if value is None else value.shape
    return shape[1] if shape is not None and len(shape) == 2 and isinstance(shape[1], int) else None


def _step_back(node: ir.Node, column: int) -> Feature | None:
    source = node.inputs[-1 if node.op_type == "Where" else 0] if node.inputs else None
    if node.domain or source is None or source.dtype not in _FLOATS:
        return None
    if node.op_type == "Concat" and node.attributes.get_int("axis") in (1, -1):
        for part in node.inputs:
            if part is None or (count := width(part)) is None:
                return None
            if column < count:
                return Feature(part, column)
            column -= count
    if node.op_type == "Identity":
        return Feature(source, column)
    if node.op_type == "Reshape" and width(source) and width(source) == width(node.outputs[0]):
        return Feature(source, column)
    if node.op_type == "Gather" and node.attributes.get_int("axis") in (1, -1) and width(source):
        indices = constant_of(node.inputs[1])
        if indices is not None and indices.ndim == 1 and indices[column] >= 0:
            return Feature(source, int(indices[column]))
    step = _arithmetic(node, column)
    return None if step is None else Feature(source, column, (step,))


def _arithmetic(node: ir.Node, column: int) -> Step | None:
    if node.op_type == "Cast" and (to := node.attributes.get_int("to")) in _FLOATS:
        return lambda x: x.astype(ir.DataType(to).numpy())
    operand = constant_of(node.inputs[1]) if len(node.inputs) > 1 else None
    if operand is None or operand.ndim > 2 or (operand.ndim == 2 and len(operand) > 1):
        return None
    if operand.size > 1 and width(node.inputs[-1 if node.op_type == "Where" else 0]) == 1:
        return None  # the column is broadcast
    number = operand.ravel()[column if operand.size > 1 else 0]
    if node.op_type in _ARITHMETIC and np.isfinite(number):
        rises = number > 0 or node.op_type in ("Add", "Sub")
        return (lambda x: _ARITHMETIC[node.op_type](x, number)) if rises else None
    test = node.inputs[0].producer() if node.op_type == "Where" and node.inputs[0] else None
    if test is not None and test.inputs and test.inputs[0] is node.inputs[2]:
        if test.op_type == "IsNaN":
            return lambda x: np.where(np.isnan(x), number, x)
        if test.op_type in ("Less", "Greater") and test.inputs[1] is node.inputs[1]:
            limit = np.maximum if test.op_type == "Less" else np.minimum
            return lambda x: limit(x, number)
    return None


def without_denormals(boundaries: np.ndarray) -> np.ndarray:
    """The boundary of `x < 0` is the float just below zero, which many processors take for zero."""
    tiny = np.finfo(np.float32).tiny
    return np.where((boundaries < 0) & (boundaries > -2 * tiny), -2 * tiny, boundaries)


def likely_values(boundaries: np.ndarray, strict: bool) -> np.ndarray:
    """For each of a feature's distinct boundaries, the input most likely to round to it.

    The float64 values that round to one float32 may lie on both sides of a boundary. Real data
    lands there for two reasons: it is rounded to a few digits, or it is the training value at
    which the threshold was put. That value is above the boundary where the test is `strict`.
    """
    boundaries = np.clip(boundaries.astype(np.float64), -_LARGEST, _LARGEST)
    narrow = boundaries.astype(np.float32)
    with np.errstate(over="ignore"):
        four, six = (np.array([float(f"{v:.{n}g}") for v in boundaries]) for n in (4, 6))
        fits_four, fits_six = (v.astype(np.float32) == narrow for v in (four, six))
    is_rounded = fits_six.sum() >= max(2, len(narrow) / 5)  # by chance, about 3 % fit
    if strict:
        tied = np.nextafter(boundaries[np.searchsorted(narrow, narrow, "right") - 1], np.inf)
    else:
        tied = boundaries[np.searchsorted(narrow, narrow, "left")]
    tied = np.where(tied.astype(np.float32) == narrow, tied, narrow)
    return np.where(fits_four, four, np.where(fits_six & is_rounded, six, tied))


def in_float32(boundaries: np.ndarray, strict: bool) -> np.ndarray:
    """Boundaries for a runtime that rounds its float64 input to float32 before it compares."""
    distinct, places = np.unique(without_denormals(boundaries), return_inverse=True)
    narrow = np.clip(distinct, -_LARGEST, _LARGEST).astype(np.float32)
    # Infinity may arrive as the largest float32, and must still be beyond any other boundary.
    above = np.where(
        abs(distinct) > _LARGEST, distinct > 0, likely_values(distinct, strict) > distinct
    )
    with np.errstate(over="ignore"):
        return np.where(above, np.nextafter(narrow, np.float32(-np.inf)), narrow)[places]
