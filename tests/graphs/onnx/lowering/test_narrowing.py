import numpy as np
import onnx_ir as ir
import pytest

from mlflow_export.graphs.onnx.lowering.narrowing import narrow_to_float32
from mlflow_export.runtime.onnx_runner import open_session, run_session

GRAPH = """<ir_version: 8, opset_import: ["": 18]>
g (double[N] x, int64[N] n) => (double[N] y) <double[1] w = {0.1}> {
    one = Constant<value = double {1}>()
    counted = Cast<to = 11>(n)
    scaled = Mul(x, w)
    y = Sum(scaled, counted, one)
}"""


@pytest.mark.parametrize(("keep", "dtype"), [(True, np.float64), (False, np.float32)])
def test_the_graph_computes_in_float32_behind_either_interface(keep, dtype):
    model = ir.from_onnx_text(GRAPH)

    assert narrow_to_float32(model, keep_interface=keep)

    session = open_session(ir.to_proto(model).SerializeToString())
    y = run_session(session, {"x": np.array([3], dtype), "n": np.array([2])})["y"]
    assert y.dtype == dtype
    assert y.tolist() == [float(np.float32(3.3))]
    assert narrow_to_float32(model, keep_interface=False) == keep
