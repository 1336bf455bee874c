"""Gives a model one matrix in place of several inputs of a column each.

This is the last step before it is saved, so that repairs and calibration see the source's inputs.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import openvino
from openvino import opset13 as ops

from mlflow_export.records.manifest import TensorSpec


def with_packed_inputs(model: openvino.Model, inputs: Sequence[TensorSpec]) -> openvino.Model:
    """`model` has the `parts` of `inputs`, or those that it reads."""
    if not any(spec.parts for spec in inputs):
        return model
    present = {port.get_any_name(): port.get_node() for port in model.inputs}
    parameters = []
    for spec in inputs:
        if not spec.parts:
            parameters += [present.pop(spec.name)] if spec.name in present else []
            continue
        parameters.append(ops.parameter(list(spec.shape), np.dtype(spec.dtype), name=spec.name))
        parameters[-1].output(0).set_names({spec.name})
        columns = ops.split(parameters[-1], 1, len(spec.parts)).outputs()
        for part, column in zip(spec.parts, columns, strict=True):
            if part.name in present:
                column = column if part.shape[1:] else ops.squeeze(column, 1).output(0)
                for reader in present.pop(part.name).output(0).get_target_inputs():
                    reader.replace_source_output(column)
    return openvino.Model(model.get_results(), [*parameters, *present.values()], "model")
