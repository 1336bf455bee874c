"""Weights in float16, arithmetic in float16, and one copy of float weights for several variants."""

from dataclasses import replace

import numpy as np
import pytest

from mlflow_export.compiler import compile_graph, twin_cpu
from mlflow_export.compiler.cpu import X86_LEVELS, variants_of
from mlflow_export.compiler.operations import Product, Window
from tests.compiler.codes import ARM64, CPUS
from tests.compiler.nets import HOST, Net, assert_close, library_of, reference

pytestmark = pytest.mark.slow

IN_HALF = variants_of(ARM64, integers=False, halves=True)[-1]
X86 = [
    cpu
    for cpu in variants_of(X86_LEVELS[-1], integers=False, halves=False)
    if set(cpu.needs) <= set(HOST.needs)
]


def network():
    net = Net()

    def weights(*shape, depth):
        return (net.normal(*shape) / depth**0.5).astype(np.float16).astype(np.float32)

    x = net.op("Conv", net.input(1, 3, 28, 28), weights(40, 3, 3, 3, depth=27), pads=[1] * 4)
    y = net.op("Conv", net.op("Relu", x), weights(40, 1, 3, 3, depth=9), group=40, pads=[1] * 4)
    y = net.op("Conv", y, weights(40, 40, 3, 3, depth=360), weights(40, depth=1), pads=[1] * 4)
    x = net.op("ConvTranspose", net.op("Add", x, y), weights(40, 3, 2, 2, depth=40), strides=[2, 2])
    rows = net.op("Reshape", net.op("Concat", *[x] * 6, axis=0), [12, -1])
    net.out("Gemm", rows, weights(70, 4704, depth=4704), weights(70, depth=1), transB=1)
    words = net.op("Gather", weights(300, 64, depth=1), net.given([[3, 299, -7]]))
    net.out("MatMul", words, weights(64, 1, depth=64))
    return net


def assert_near(net, cpu, tolerance, **options):
    for got, want in zip(net.run(cpu, **options), reference(net.model(), net.feeds), strict=True):
        assert_close(got, want, tolerance)


@pytest.mark.parametrize("cpu", ["host", "x86-64", "neon", "armv7"])
def test_storing_weights_in_half_changes_no_answer(cpu):
    assert_near(network(), CPUS[cpu], 2e-5, half=True, winograd=False)


@pytest.mark.parametrize("cpu", ["host", "x86-64", "armv7"])
def test_every_finite_half_is_widened_exactly(cpu):
    net, every = Net(), np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    table = every[np.isfinite(every)].astype(np.float32)
    net.out("Mul", table, net.given([1], "float32"))
    got = net.run(CPUS[cpu], half=True)[0]
    np.testing.assert_array_equal(got.view(np.uint32), table.view(np.uint32))


def test_only_weights_that_lose_nothing_are_halved(tmp_path):
    def weight_bytes(net, half):
        options = {"half": half, "winograd": False}
        return compile_graph(net.graph(), HOST, "net", tmp_path, **options).weight_bytes

    other = Net()
    other.out("MatMul", other.input(4, 64), other.normal(64, 64))
    assert weight_bytes(network(), True) < 0.51 * weight_bytes(network(), False)
    assert weight_bytes(other, True) == weight_bytes(other, False)


@pytest.mark.parametrize("cpu", [IN_HALF, twin_cpu(IN_HALF)], ids=["qemu", "twin"])
def test_arithmetic_in_half_stays_near_float32_however_long_the_sum(cpu):
    net = network()
    layers = [own for own in net.operations(cpu, half=True) if isinstance(own, Product | Window)]
    assert {(own.a if isinstance(own, Product) else own.x).dtype for own in layers} == {"float16"}
    assert_near(net, cpu, 4e-3, half=True, winograd=False)


def test_an_overflow_that_a_later_step_hides_is_answered_in_float32():
    net, w = Net(), np.ones((2048, 512), np.float32)
    w[1024:] = -1
    x = np.zeros((64, 2048), np.float32)
    x[-1, :100], x[-1, -101:] = 1000, 1000  # In the share of the last thread.
    net.out("Clip", net.op("MatMul", net.given(x), w), np.float32(-6), np.float32(6))
    cpus = [twin_cpu(cpu) for cpu in variants_of(ARM64, integers=False, halves=True)]
    with library_of(net.graph(), cpus, half=True) as library:
        (y,) = library.checked_run(net.feeds)
    assert (y[-1] == -6).all() and not y[:-1].any()


@pytest.mark.parametrize("cpu", X86, ids=lambda cpu: cpu.name)
def test_each_level_reads_the_shared_weights(cpu):
    assert "Winograd" in network().kinds(cpu)
    assert_near(network(), cpu, 2e-5)


@pytest.mark.parametrize("cpus", [X86, [replace(ARM64, family=ARM64), IN_HALF]], ids=["x86", "arm"])
def test_variants_share_their_weights(cpus, tmp_path):
    options = {"half": True, "winograd": False} if IN_HALF in cpus else {}
    graph = network().graph()
    one, every = (compile_graph(graph, c, "net", tmp_path, **options) for c in (cpus[0], cpus))
    assert every.weight_bytes == one.weight_bytes
