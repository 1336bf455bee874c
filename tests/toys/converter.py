"""A toy target: the graph as a list of steps in `steps.json`, and its weights in `weights.npz`."""

from __future__ import annotations

import json

import numpy as np
import onnx_ir as ir

from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs.convert import Converted, ConvertJob


def convert(job: ConvertJob) -> Converted:
    """It drops attributes on purpose, so that a LeakyRelu with its own `alpha` is a mismatch."""
    graph = ir.load(job.onnx).graph
    steps = []
    for node in graph:
        if node.op_type not in ("MatMul", "LeakyRelu"):
            raise UnsupportedError(f"This target has no {node.op_type}.\nUse --to onnx.")
        steps.append([node.op_type, [value.name for value in node.inputs], node.outputs[0].name])
    (job.folder / "steps.json").write_text(json.dumps(steps))
    weights = {name: value.const_value.numpy() for name, value in graph.initializers.items()}
    np.savez(job.folder / "weights.npz", **weights)
    return Converted(inputs=job.inputs, outputs=job.outputs, notes=(f"{len(steps)} steps.",))
