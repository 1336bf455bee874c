"""Operators and types beyond the hot layers, against ONNX Runtime or NumPy."""

import math

import numpy as np
import pytest
from onnx import TensorProto

from tests.compiler.nets import CPUS, HOST, Net, assert_close, library_of

pytestmark = pytest.mark.slow

on_host_and_arm = pytest.mark.parametrize("cpu", [HOST, "armeabi-v7a"], ids=["host", "armv7"])

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-30, -1e-30, 1e30, -1e30, 88.7, 89, -87, -200]


def test_vectorized_functions_are_accurate_and_keep_nan_and_infinity():
    wide = np.geomspace(1e-8, 86, 20_000)
    x = np.float32([*wide, *-wide, *SPECIAL])
    exact = {
        "Exp": np.exp,
        "Tanh": np.tanh,
        "Erf": np.vectorize(math.erf),
        "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "Softplus": lambda x: np.logaddexp(x, 0),
    }
    net = Net()
    given = net.given(x)
    for op in exact:
        net.out(op, given)
    for cpu in (HOST, "arm64-v8a", "armeabi-v7a"):
        for (op, function), got in zip(exact.items(), net.run(cpu), strict=True):
            with np.errstate(all="ignore"):
                want = function(x.astype(np.float64)).astype(np.float32)
            np.testing.assert_allclose(got, want, rtol=6e-7, atol=3e-38, err_msg=op)


@on_host_and_arm
def test_arithmetic_rounds_once_for_each_operator(cpu):
    """A scaler before a tree must give the very number that the source compared."""
    net, wanted = Net(), []
    for dtype in ("float32", "float64"):
        x, mean, scale = (net.normal(9, 37, dtype=dtype) for _ in range(3))
        given = net.given(x)
        net.out("Div", net.op("Sub", given, mean), scale)
        net.out("Div", given, np.array(3, dtype))
        net.out("Cast", net.op("Add", net.op("Mul", given, scale), mean), to=TensorProto.FLOAT)
        wanted += [(x - mean) / scale, x / 3, (x * scale + mean).astype(np.float32)]
    for got, want in zip(net.run(cpu), wanted, strict=True):
        assert_close(got, want, 0)


@pytest.mark.parametrize("cpu", [HOST, "arm64-v8a", "armeabi-v7a"], ids=["host", "arm64", "armv7"])
def test_nan_passes_through_activations_pools_and_reductions_as_in_numpy(cpu):
    net = Net()
    x = net.normal(1, 20, 4, 4)
    x[0, 3, 1, 2], x[0, 7, 0, 0], x[0, 9, 3, 3] = np.nan, np.inf, -np.inf
    given = net.given(x)
    net.out("Relu", given)
    net.out("Clip", given, np.float32(0), np.float32(6))
    net.out("Max", np.float32(0), given)
    net.out("MaxPool", given, kernel_shape=[2, 2], strides=[2, 2])
    net.out("ReduceMin", given, [1], keepdims=0)
    net.out("ArgMax", given, axis=1, keepdims=0)
    net.out("Softmax", given, axis=1)
    net.out("Where", net.op("IsNaN", given), np.float32(5), given)
    with np.errstate(all="ignore"):
        powers = np.exp(x - x.max(axis=1, keepdims=True))
    wanted = [np.maximum(x, 0), x.clip(0, 6), np.maximum(x, 0)]
    wanted += [x.reshape(1, 20, 2, 2, 2, 2).max(axis=(3, 5)), x.min(axis=1), x.argmax(axis=1)]
    wanted += [powers / powers.sum(axis=1, keepdims=True), np.where(np.isnan(x), 5, x)]
    for got, want in zip(net.run(cpu), wanted, strict=True):
        assert_close(got, want, 1e-6)


@on_host_and_arm
def test_float_operators_match(cpu):
    net = Net()
    x, y, positive = net.input(3, 19), net.input(19), net.given(abs(net.normal(3, 19)) + 0.1)
    for op in ("Celu", "Elu", "Selu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish"):
        net.out(op, x)
    for op in ("Softsign", "Sign", "Floor", "Ceil", "Round", "Sin", "Atan", "Hardmax", "Shrink"):
        net.out(op, x)
    for op in ("Log", "Sqrt", "Reciprocal"):
        net.out(op, positive)
    for op in ("PRelu", "Min", "Mean", "GreaterOrEqual"):
        net.out(op, x, y if op != "Mean" else positive)
    for exponent in (y, np.float32(2), np.float32(-0.5), np.float32(1.7)):
        net.out("Pow", positive, exponent)
    net.out("Gelu", x, approximate="tanh")
    net.out("LpNormalization", x)
    net.out("Sum", *[x] * 1200)
    net.out("CumSum", x, np.int64(1), exclusive=1, reverse=1)
    net.out("Gemm", x, net.normal(5, 3), net.normal(5), transA=1, transB=1, alpha=0.5, beta=2.0)
    net.out("Einsum", net.input(2, 3, 4, 5), net.input(2, 6, 4, 5), equation="bqhd,bkhd->bhqk")
    net.out("Einsum", net.input(2, 4, 4), equation="...ii")
    net.check(cpu)


