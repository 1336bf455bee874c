"""Pixels that nothing reads are not computed, and the answers stay ONNX Runtime's."""

import pytest

from tests.compiler.codes import QuantizedNet
from tests.compiler.nets import Net, assert_close, reference
from tests.compiler.test_schedules import between, pick

pytestmark = pytest.mark.slow


def random_step(net, tensors, sizes):
    x, other = tensors[-1], pick(net, *tensors)
    match pick(net, "pointwise", "window", "same", "add", "scale", "turn", "norm", "softmax"):
        case "pointwise":
            return net.op("Conv", x, net.normal(4, 4, 1, 1), net.normal(4))
        case "window":
            return net.op("Conv", x, net.normal(4, 4, 3, 2), pads=[2, 0, 2, 1], dilations=[2, 1])
        case "same":
            return net.op("Conv", x, net.normal(4, 4, 3, 3), auto_pad="SAME_UPPER")
        case "add":
            return net.op("Relu", net.op("Add", x, other))
        case "scale":
            return net.op("Mul", net.normal(*pick(net, sizes, sizes[1:], (4, 1, 1), ())), x)
        case "turn":
            turned = net.op("Tanh", net.op("Transpose", x, perm=[0, 2, 3, 1]))
            return net.op("Transpose", turned, perm=[0, 3, 1, 2])
        case "norm":
            return net.op("BatchNormalization", x, *(abs(net.normal(4)) for _ in range(4)))
    return net.op("Softmax", x, axis=2)


def random_network(seed):
    net = Net(seed=seed)
    sizes = between(net, 1, 13, 2)
    tensors = [net.input(2, 4, *sizes)]
    for _ in range(6):
        tensors.append(random_step(net, tensors, sizes))
    for x in (tensors[-1], pick(net, *tensors[-2:])):
        strides = [pick(net, 1, 2, 2, 3, 4), pick(net, 2, 2, 4)]
        net.out("Conv", x, net.normal(3, 4, 1, 1), strides=strides)
    return net


def test_random_networks_keep_their_answers():
    thinned = 0
    for seed in range(60):
        net = random_network(seed)
        graph = net.graph()
        thinned += len({node.outputs[0].size for node in graph.nodes[:-2]}) > 1
        answers = reference(graph.to_onnx(), net.feeds), reference(net.model(), net.feeds)
        for got, want in zip(*answers, strict=True):
            assert_close(got, want, 2e-5)
        if seed < 4:
            net.check()
    assert thinned > 20


def test_a_block_before_a_strided_stage_does_a_quarter_of_its_work():
    def network(stride):
        net = QuantizedNet()
        x = net.rounded(net.input(1, 16, 16, 16))
        y = net.rounded(net.layer("Conv", x, 16, 16, 3, 3, pads=[1] * 4))
        x = net.rounded(net.op("Relu", net.op("Add", net.layer("Conv", y, 16, 16, 1, 1), x)))
        for filters in (8, 32):
            net.out("Identity", net.layer("Conv", x, filters, 16, 1, 1, strides=[stride] * 2))
        return net

    def work(net):
        return sum(own.flops for own in net.operations() if own.label.startswith("IntegerProduct"))

    assert 4 * work(network(2)) == work(network(1))
    network(2).check(tolerance=0)
