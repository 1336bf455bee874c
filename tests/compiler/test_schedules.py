"""The schedules against ONNX Runtime, on random shapes, for each processor's tiles.

A library takes longer to link than a layer to compile, so each example is several layers.
SCHEDULE_EXAMPLES=200 in the environment makes a longer search.
"""

import os

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.compiler.nets import CPUS, Net

pytestmark = pytest.mark.slow

LAYERS = 5
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 31, 32, 40, 50, 64, 67)


def for_random_nets(test):
    """Hypothesis picks the seed and the processor. Sizes come from the seed, spread evenly."""
    examples = int(os.environ.get("SCHEDULE_EXAMPLES", 6))

    @settings(max_examples=examples, phases=[Phase.generate])
    @given(seed=st.integers(0, 2**32), cpu=st.sampled_from(sorted(CPUS)))
    def check(seed, cpu):
        net = Net(seed=[seed, *test.__name__.encode()])
        for _ in range(LAYERS):
            test(net)
        net.check(CPUS[cpu])

    check.__name__ = test.__name__
    return check


def pick(net, *choices):
    return choices[net.random.integers(len(choices))]


def between(net, low, high, count=None):
    return net.random.integers(low, high + 1, count).tolist()


def stored_anyhow(net, *shape, dtype="float32"):
    """An input whose axes lie in memory in a random order."""
    order = net.random.permutation(len(shape))
    x = net.input(*(shape[axis] for axis in order), dtype=dtype)
    return net.op("Transpose", x, perm=np.argsort(order).tolist())


def image(net, channels, sizes):
    images = pick(net, 1, 1, 2, 3)
    if pick(net, True, False):
        return net.input(images, channels, *sizes)
    x = net.input(images, *sizes, channels)
    return net.op("Transpose", x, perm=[0, len(sizes) + 1, *range(1, len(sizes) + 1)])


def finish(net, y):
    """End with something for the layer to fuse: light, heavy, or with a second operand."""
    match pick(net, "nothing", "clip", "swish", "residual"):
        case "clip":
            net.out("Clip", y, np.float32(-1), np.float32(30))
        case "swish":
            net.out("Mul", y, net.op("Sigmoid", net.op("Mul", y, np.float32(0.1))))
        case "residual":
            net.out("Add", y, net.op("Expand", net.input(1), net.op("Shape", y)))
        case _:
            net.out("Identity", y)


def geometry(net, dilated=True):
    rank = pick(net, 1, 2, 2, 2, 2, 3)
    kernel = between(net, 1, {1: 9, 2: 5, 3: 3}[rank], rank)
    dilations = [pick(net, 1, 1, 2, 3) if dilated else 1 for _ in kernel]
    pads = [between(net, 0, taps - 1) for taps in kernel * 2]
    sizes = [
        (taps - 1) * step + between(net, 1, {1: 70, 2: 20, 3: 5}[rank])
        for taps, step in zip(kernel, dilations, strict=True)
    ]
    attrs = {"kernel_shape": kernel, "strides": between(net, 1, 3, rank), "pads": pads}
    return sizes, attrs | {"dilations": dilations}


def grouping(net):
    match pick(net, "dense", "dense", "grouped", "depthwise"):
        case "dense":
            return 1, pick(net, *CHANNELS), pick(net, *CHANNELS)
        case "grouped":
            return between(net, 2, 4), pick(net, *CHANNELS[:10]), pick(net, *CHANNELS[:12])
    return pick(net, *CHANNELS), 1, pick(net, 1, 1, 2, 3)


@for_random_nets
def test_convolutions_match(net):
    (sizes, attrs), (groups, channels, filters) = geometry(net), grouping(net)
    if set(attrs["dilations"]) == {1} and pick(net, True, False):
        del attrs["pads"]
        attrs["auto_pad"] = pick(net, "SAME_UPPER", "SAME_LOWER", "VALID")
        attrs["strides"] = np.minimum(attrs["strides"], attrs["kernel_shape"]).tolist()
    make = pick(net, net.normal, net.normal, net.normal, net.input)
    w = make(groups * filters, channels, *attrs["kernel_shape"])
    x, bias = image(net, groups * channels, sizes), pick(net, "", net.normal(groups * filters))
    finish(net, net.op("Conv", x, w, bias, group=groups, **attrs))


@for_random_nets
def test_depthwise_convolutions_match(net):
    (sizes, attrs), channels = geometry(net), pick(net, *CHANNELS[3:])
    w, x = net.normal(channels, 1, *attrs["kernel_shape"]), image(net, channels, sizes)
    finish(net, net.op("Conv", x, w, net.normal(channels), group=channels, **attrs))


@for_random_nets
def test_3x3_convolutions_match_by_winograds_method(net):
    channels, filters = pick(net, *CHANNELS[8:]), pick(net, *CHANNELS[6:], 100)
    x, w = image(net, channels, between(net, 3, 40, 2)), net.normal(filters, channels, 3, 3)
    finish(net, net.op("Conv", x, w, net.normal(filters), pads=between(net, 0, 2, 4)))


@for_random_nets
def test_transposed_convolutions_match(net):
    (sizes, attrs), (groups, channels, filters) = geometry(net), grouping(net)
    attrs["strides"][1:] = [min(stride, 2) for stride in attrs["strides"][1:]]
    attrs["output_padding"] = [between(net, 0, stride - 1) for stride in attrs["strides"]]
    x = image(net, groups * channels, sizes)
    w = net.normal(groups * channels, filters, *attrs["kernel_shape"])
    net.out("ConvTranspose", x, w, net.normal(groups * filters), group=groups, **attrs)


