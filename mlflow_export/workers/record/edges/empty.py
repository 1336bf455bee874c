"""Decides what becomes of an axis of size 0, such as an empty history.

A runtime's convolution, pooling or recurrent kernel answers that from memory which it never wrote,
or crashes. So only a graph of simple operators is tried, and the loader raises for any other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from mlflow_export.comparison.limits import EMPTY_UNTRIED
from mlflow_export.records.manifest import DYNAMIC, Limit
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case
from mlflow_export.samples.fit import has_rows
from mlflow_export.sources.contract import Adapter, Axes
from mlflow_export.workers.record.edges.calls import Calls
from mlflow_export.workers.record.edges.sizes import dynamic_axes, resized
from mlflow_export.workers.record.recorder import Recorder

_SIMPLE = {
    *("Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Cos", "Div", "Elu", "Equal", "Erf"),
    *("Exp", "Floor", "Gelu", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "LeakyRelu", "Less"),
    *("LessOrEqual", "Log", "Max", "Min", "Mul", "Neg", "Not", "Or", "Pow", "Reciprocal", "Relu"),
    *("Round", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Sub", "Tanh", "Where", "Xor"),
    *("Concat", "Constant", "ConstantOfShape", "Expand", "Flatten", "Gather", "Identity", "Range"),
    *("Reshape", "Shape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
    *("CumSum", "Gemm", "LayerNormalization", "MatMul", "Softmax"),
    *("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"),
}


@dataclass
class EmptyAxes:
    cases: list[Case] = field(default_factory=list)
    """The calls with an empty axis that the source answers."""
    rejected: list[Limit] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)


def empty_axes(
    adapter: Adapter, recorder: Recorder, graph: ir.Model | None, is_finite: Callable[[Case], bool]
) -> EmptyAxes:
    found, inputs = EmptyAxes(), adapter.inputs
    drawn = next((case for case in recorder.cases if case.rows > 1), recorder.cases[0])
    base = (drawn.head(2) if recorder.batched else drawn).inputs
    if has_rows(inputs) and inputs[0].shape[0] == DYNAMIC and not recorder.batched:
        found.limits.append(Limit(input=inputs[0].name, axis=0, low=1, reason=EMPTY_UNTRIED))
    groups = dynamic_axes(inputs, base, has_rows(inputs))
    places = list(dict.fromkeys(place for axes in groups for place in axes))
    is_simple = graph is not None and all(node.op_type in _SIMPLE for node in graph.graph)
    tried = dict.fromkeys([*groups, *((place,) for place in places)] if is_simple else ())
    # Answers are compared by the rows of the first axis, so a call without any proves nothing.
    answers = {own: _asked(recorder, base, own) for own in tried if all(axis for _, axis in own)}
    finite = {axes: case for axes, case in answers.items() if case and is_finite(case)}
    found.cases += finite.values()
    for name, axis in (place for place in places if not _among(place, list(finite))):
        if (
            is_simple
            and axis
            and not _among((name, axis), [a for a, case in answers.items() if case])
        ):
            reason = f"The source model raises an error for the size 0 on axis {axis}."
            found.rejected.append(Limit(input=name, axis=axis, low=1, reason=reason))
        else:
            found.limits.append(Limit(input=name, axis=axis, low=1, reason=EMPTY_UNTRIED))
    return found


def _among(place: tuple[str, int], groups: Sequence[Axes]) -> bool:
    return any(place in axes for axes in groups)


def _asked(recorder: Recorder, base: Tensors, axes: Axes) -> Case | None:
    inputs = resized(base, dict.fromkeys(axes, 0), np.random.default_rng(0))
    (answer,) = Calls(recorder.call, by_row=False).ask([inputs])
    return Case("sizes", 0, inputs, answer) if answer else None
