"""Sources that ONNX Runtime's quantizers wrote, compiled as they are."""

import mlflow
import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from mlflow_export.graphs.onnx.quantized import as_integer_graph
from tests.support.graphs import export_to, read_json, run_onnx, save_graph

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

ROWS = np.random.default_rng(1).normal(size=(40, 4, 8, 8)).astype(np.float32)


class Feeds:
    def __init__(self):
        self._rows = iter(ROWS)

    def get_next(self):
        return next(({"x": row[None]} for row in self._rows), None)


def quantized(folder, form, opset=18):
    rng = np.random.default_rng(0)
    text = """g (float[N,4,8,8] x) => (float[N,5] y) {
        a = Conv<pads=[1,1,1,1]>(x, w0, b0)  b = LeakyRelu<alpha=0.2>(a)
        c = Conv(b, w1)  s = Sigmoid(c)  m = Mul(c, s)  d = Add(b, m)
        j = Concat<axis=1>(d, b)  p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(j)
        q = GlobalAveragePool(p)  f = Flatten(q)  z = Gemm<transB=1>(f, w2, b2)  y = Softmax(z)
    }"""
    shapes = {"w0": (8, 4, 3, 3), "b0": 8, "w1": (8, 8, 1, 1), "w2": (5, 16), "b2": 5}
    weights = {name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()}
    source, path = save_graph(folder / "float.onnx", text, opset, **weights), folder / "int8.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
        return path
    quantization.quantize_static(
        source,
        path,
        Feeds(),
        quant_format=quantization.QuantFormat[form],
        per_channel=opset >= 13,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    return path


@pytest.mark.parametrize("opset", [11, 18])
def test_onnx_runtimes_own_operators_become_standard_ones(tmp_path, opset):
    source = quantized(tmp_path, "QOperator", opset)

    path = as_integer_graph(source, tmp_path / "standard.onnx")

    assert len({node.op_type for node in onnx.load(source).graph.node if node.domain}) == 9
    assert not any(node.domain for node in onnx.load(path).graph.node)
    got, want = (run_onnx(own, x=ROWS)["y"] for own in (path, source))
    np.testing.assert_allclose(got, want, atol=2.1 / 255)


@pytest.mark.parametrize(
    ("form", "precision"), [("QOperator", "fp32"), ("QDQ", "int8"), ("dynamic", "fp32")]
)
def test_a_quantized_source_is_compiled_as_it_is(tmp_path, form, precision):
    source, options = quantized(tmp_path, form), {"tvm.precision": precision}

    (folder,) = export_to(tmp_path, source, "tvm", samples=ROWS[1:], options=options).iterdir()

    got = mlflow.pyfunc.load_model(str(folder)).predict({"x": ROWS[:1]})["y"]
    np.testing.assert_allclose(got, run_onnx(source, x=ROWS[:1])["y"], atol=2.1 / 255)
    notes = " ".join(read_json(folder / "export.json")["notes"])
    assert ("quantized already" in notes) == (precision == "int8")
