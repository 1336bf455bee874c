"""`SumTrees`, an operator of our own that hands a whole tree ensemble to the compiler.

It takes a matrix of floats, and gives for each row `targets` sums of leaves, in float64. Node `n`
tests `matrix[row, columns[n]] > limits[n]`. The other inputs are constants:

| input | content |
|---|---|
| `columns`, `limits` | by node |
| `children` | by node: the next one if the test fails, and if it holds. In a leaf: the node itself, and its row of `values` |
| `roots`, `targets` | by tree: its first node, and the first sum that it adds to, which never falls |
| `values` | by leaf: what it adds to consecutive sums |

With `symmetric`, a tree's nodes are its levels, and give the bits of a leaf's number from the
lowest up. Its leaves follow those of the tree before it, and `children` is not read. `steps` is
about the number of tests that one row takes.
"""  # noqa: E501

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Tensor

DOMAIN, NAME = "mlflow_export.trees", "SumTrees"


def sum_trees(
    matrix: Tensor,
    count: int,
    *,
    columns: np.ndarray,
    limits: np.ndarray,
    children: np.ndarray,
    roots: np.ndarray,
    targets: np.ndarray,
    values: np.ndarray,
    steps: int,
    symmetric: bool = False,
) -> Tensor:
    builder = matrix.builder
    builder.graph.opset_imports[DOMAIN] = 1
    inputs = [
        matrix,
        builder.constant(columns, np.int32),
        builder.constant(limits, matrix.dtype),
        *(builder.constant(own, np.int32) for own in (children, roots, targets)),
        builder.constant(values, np.float64),
    ]
    attributes = {"targets": int(count), "steps": int(steps), "symmetric": int(symmetric)}
    (sums,) = builder.node(NAME, inputs, [np.float64], DOMAIN, **attributes)
    sums.value.shape = ir.Shape([None, int(count)])
    return sums
