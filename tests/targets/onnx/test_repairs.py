import numpy as np
import onnx_ir as ir
import pytest

from mlflow_export.targets.onnx.repairs import repair
from tests.support.graphs import run_onnx, save_graph

pytestmark = pytest.mark.slow


def repaired(tmp_path, text, **weights):
    model = ir.load(path := save_graph(tmp_path / "m.onnx", text, **weights))
    repair(model)
    ir.save(model, path)
    return path


def gated(tmp_path, factor):
    steps = f"untyped = Identity(x) p = Sigmoid(untyped) {factor} y = Mul(p, f)"
    text = f"g (float[N] x, float[N] a) => (float[N] y) {{ {steps} }}"
    return repaired(tmp_path, text, big=1e8)


@pytest.mark.parametrize(
    ("factor", "amount"),
    [("f = Exp(a)", np.exp(18)), ("f = Identity(a)", 18), ("f = Identity(big)", 1e8)],
)
def test_a_small_probability_of_an_amount_keeps_its_digits(tmp_path, factor, amount):
    x = np.float32([-13, -19, -40, 3])

    got = run_onnx(gated(tmp_path, factor), x=x, a=np.full_like(x, 18))["y"]

    np.testing.assert_allclose(got, amount / (1 + np.exp(-x)), rtol=1e-5)


@pytest.mark.parametrize("factor", ["f = Tanh(a)", "f = MatMul(a, a)", "f = Add(a, x)"])
def test_a_gate_keeps_the_fast_sigmoid(tmp_path, factor):
    assert "Sigmoid" in [node.op_type for node in ir.load(gated(tmp_path, factor)).graph]


def test_powers_and_sums_of_large_whole_numbers_are_exact(tmp_path):
    text = """g (int64[N,2] x) => (int64[N,2] y, int64[N] z) {
        y = Pow(x, two) z = ReduceSum<keepdims=0>(x, last) }"""
    x = np.array([[100_000_001, 3], [2**53, 1], [-(2**62) - 1, 7], [-5, 2**32]])

    got = run_onnx(repaired(tmp_path, text, two=2, last=[1]), x=x)

    np.testing.assert_array_equal(got["y"], x**2)
    np.testing.assert_array_equal(got["z"], x.sum(1))
