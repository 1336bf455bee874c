"""The 8-bit kernels against sums in 64-bit integers, on random shapes, for every instruction.

SCHEDULE_EXAMPLES=20 in the environment makes a longer search.
"""

import os

import numpy as np
import pytest

from tests.compiler.codes import CPUS, QuantizedNet, convolved
from tests.compiler.nets import HOST
from tests.compiler.test_schedules import CHANNELS, between, geometry, grouping, pick

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("SCHEDULE_EXAMPLES", 1))


def random_weights(net, shape, axis):
    """Return codes and zero points: of 7 bits, symmetric, of the whole range, or off centre."""
    match pick(net, "7 bits", "symmetric", "whole", "off centre"):
        case "7 bits":
            return net.codes(*shape, low=-64, high=64), np.int8(0)
        case "symmetric":
            return net.codes(*shape, low=-127), np.int8(0)
        case "whole":
            return net.codes(*shape), np.int8(0)
    zero = net.codes(*pick(net, (), (shape[axis],)), dtype="uint8")
    return net.codes(*shape, dtype="uint8"), zero


def random_input(net, *shape):
    """Return codes and a zero point for the graph, and their difference."""
    dtype = pick(net, "int8", "uint8")
    x, zero = net.codes(*shape, dtype=dtype), net.codes(dtype=dtype)
    order = pick(
        net, net.random.permutation(len(shape)), [0, *range(2, len(shape)), 1][: len(shape)]
    )
    order = order if len(shape) > 1 else [0]
    stored = net.op(
        "Transpose", net.given(x.transpose(order).copy()), perm=np.argsort(order).tolist()
    )
    return stored, net.given(zero) if pick(net, True, False, False) else zero, x.astype(int) - zero


def convolution(net, sizes, attrs, groups, channels, filters):
    x, x_zero, centered = random_input(net, pick(net, 1, 1, 2), groups * channels, *sizes)
    w, w_zero = random_weights(net, (groups * filters, channels, *attrs["kernel_shape"]), 0)
    net.out("ConvInteger", x, w, x_zero, w_zero, group=groups, **attrs)
    weights = w.astype(int) - np.reshape(w_zero, (-1, *[1] * (w.ndim - 1)))
    return convolved(centered, weights, group=groups, **attrs)


def any_convolution(net):
    return convolution(net, *geometry(net), *grouping(net))


def depthwise(net):
    taps, stride = pick(net, 3, 3, 5, 7), pick(net, 1, 1, 2)
    attrs = {"kernel_shape": [taps] * 2, "strides": [stride] * 2, "dilations": [1, 1]}
    attrs["pads"] = pick(net, [taps // 2] * 4, [0, 0, 1, 1])
    return convolution(net, between(net, taps, 30, 2), attrs, pick(net, *CHANNELS[3:], 144), 1, 1)


def matrix_product(net, rows=None, depth=None, columns=None):
    rows = rows or pick(net, [], [1], [between(net, 2, 40)], between(net, 1, 9, 2))
    depth, columns = depth or between(net, 1, 150), columns or between(net, 1, 150)
    x, x_zero, centered = random_input(net, *rows, depth)
    w, w_zero = random_weights(net, (depth, columns), 1)
    net.out("MatMulInteger", x, w, x_zero, w_zero)
    return centered @ (w.astype(int) - w_zero)


def assert_exact(net, wanted, cpu):
    assert "Product" not in net.kinds(cpu)
    for name, got, want in zip(net.outputs, net.run(cpu), wanted, strict=True):
        np.testing.assert_array_equal(got, want, err_msg=name)


@pytest.mark.parametrize("seed", range(EXAMPLES))
@pytest.mark.parametrize("cpu", CPUS)
def test_sums_are_exact(cpu, seed):
    net = QuantizedNet(seed=[seed, *cpu.encode()])
    layers = [any_convolution] * 4 + [depthwise] * 2 + [matrix_product] * 3
    assert_exact(net, [layer(net) for layer in layers], CPUS[cpu])


@pytest.mark.parametrize("cpu", ["host", "dotprod"])
def test_sums_are_exact_where_weights_outgrow_the_cache(cpu):
    net = QuantizedNet(seed=3)
    shapes = [([40], 16384, 70), ([33], 9001, 40), ([70], 700, 500)]
    assert_exact(net, [matrix_product(net, *shape) for shape in shapes], CPUS[cpu])


@pytest.mark.parametrize("cpu", CPUS)
def test_the_largest_codes_and_weights_do_not_saturate(cpu):
    net, wanted = QuantizedNet(), []
    x = np.repeat(np.uint8([[0], [255], [128]]), 64, axis=1)
    given = net.given(x)
    for low, high in [(-64, 64), (-65, 65), (-127, 127), (-128, 127)]:
        w = np.resize(np.int8([low, high]), (64, 20))
        net.out("MatMulInteger", given, w)
        wanted.append(x.astype(int) @ w)
    assert_exact(net, wanted, CPUS[cpu])


@pytest.mark.parametrize("cpu", CPUS)
def test_floats_round_to_even_and_saturate(cpu):
    """Alone, and as a product's last step, where several vectors are narrowed at once."""
    net, wanted = QuantizedNet(), []
    x = np.float32(
        [*np.arange(-300, 300) / 2, 3e9, -3e9, 1e38, np.inf, -np.inf, np.nan, 0.49999997]
    )
    x = np.resize(x, (19, 37))
    given, zeros = net.given(x), net.given(np.zeros((19, 8), np.float32))
    for zero in (np.int8(-128), np.int8(3), np.uint8(77)):
        limits = np.iinfo(zero.dtype)
        product = net.op("Add", net.op("MatMul", zeros, net.normal(8, 37)), given)
        for source in (given, product):
            net.out("QuantizeLinear", source, np.float32(1), zero)
            wanted.append((np.rint(np.nan_to_num(x, nan=-999)) + zero).clip(limits.min, limits.max))
    for got, want in zip(net.run(CPUS[cpu]), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


def test_weights_whose_sums_could_overflow_are_multiplied_as_floats():
    net = QuantizedNet()
    x = net.op("DequantizeLinear", net.given(np.full((2, 80_000), 255, np.uint8)), np.float32(1))
    w = net.op("DequantizeLinear", np.full((80_000, 8), 127, np.int8), np.float32(1))
    net.out("MatMul", x, w)
    np.testing.assert_allclose(net.run(HOST)[0], 255 * 127 * 80_000, rtol=1e-3)
