"""Checks on the source itself, without which a comparison with it means little."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from mlflow_export.comparison.compare import LABEL, compare
from mlflow_export.comparison.scales import output_scales
from mlflow_export.errors import MismatchError
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case

_TOLERANCE = DEFAULT_TOLERANCES["fp32"]
_REPEATED_VALUES = 1 << 18


def require_repeatable(cases: Sequence[Case], call: Callable[[Tensors], Tensors]) -> None:
    """Ask again, until enough input has been repeated for rare randomness to show."""
    repeated, values = [], 0
    for case in cases[:6]:
        repeated.append(case)
        values += sum(array.size for array in case.inputs.values())
        if values > _REPEATED_VALUES:
            break
    again = [call(case.inputs) for case in repeated]
    comparison = compare(repeated, again, _TOLERANCE, output_scales(cases))
    if changed := [output.name for output in comparison.outputs if not output.passed]:
        raise MismatchError(
            f"The source is not repeatable: asked twice, it gives different values for "
            f"'{changed[0]}', so no export can be checked against it.\n"
            "Dropout left in training mode is the usual cause: call model.eval(), or remove other "
            "randomness and state, and log the model again."
        )


def unvarying_outputs(cases: Sequence[Case], batched: bool) -> list[str]:
    """A warning for each output that is the same, within the tolerance, for every input."""
    scales = output_scales(cases)
    constant = []
    for name in cases[0].outputs:
        arrays = [case.outputs[name] if batched else case.outputs[name][None] for case in cases]
        usual = [
            case.outputs[name].shape[batched:]
            for case in cases
            if _sizes(case, batched) == _sizes(cases[0], batched)
        ]
        if len(set(usual)) > 1:
            continue  # its size depends on the input's values, as the number of boxes does
        rows = np.concatenate([a for a in arrays if a.shape[1:] == arrays[0].shape[1:]])
        if name in scales:
            slack = _TOLERANCE.atol * scales[name].whole
            same = np.isclose(rows, rows[:1], _TOLERANCE.rtol, slack, equal_nan=True)
        else:
            same = rows == rows[:1]
        if same.all():
            constant.append(name)
    if constant == [LABEL] and len(cases[0].outputs) > 1:
        return []  # its scores vary, and they are compared too
    return [
        f"The source's output '{name}' does not vary with its input, so the comparison proves "
        "little. Check that the model is trained, or pass real rows with --samples."
        for name in constant
    ]


def _sizes(case: Case, batched: bool) -> list[tuple[int, ...]]:
    return [array.shape[batched:] for array in case.inputs.values()]
