import itertools

import numpy as np
import onnx_ir as ir
import pytest

from mlflow_export.graphs.onnx.builder import Builder
from mlflow_export.graphs.onnx.lowering import svm
from mlflow_export.runtime.onnx_runner import open_session


def coupled(decisions, classes):
    x = ir.val("x", ir.DataType.DOUBLE, ir.Shape(decisions.shape))
    graph = ir.Graph([x], [], nodes=[], opset_imports={"": 18}, name="coupling")
    ones = np.ones(decisions.shape[1])
    graph.outputs.append(
        svm.coupled_probabilities(Builder(graph).wrap(x), -ones, 0 * ones, classes).value
    )
    proto = ir.to_proto(ir.Model(graph, ir_version=8))
    return open_session(proto.SerializeToString(), threads=1).run(None, {"x": decisions})[0]


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_more_sweeps_would_change_no_probability(classes, monkeypatch):
    rng = np.random.default_rng(0)
    pairs = len(list(itertools.combinations(range(classes), 2)))
    decisions = rng.normal(size=(5000, pairs)) * rng.uniform(0, 8, (5000, 1))
    usual, sweeps = coupled(decisions, classes), svm._sweeps(classes)
    monkeypatch.setattr(svm, "_sweeps", lambda _: sweeps + 3)
    np.testing.assert_array_equal(usual, coupled(decisions, classes))
