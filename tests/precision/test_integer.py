"""The int8 graphs that the compiler is given."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from mlflow_export.precision.integer.folding import prepared
from mlflow_export.precision.integer.quantizer import Quantizer, quantize_whole
from mlflow_export.runtime.onnx_runner import open_session, run_session
from tests.support.graphs import run_onnx, save_graph

EXACT = {"session.disable_quant_qdq": "1", "session.x64quantprecision": "1"}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def filters(*shape, seed=0):
    return normal(*shape, seed=seed) / np.sqrt(np.prod(shape[1:]))


def quantized(source, rows, bits=8):
    path = source.with_name("int8.onnx")
    quantize_whole(source, path, [{"x": row[None]} for row in rows], bits)
    onnx.checker.check_model(path, full_check=True)
    return path


def answers(path, rows):
    return run_session(open_session(path, config=EXACT), {"x": rows})["y"]


def error(path, source, rows):
    want = run_onnx(source, x=rows)["y"]
    return np.linalg.norm(answers(path, rows) - want) / np.linalg.norm(want)


def scales_by_tensor(path):
    """The tensors that are stored with a fixed range."""
    found = {}
    for node in ir.load(path).graph:
        if node.op_type == "QuantizeLinear":
            name = node.inputs[0].producer().inputs[0].name
            assert name not in found
            found[name] = node.outputs[0].consumers()[0].inputs[1].const_value.numpy()
    return found


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ("Conv<group=2>(x, w)", (6, 2, 3, 3)),
        ("Conv(x, w, k)", (6, 4, 1, 1)),
        ("ConvTranspose<group=2, strides=[2,2]>(x, w, k)", (4, 3, 2, 2)),
    ],
)
def test_what_scales_each_channel_is_folded_into_its_convolution(tmp_path, layer, shape):
    text = f"""g (float[N,4,6,6] x) => (float[N,6,H,W] y) {{
        c = {layer}
        n = BatchNormalization(c, g, k, m, v)
        p = Mul(each, n)  s = Sub(p, each)  d = Div(s, two)  y = Add(d, each)
    }}"""
    vectors = {name: normal(6, seed=seed) for seed, name in enumerate("gkm")}
    source = save_graph(
        tmp_path / "m.onnx",
        text,
        w=normal(*shape),
        v=np.arange(1.0, 7),
        each=normal(6, 1, 1),
        two=2.0,
        **vectors,
    )
    rows = normal(20, 4, 6, 6)

    ir.save(model := prepared(ir.load(source)), folded := tmp_path / "folded.onnx")

    assert {node.op_type for node in model.graph} == {layer.split("<")[0].split("(")[0], "Identity"}
    assert error(folded, source, rows) < 1e-6
    assert error(quantized(source, rows), source, rows) < 0.02


def test_a_constant_along_the_width_is_not_taken_for_one_along_the_channels(tmp_path):
    text = "g (float[N,4,6,6] x) => (float[N,6,6,6] y) { c = Conv(x, w)  y = Mul(c, k) }"
    source = save_graph(tmp_path / "m.onnx", text, w=normal(6, 4, 1, 1), k=normal(6))

    assert error(quantized(source, rows := normal(8, 4, 6, 6)), source, rows) < 0.02


def residual_network(path):
    text = """g (float[N,4,8,8] x) => (float[N,5] y) {
        [stem] a = Conv<pads=[1,1,1,1]>(x, w0)
        gate = Sigmoid(a)
        stem = Mul(a, gate)
        [depthwise] b = Conv<pads=[1,1,1,1], group=8>(stem, w1)
        inner = Relu(b)
        [main] c = Conv(inner, w2)
        [projection] shortcut = Conv(stem, w3)
        sum = Add(c, shortcut)
        skip = Relu(sum)
        [last] d = Conv(skip, w4)
        joined = Concat<axis=1>(skip, d)
        pooled = GlobalAveragePool(joined)
        flat = Flatten(pooled)
        [head] y = Gemm<transB=1, alpha=0.5, beta=2.0>(flat, w5, b5)
    }"""
    shapes = [(8, 4, 3, 3), (8, 1, 3, 3), (8, 8, 1, 1), (8, 8, 1, 1), (8, 8, 1, 1), (5, 16)]
    weights = {f"w{n}": filters(*shape, seed=n) for n, shape in enumerate(shapes)}
    return save_graph(path, text, b5=normal(5) / 10, **weights)


def test_only_what_is_stored_between_layers_is_quantized(tmp_path):
    source, rows = residual_network(tmp_path / "m.onnx"), normal(30, 4, 8, 8)

    scales = scales_by_tensor(path := quantized(source, rows))

    assert set(scales) == {"x", "stem", "inner", "shortcut", "skip", "joined", "flat"}
    assert scales["skip"] == scales["joined"]
    assert error(path, source, normal(30, 4, 8, 8, seed=1)) < 0.02


def test_seven_bits_are_for_all_but_depthwise_layers(tmp_path):
    path = quantized(residual_network(tmp_path / "m.onnx"), normal(8, 4, 8, 8), bits=7)

    layers = [node for node in ir.load(path).graph if node.op_type in ("Conv", "MatMul")]
    codes = [node.inputs[1].producer().inputs[0].const_value.numpy() for node in layers]

    assert [np.abs(own).max() for own in codes] == [64, 127, 64, 64, 64, 64]


def test_a_layer_that_stays_in_float_reads_floats(tmp_path):
    feeds = [{"x": normal(1, 4, 8, 8)}]
    quantizer = Quantizer(residual_network(tmp_path / "m.onnx"), feeds, tmp_path)

    model = quantizer.graph([layer for layer in quantizer.layers if layer.name != "projection"])

    (kept,) = (node for node in model.graph if node.name == "projection")
    assert kept.inputs[0].name == "stem"
    assert kept.inputs[1].const_value.dtype == ir.DataType.FLOAT


def test_the_bias_of_a_dead_filter_survives(tmp_path):
    text = "g (float[N,4,2,2] x) => (float[N,3,2,2] y) { y = Conv(x, w, b) }"
    w = normal(3, 4, 1, 1) * np.reshape([1, 1e-12, 0], (3, 1, 1, 1))
    source = save_graph(tmp_path / "m.onnx", text, w=w, b=[0.0, 50.0, -70.0])

    got = answers(quantized(source, rows := normal(8, 4, 2, 2)), rows)

    np.testing.assert_allclose(got[:, 1:, 0, 0], [[50, -70]] * 8, rtol=1e-6)


def test_each_row_of_a_product_has_a_range_of_its_own(tmp_path):
    text = "g (float[N,3,32] x) => (float[N,3,16] y) { y = MatMul(x, w) }"
    source = save_graph(tmp_path / "m.onnx", text, w=normal(32, 16))
    path = quantized(source, normal(20, 3, 32))
    rows = normal(5, 3, 32, seed=1) * np.float32([0, 1e-6, 1, 1e6, 0])[:, None, None]
    rows[4] = -3

    assert not answers(path, rows)[0].any()
    for row in range(1, 5):
        assert error(path, source, rows[row : row + 1]) < 0.02
        assert np.array_equal(answers(path, rows)[row], answers(path, rows[row : row + 1])[0])


def test_a_huge_column_leaves_the_others_their_steps(tmp_path):
    gain = np.where(np.arange(32) == 5, 100, 1).astype(np.float32)
    text = "g (float[N,32] x) => (float[N,16] y) { y = MatMul(x, w) }"
    source = save_graph(tmp_path / "m.onnx", text, w=normal(32, 16) / gain[:, None])

    path = quantized(source, normal(40, 32) * gain)

    assert error(path, source, normal(40, 32, seed=1) * gain) < 0.02


def test_an_embedding_that_is_tied_to_the_last_layer_is_stored_in_8_bits(tmp_path):
    text = """g (int64[N,6] x) => (float[N,6,500] y) {
        e = Gather(table, x)  t = Transpose(table)  y = MatMul(e, t)
    }"""
    table = normal(500, 64) * np.logspace(-3, 0, 500)[:, None]
    source = save_graph(tmp_path / "m.onnx", text, table=table)
    rows = np.random.default_rng(0).integers(500, size=(20, 6))

    path = quantized(source, rows)

    assert path.stat().st_size < 0.6 * source.stat().st_size
    assert error(path, source, rows % 10) < 0.03
