"""Graphs with QuantizeLinear and DequantizeLinear stay in 8 bits, and give ONNX's exact answers."""

import numpy as np
import pytest

from mlflow_export.compiler import compile_graph
from mlflow_export.compiler.cpu import X86_LEVELS, variants_of
from mlflow_export.compiler.operations import IntegerProduct, IntegerWindow, Producer
from tests.compiler.codes import ARM64, CPUS, QuantizedNet
from tests.compiler.nets import HOST, reference

pytestmark = pytest.mark.slow

SAME = {"pads": [1] * 4}
RELU = np.uint8(0)


def residual_network(net):
    x = net.rounded(net.input(2, 3, 30, 26))
    x = net.op("Relu", net.layer("Conv", x, 24, 3, 3, 3, strides=[2, 2], **SAME))
    x = net.rounded(net.op("MaxPool", x, kernel_shape=[3, 3], **SAME), zero=RELU)
    y = net.op("Clip", net.layer("Conv", x, 72, 24, 1, 1), np.float32(0), np.float32(6))
    y = net.op("Relu", net.layer("Conv", net.rounded(y), 72, 1, 3, 3, group=72, **SAME))
    y = net.layer("Conv", net.rounded(y, zero=np.int8(-128)), 24, 72, 1, 1)
    x = net.rounded(net.op("Relu", net.op("Add", x, y)), zero=RELU)
    x = net.rounded(net.layer("Conv", x, 32, 6, 3, 3, group=4, strides=[2, 2]))
    x = net.rounded(net.op("Slice", x, [0, 0], [4, 4], [2, 3]), zero=np.uint8(128))
    x = net.rounded(net.op("Flatten", net.op("GlobalAveragePool", x)))
    net.out("Identity", net.layer("Gemm", x, 10, 32, transB=1))


def branching_network(net):
    x = net.rounded(net.input(1, 8, 12, 12))
    skip = net.rounded(net.op("Relu", net.layer("Conv", x, 16, 8, 3, 3, **SAME)), zero=RELU)
    low = net.op("AveragePool", skip, kernel_shape=[2, 2], strides=[2, 2])
    low = net.rounded(net.layer("Conv", net.rounded(low), 20, 16, 1, 1))
    grown = net.layer(
        "ConvTranspose", low, 20, 6, 3, 3, axis=1, filters=12, group=2, strides=[2, 2]
    )
    grown = net.op("Slice", grown, [0, 0], [12, 12], [2, 3])
    nearest = net.op("Resize", low, "", np.float32([1, 1, 2, 2]), mode="nearest")
    joined = net.op("Concat", net.op("Relu", grown), skip, nearest, axis=1)
    joined = net.rounded(net.op("Pad", joined, [0, 0, 1, 0, 0, 0, 0, 2]))
    gain, shift = np.float32([0.5, -2]).repeat(24)[:, None, None], np.float32(0.25)
    joined = net.rounded(net.op("Relu", net.op("Add", net.op("Mul", joined, gain), shift)))
    net.out("Identity", net.layer("Conv", joined, 5, 48, 1, 1))


NETWORKS = [residual_network, branching_network]


def made(network):
    network(net := QuantizedNet())
    return net


@pytest.mark.parametrize("cpu", CPUS)
def test_every_processor_gives_the_exact_answers(cpu):
    net = QuantizedNet()
    for network in NETWORKS:
        network(net)
    net.check(CPUS[cpu], tolerance=0)


@pytest.mark.parametrize("cpu", [HOST, ARM64])
@pytest.mark.parametrize("network", NETWORKS)
def test_all_that_is_stored_between_layers_has_8_bits(network, cpu):
    operations = made(network).operations(cpu)
    stored = [own.out for own in operations if own.out.buffer.place == "arena"]
    wide = [view for view in stored if view.buffer.itemsize > 1]
    layers = [own for own in operations if isinstance(own, Producer) and own.flops > 20_000]
    assert len(wide) <= (network is branching_network) * 4, wide  # The transposed layer's phases.
    assert all(
        isinstance(own, IntegerProduct | IntegerWindow) or own.combine == "max" for own in layers
    )


@pytest.mark.parametrize("plain", [ARM64, X86_LEVELS[-1]])
def test_variants_share_their_weights(plain, tmp_path):
    graph = made(residual_network).graph()
    cpus = variants_of(plain, integers=True, halves=False)
    one, every = (compile_graph(graph, own, "net", tmp_path) for own in (cpus[0], cpus))
    assert every.weight_bytes == one.weight_bytes


def test_a_quantized_table_is_stored_in_8_bits(tmp_path):
    net = QuantizedNet()
    steps, zeros = 2.0 ** net.random.integers(-8, 0, 500), net.codes(500)
    table = net.op("DequantizeLinear", net.codes(500, 64), np.float32(steps), zeros, axis=0)
    net.out("Gather", table, net.given(net.random.integers(-500, 500, (2, 9))))
    net.check(tolerance=0)
    assert compile_graph(net.graph(), HOST, "net", tmp_path).weight_bytes < 500 * 64 * 1.1