@for_random_nets
def test_pools_match(net):
    (sizes, attrs), op = geometry(net), pick(net, "MaxPool", "AveragePool")
    if op == "AveragePool":
        attrs["count_include_pad"] = pick(net, 0, 1)
    x = image(net, pick(net, *CHANNELS), [size + 3 for size in sizes])
    finish(net, net.op(op, x, ceil_mode=pick(net, 0, 1), **attrs))


@for_random_nets
def test_matrix_products_match(net):
    rows, depth, columns = (pick(net, 1, between(net, 2, 20), between(net, 21, 200)) for _ in "mkn")
    depth = pick(net, depth, depth, depth, 3000, 4099)
    stack = between(net, 1, 3, between(net, 0, 2))
    dtype = pick(net, "float32", "float32", "float32", "float64")
    a = stored_anyhow(net, *(pick(net, n, n, 1) for n in stack), rows, depth, dtype=dtype)
    shape = (*(pick(net, n, 1) for n in stack[between(net, 0, 2) :]), depth, columns)
    constant = pick(net, True, False)
    b = net.normal(*shape, dtype=dtype) if constant else stored_anyhow(net, *shape, dtype=dtype)
    # The offset keeps a result of one or two numbers from being small by cancellation.
    product = net.op("Add", net.op("MatMul", a, b), np.array(np.sqrt(depth), dtype))
    finish(net, product) if dtype == "float32" else net.out("Identity", product)


@for_random_nets
def test_reductions_and_normalizations_match(net):
    shape = [pick(net, 1, 2, 3, 5, 16, 21, 70) for _ in range(between(net, 1, 4))]
    shape[0] = min(shape[0], 5) if len(shape) > 2 else shape[0]
    x = net.op("Add", stored_anyhow(net, *shape), np.float32(1))
    axis = between(net, 0, len(shape) - 1)
    axes = sorted({axis, between(net, 0, len(shape) - 1)})
    match pick(net, "reduce", "reduce", "softmax", "arg", "layer", "instance"):
        case "reduce":
            op = pick(net, "Mean", "Max", "Min", "L1", "L2", "LogSumExp", "SumSquare")
            finish(net, net.op(f"Reduce{op}", x, axes, keepdims=pick(net, 0, 1)))
        case "softmax":
            finish(net, net.op(pick(net, "Softmax", "LogSoftmax"), x, axis=axis))
        case "arg":
            op, last = pick(net, "ArgMax", "ArgMin"), pick(net, 0, 1)
            net.out(op, net.op("Round", x), axis=axis, select_last_index=last)
        case "instance" if len(shape) > 2:
            gain, bias = net.normal(2, shape[1])
            finish(net, net.op("InstanceNormalization", x, gain, bias, epsilon=0.1))
        case _:
            gain, bias = net.normal(2, *shape[axis:])
            finish(net, net.op("LayerNormalization", x, gain, bias, axis=axis, epsilon=0.1))


@for_random_nets
def test_resizes_match(net):
    sizes, channels = between(net, 2, 40, 2), pick(net, *CHANNELS)
    mode = pick(net, "nearest", "linear", "linear", "cubic")
    transformation = pick(net, "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    attrs = {"mode": mode, "coordinate_transformation_mode": transformation}
    if mode == "nearest":
        attrs["nearest_mode"] = pick(net, "floor", "ceil", "round_prefer_floor")
    elif "half_pixel" in transformation:
        attrs["antialias"] = pick(net, 0, 1)
    x = image(net, channels, sizes)
    if pick(net, True, False):
        scales = np.float32([1, 1, *(pick(net, 0.5, 0.7, 1, 1.5, 2, 2, 3) for _ in sizes)])
        finish(net, net.op("Resize", x, "", scales, **attrs))
    else:
        finish(net, net.op("Resize", x, "", "", between(net, 2, 50, 2), axes=[2, 3], **attrs))


@for_random_nets
def test_chains_of_views_and_elementwise_operators_match(net):
    shape = [pick(net, 1, 2, 3, 4, 6, 18) for _ in range(between(net, 2, 4))]
    x = stored_anyhow(net, *shape)
    for _ in range(7):
        axis = between(net, 0, len(shape) - 1)
        match pick(net, "transpose", "reshape", "slice", "concat", "pad", "add", "fork", "product"):
            case "transpose":
                order = net.random.permutation(len(shape)).tolist()
                x, shape = net.op("Transpose", x, perm=order), [shape[n] for n in order]
            case "reshape":
                shape = net.random.permutation(shape).tolist()
                shape = [shape[0] * shape[1], *shape[2:]] if len(shape) > 3 else shape
                x = net.op("Reshape", x, shape)
            case "slice":
                step = pick(net, 2, -1, -2)
                start, end = (0, 999) if step > 0 else (-1, -999)
                x = net.op("Slice", x, [start], [end], [axis], [step])
                shape[axis] = -(-shape[axis] // abs(step))
            case "concat":
                x = net.op("Concat", net.op("Neg", x), x, axis=axis)
                shape[axis] *= 2
            case "pad":
                x = net.op("Pad", x, [1, 2], "", [axis], mode=pick(net, "constant", "edge"))
                shape[axis] += 3
            case "add":
                sizes = [pick(net, size, 1) for size in shape]
                x = net.op("Add", x, pick(net, net.normal, net.input)(*sizes))
            case "fork":
                x = net.op("Sub", net.op("Abs", x), net.op("ReduceMean", x, [axis]))
                x = net.op("Add", x, np.float32(1))
            case "product":
                columns = pick(net, 4, 6, 18)
                x = net.op("MatMul", x, abs(net.normal(shape[-1], columns)) / shape[-1])
                shape[-1] = columns
    net.out("Identity", x)
