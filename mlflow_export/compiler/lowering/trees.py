"""Tree ensembles, which have kernels of their own in C."""

from __future__ import annotations

import numpy as np

from mlflow_export.compiler import forests
from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.plan import Plan, Rule
from mlflow_export.compiler.operations import Forest
from mlflow_export.compiler.views import View
from mlflow_export.graphs.onnx.lowering import forest_operator


def _sum_trees(plan: Plan, node: Node, x: View, *constants: View) -> View:
    columns, limits, children, roots, targets, values = (np.asarray(c.array) for c in constants)
    symmetric, steps = bool(node.attrs["symmetric"]), node.attrs["steps"]
    trees = forests.Trees(columns, limits, children, roots, targets, values, symmetric, steps)
    if x.strides != View.dense(x.buffer, x.shape).strides:
        x = plan.copy(x)
    out = View.new("float64", node.outputs[0].shape)
    made = forests.tables(trees, x.shape[0], x.shape[1], out.shape[1], plan.cpu)
    tables = tuple(map(View.of, made.arrays))
    plan.add(Forest(out, x, tables, made.kernel, made.tasks, made.scratch_bytes, steps))
    return out


RULES: dict[str, Rule] = {forest_operator.NAME: _sum_trees}