def test_transposed_weights_keep_their_codes():
    net = QuantizedNet()
    w = net.op("DequantizeLinear", net.codes(12, 40), np.float32([0.25, 0.5] * 6), axis=0)
    w = net.op("Transpose", net.op("Reshape", w, [3, 4, 40]), perm=[2, 0, 1])
    net.out("MatMul", net.rounded(net.input(7, 40)), net.op("Reshape", w, [40, 12]))
    assert "IntegerProduct" in net.kinds()
    net.check(tolerance=0)


def test_what_integers_cannot_stand_for_is_computed_in_floats():
    net = QuantizedNet()
    x = net.rounded(net.input(5, 40))
    along_depth = net.op("DequantizeLinear", net.codes(40, 40), net.normal(40), axis=0)
    net.out("MatMul", x, along_depth)
    w = net.op("DequantizeLinear", net.codes(40, 12), np.float32(0.01))
    net.out("Gemm", x, w, net.normal(12), alpha=0.7, beta=-2.0)
    net.out("Gemm", x, w, net.input(5, 1))
    net.out("Gemm", net.op("Transpose", x), w, net.normal(5, 12), transA=1)
    net.out("Identity", net.rounded(net.op("Pad", x, [0, 1, 0, 1], np.float32(2))))
    net.out("Identity", net.rounded(net.op("Clip", net.op("Pad", x, [0, 1, 0, 1]), np.float32(1))))
    net.out("Identity", net.rounded(net.op("Mul", net.op("Relu", x), np.float32(-2))))
    net.out("Concat", x, net.rounded(net.input(5, 3), scale=0.5), axis=1)
    net.check()


@pytest.mark.parametrize("cpu", ["host", "dotprod"])
def test_dynamic_quantization_runs_in_8_bits(cpu):
    net = QuantizedNet()
    x, _, zero = net.op("DynamicQuantizeLinear", net.input(1, 16, 9, 9), outputs=3)
    net.out("MatMulInteger", x, net.codes(9, 30, low=-64, high=64), zero)
    net.out("ConvInteger", x, net.codes(8, 16, 3, 3, dtype="uint8"), zero, np.uint8(120), **SAME)
    assert net.kinds(CPUS[cpu]).count("IntegerProduct") == 3
    net.check(CPUS[cpu], tolerance=0)


@pytest.mark.parametrize("cpu", CPUS)
def test_a_function_between_codes_is_a_table_with_its_exact_results(cpu):
    """After a layer and alone, for every code."""
    net = QuantizedNet()
    every = net.given(np.resize(np.arange(-128, 128, dtype=np.int8), (1, 37, 5, 5)))
    x = net.op("DequantizeLinear", every, np.float32(2**-4), np.int8(5))
    dense = net.rounded(net.layer("Conv", x, 70, 37, 1, 1))
    depthwise = net.rounded(net.layer("Conv", x, 37, 1, 3, 3, group=37))
    for own in (x, dense, depthwise):
        gate = net.rounded(net.op("Sigmoid", own), 1 / 256, np.int8(-128))
        wavy = net.op("Mul", net.op("Sin", net.op("Mul", own, np.float32(9))), gate)
        net.out("QuantizeLinear", wavy, np.float32(0.0071), np.uint8(120))
    steps = {node.op for own in net.operations(CPUS[cpu]) for node in own.expr.nodes()}
    assert "lookup" in steps and not steps & {"sin", "sigmoid"}
    net.check(CPUS[cpu], tolerance=0)


def test_swish_before_rounding_is_within_one_code_and_the_same_on_every_processor():
    net = QuantizedNet()
    x = net.rounded(net.input(1, 24, 20, 20))
    for size, scale in [(1, 0.02), (300, 0.05)]:
        y = net.layer("Conv", net.op("Mul", x, np.float32(size)), 40, 24, 1, 1, step=size / 16)
        y = net.op("Mul", y, net.op("Sigmoid", y))
        net.out("QuantizeLinear", y, np.float32(scale), np.uint8(14))
    assert all(node.op != "sigmoid" for own in net.operations() for node in own.expr.nodes())
    answers = np.array(net.run())
    errors = answers.astype(int) - reference(net.model(), net.feeds)
    assert abs(errors).max() <= 1 and abs(errors).mean() < 0.01
    for cpu in ("x86-64", "dotprod"):
        np.testing.assert_array_equal(net.run(CPUS[cpu]), answers)


def test_floats_between_integer_layers_have_the_same_bits_at_every_vector_width():
    net = QuantizedNet()
    x = net.layer("MatMul", net.rounded(net.input(2, 37, 48)), 48, 200, axis=1)
    x = net.op("LayerNormalization", net.op("Gelu", x), net.normal(200), net.normal(200))
    scores = net.op("MatMul", x, net.op("Transpose", x, perm=[0, 2, 1]))
    mixed = net.op("MatMul", net.op("Softmax", net.op("Mul", scores, np.float32(0.01))), x)
    net.out("ReduceMean", mixed, [1])
    first, *others = (net.run(CPUS[cpu]) for cpu in ("dotprod", "x86-64-v3", "host"))
    for answers in others:
        np.testing.assert_array_equal(answers, first)