def test_image_operators_match():
    net = Net()
    x = net.input(2, 8, 6, 10)
    net.out("BatchNormalization", x, *abs(net.normal(4, 8)))
    net.out("GroupNormalization", x, *net.normal(2, 8), num_groups=2)
    net.out("LRN", x, size=3, alpha=0.5)
    net.out("LpPool", x, kernel_shape=[2, 3])
    net.out("GlobalMaxPool", x)
    net.out("DepthToSpace", x, blocksize=2, mode="CRD")
    net.out("SpaceToDepth", x, blocksize=2)
    net.out("Pad", x, [0, 0, 2, -1, 0, 0, 1, 3], mode="reflect")
    net.out("Tile", x, [1, 2, 1, 3])
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    net.out("MaxUnpool", *net.out("MaxPool", x, outputs=2, **window), **window)
    for padding in ("zeros", "border", "reflection"):
        net.out("GridSample", x, net.input(2, 5, 7, 2), padding_mode=padding)
    photo = net.given(net.random.integers(0, 256, (1, 90, 70, 3)), "uint8")
    net.out("Resize", photo, "", "", [1, 32, 32, 3])
    floats = net.op("Transpose", net.op("Cast", photo, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    net.out("Resize", floats, "", "", [1, 3, 8, 8], mode="cubic", antialias=1)
    net.out("STFT", net.input(1, 200, 1), np.int64(16), net.normal(32))
    net.check()


@on_host_and_arm
def test_integer_boolean_and_half_tensors_match_exactly(cpu):
    net = Net()
    for dtype in ("int32", "int64"):
        x = net.given(net.random.integers(-99, 99, (4, 21)), dtype)
        y = net.given(net.random.choice([-7, -1, 1, 3, 50], 21), dtype)
        for op in ("Div", "Mod", "Max", "Equal", "BitwiseXor"):
            net.out(op, x, y)
        net.out("MatMul", x, net.random.integers(-9, 9, (21, 5)).astype(dtype))
        net.out("ReduceSum", net.op("Abs", x), [1])
        net.out("TopK", x, [4], outputs=2, largest=int(dtype == "int32"))
    flags = net.given(net.normal(4, 21) > 0)
    net.out("Xor", net.op("Not", flags), net.op("Less", x, y))
    net.out("ReduceMax", flags, [0])
    real = net.given(net.normal(4, 21) * 50)
    for to in (TensorProto.INT64, TensorProto.INT16, TensorProto.BOOL, TensorProto.FLOAT16):
        net.out("Cast", real, to=to)
    net.out("Cast", net.input(5, dtype="float16"), to=TensorProto.DOUBLE)
    small = net.out("QuantizeLinear", real, np.float32(0.5), np.int8(3))
    net.out("DequantizeLinear", small, np.float32([1, 2, 3, 4]), np.int8([0, 1, 2, 3]), axis=0)
    scale, zero = np.float32(0.25), np.uint8(100)
    pixels = net.given(net.random.integers(90, 110, (1, 3, 6, 6)), "uint8")
    w = net.random.integers(90, 110, (4, 3, 3, 3)).astype(np.uint8)
    net.out("QLinearConv", pixels, scale, zero, w, scale, zero, scale, zero, pads=[1] * 4)
    net.check(cpu, tolerance=0)


@on_host_and_arm
def test_gathers_and_scatters_match(cpu):
    net = Net()
    x = net.input(6, 7, 20)
    positions = net.given(net.random.integers(-6, 6, (6, 3, 20)))
    tuples = net.given([[0, 1], [5, -1], [2, 2]])
    for axis in range(3):
        net.out("Gather", x, net.given([[1, -2], [0, 5]], "int32"), axis=axis)
        net.out("GatherElements", x, positions, axis=axis)
    net.out("Gather", x, [4, 2, 0])
    net.out("Gather", x, [4, 0, 1], axis=2)
    net.out("GatherND", x, tuples)
    net.out("GatherND", x, net.given(net.random.integers(0, 7, (6, 2, 1))), batch_dims=1)
    net.out("ScatterND", x, tuples, net.input(3, 20))
    net.out("ScatterElements", x, positions, net.input(6, 3, 20), axis=1, reduction="max")
    net.out("OneHot", tuples, np.int64(6), np.float32([0.5, 2]), axis=1)
    net.out("Trilu", x, np.int64(1), upper=0)
    net.out("ReverseSequence", x, net.given([1, 2, 3, 4, 5, 6, 6]))
    net.check(cpu, tolerance=0)


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND", "ScatterND"])
def test_an_index_out_of_range_is_reported_and_never_followed(op):
    net = Net()
    x, good = net.input(5, 40), np.zeros((3, 40) if op == "GatherElements" else (3, 1), np.int64)
    positions = net.given(good)
    net.out(op, x, positions, *([net.input(3, 40)] if op == "ScatterND" else []))
    with library_of(net.graph()) as library, library.handle(2) as handle:
        for position in (5, -6, 2**32, 2**63 - 1, -(2**63), 4, -5):
            given = good.copy()
            given[-1, -1] = position
            status, _ = library.call(handle, net.feeds | {positions: given})
            assert status == (0 if -5 <= position < 5 else 2)


def test_integer_division_by_zero_and_casts_of_nan_do_not_end_the_process():
    net = Net()
    least = np.iinfo(np.int64).min
    net.out("Div", net.given([7, least, 9]), net.given([0, -1, 2]))
    place = net.op("Cast", net.given([np.nan, 1e30, 1], "float32"), to=TensorProto.INT32)
    net.out("Gather", net.given([10, 11]), place)
    with library_of(net.graph()) as library, library.handle(1) as handle:
        status, (quotients, taken) = library.call(handle, net.feeds)
    assert (status, quotients[2], taken[2]) == (2, 4, 11)


def test_outputs_can_be_inputs_constants_empty_or_the_same_tensor_twice():
    net = Net()
    x, _unused = net.input(2, 3), net.input(4)
    y = net.out("Relu", x)
    net.out("Identity", y)
    net.out("Identity", x)
    net.out("Identity", np.arange(5))
    net.out("Shape", y)
    net.out("Slice", x, [0], [0])
    net.out("Reshape", y, net.op("Mul", net.op("Shape", x, start=1), [2]))
    net.out("ReduceSum", x, keepdims=0)
    net.outputs.append(x)
    net.check(tolerance=1e-6)


def test_a_long_sum_does_not_lose_its_small_terms():
    net = Net()
    net.out("ReduceMean", net.given(np.full((500_000, 3), 0.1, np.float32)), [0], keepdims=0)
    np.testing.assert_allclose(net.run()[0], 0.1, rtol=1e-6)


@pytest.mark.parametrize("cpu", CPUS)
def test_winograds_rounding_stays_far_inside_the_tolerance(cpu):
    net = Net()
    x = net.given(abs(net.normal(1, 128, 30, 27)))
    net.out("Conv", x, net.normal(72, 128, 3, 3), pads=[1] * 4)
    assert net.operations(CPUS[cpu])[-1].patches.size == 4
    net.check(CPUS[cpu], tolerance=1e-5)


@on_host_and_arm
def test_a_threshold_just_below_zero_is_not_zero(cpu):
    net = Net()
    x, limits = net.given(np.zeros(16, np.float32)), np.float32([-1e-45, 1e-45] * 8)
    net.out("LessOrEqual", x, limits)
    net.out("LessOrEqual", x, limits[0])
    net.check(cpu)


@pytest.mark.parametrize(("dtype", "factor"), [("int32", 65_539), ("int64", 2_654_435_761)])
def test_a_product_of_integers_keeps_its_sign_and_wraps_around(dtype, factor):
    net, x = Net(), np.array([-1, 3, -46_341, 2**31 - 5], "int32")
    wide = net.op("Cast", net.given(x, "int32"), to=getattr(TensorProto, dtype.upper()))
    scaled = net.op("Mul", wide, net.constant(np.array(factor, dtype)))
    for product in (scaled, net.op("Mul", scaled, scaled)):
        net.out("Mod", product, net.constant(np.array(1000, dtype)))
    with library_of(net.graph()) as library, library.handle(1) as handle:
        _, found = library.call(handle, net.feeds)
    wanted = x.astype(dtype) * factor
    np.testing.assert_array_equal(found, [wanted % 1000, wanted * wanted % 1000])


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32", "uint64"])
def test_sums_of_integers_wrap_around_for_what_reads_them(dtype):
    ends = np.iinfo(dtype)
    x = np.array([ends.min, ends.min + 5, 3, ends.max - 5, ends.max] * 4, dtype)
    net, step = Net(), np.array(20_240_101, dtype)
    given = net.given(x, dtype)
    results = [
        (net.op("Add", given, step), x + step),
        (net.op("Abs", net.op("Sub", given, step)), abs(x - step)),
        (net.op("Abs", given), abs(x)),
        (net.op("Mul", given, step), x * step),
        (net.op("CumSum", given, np.array(0)), x.cumsum(dtype=dtype)),
        (net.op("ReduceSum", net.op("Abs", given)), abs(x).sum(dtype=dtype, keepdims=True)),
    ]
    wanted = []
    for result, want in results:
        net.out("Mod", result, np.array(7, dtype))
        net.out("Less", result, given)
        wanted += [want % 7, want < x]
    with library_of(net.graph()) as library, library.handle(1) as handle:
        _, found = library.call(handle, net.feeds)
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(got, want)
