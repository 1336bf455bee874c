import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from mlflow_export.graphs.onnx.quantized import as_integer_graph
from mlflow_export.runtime.onnx_runner import run_session
from tests.support.graphs import run_onnx, save_graph

TEXT = """g (int8[N,4,3,3] x) => (float[N,6,3,3] y) {
    wide = Cast<to=1>(x)  steps = Add(wide, shift)
    sums = Conv(steps, w0, bias)  exact = Round(sums)  scaled = Mul(exact, factor)
    near = Round(scaled)  raised = Max(near, low)  codes = Min(raised, high)
    left, right = Split<axis=1, num_outputs=2>(codes)  joined = Concat<axis=1>(right, left)
    y = Conv(joined, w1)
}"""


def marked(folder, weights, low, high):
    rng = np.random.default_rng(0)
    w0, w1 = (rng.uniform(*weights, (6, n, 1, 1)).round() for n in (4, 6))
    numbers = {"shift": 5.0, "factor": 0.013, "low": float(low), "high": float(high)}
    source = save_graph(folder / "m.onnx", TEXT, w0=w0, w1=w1, bias=np.arange(6.0), **numbers)
    return source, as_integer_graph(source, folder / "integer.onnx")


@pytest.mark.parametrize(
    ("weights", "low", "high", "products"),
    [
        ((-127, 127), -100, 155, 2),
        ((-40, 215), 0, 90, 2),  # weights around another zero point, and a fused ReLU6
        ((-127, 127), -200, 200, 1),
    ],
)
def test_products_of_8_bit_values_are_marked_and_no_answer_changes(
    tmp_path, weights, low, high, products
):
    source, path = marked(tmp_path, weights, low, high)

    layers = [node for node in ir.load(path).graph if node.op_type == "Conv"]
    kinds = [[own.producer() and own.producer().op_type for own in n.inputs[:2]] for n in layers]
    assert kinds.count(["DequantizeLinear"] * 2) == products
    rows = np.random.default_rng(1).integers(-128, 128, (50, 4, 3, 3)).astype(np.int8)
    # Optimized, it would fold the factor into the weights, and so round the sums.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    assert np.array_equal(run_session(session, {"x": rows})["y"], run_onnx(source, x=rows)["y"])


def test_weights_of_over_8_bits_stay_in_float(tmp_path):
    assert marked(tmp_path, (-300, 300), 0, 255)[1] is None
