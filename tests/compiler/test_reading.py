"""Control flow, recurrent layers, folding, and what is refused."""

import numpy as np
import onnx
import pytest

from mlflow_export.compiler import host_cpu, load_graph
from mlflow_export.compiler.lowering import lower
from mlflow_export.errors import UnsupportedError, UsageError
from mlflow_export.records.manifest import TensorSpec
from tests.compiler.nets import Net, assert_close, assert_matches, graph_of, reference

X = {"x": np.float32([[1, -2, 3], [-4, 5, 6]])}


def parsed(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "vendor" : 1]>'
    return onnx.parser.parse_model(header + text)


def assert_traced_alike(model, feeds):
    """The traced graph is ONNX again, so ONNX Runtime can judge it without a compiler."""
    results = reference(graph_of(model, feeds).to_onnx(), feeds)
    for got, want in zip(results, reference(model, feeds), strict=True):
        assert_close(got, want, 1e-5)


def recurrent(op, direction, **attrs):
    net, gates = Net(), {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    count = 2 if direction == "bidirectional" else 1
    weights = [net.normal(count, gates * 6, size) / 2 for size in (4, 6)]
    inputs = [
        net.normal(count, 2 * gates * 6),
        net.given([5, 2, 4], "int32"),
        net.input(count, 3, 6),
    ]
    if op == "LSTM":
        inputs += [net.input(count, 3, 6), net.normal(count, 18)]
    attrs |= {"hidden_size": 6, "direction": direction, "outputs": 3 if op == "LSTM" else 2}
    net.out(op, net.input(5, 3, 4), *weights, *inputs, **attrs)
    return net


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "attrs"),
    [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("RNN", {"clip": 0.7})],
)
def test_recurrent_layers_unroll_to_the_same_function(op, attrs, direction):
    net = recurrent(op, direction, **attrs)
    assert_traced_alike(net.model(), net.feeds)


@pytest.mark.slow
def test_a_compiled_lstm_matches():
    recurrent("LSTM", "bidirectional").check()


def test_loops_scans_and_sequences_unroll_to_the_same_function():
    model = parsed(
        """g (float[N, 3] x) => (float[] total, float[] all, float[] sums, float[] rows)
        <int64 limit = {9}, bool go = {1}, int64 two = {2}, float[3] zeros = {0, 0, 0}> {
        total, all = Loop(limit, go, x) <body = b (int64 i, bool c, float[] t) =>
            (bool again, float[] next, float[] each) {
            again = Less(i, two)
            next = Add(t, x)
            each = Neg(next)
        }>
        last, sums = Scan(zeros, x) <num_scan_inputs = 1, scan_input_directions = [1],
            body = s (float[3] sum, float[3] row) => (float[3] new, float[3] copy) {
            new = Add(sum, row)
            copy = Identity(new)
        }>
        parts = SplitToSequence <axis = 1, keepdims = 0> (x)
        third = SequenceAt(parts, two)
        more = SequenceInsert(parts, third)
        rows = ConcatFromSequence <axis = 0, new_axis = 1> (more)
    }""".replace("float[] ", "")
    )
    assert_traced_alike(model, X)


@pytest.mark.slow
def test_a_bad_index_in_the_branch_not_taken_is_no_error():
    model = parsed("""g (float[2, 3] x, int64 i) => (float[3] y)
        <int64 two = {2}, int64 zero = {0}> {
        inside = Less(i, two)
        y = If(inside) <then_branch = a () => (float[3] row) { row = Gather(x, i) },
                        else_branch = b () => (float[3] first) { first = Gather(x, zero) }>
    }""")
    assert_matches(model, X | {"i": np.array(7)}, tolerance=0)


def test_shape_arithmetic_is_folded_and_the_interface_keeps_its_order():
    model = parsed("""g (float[N, 3] x, int64[N] b) => (float[M] flat, int64[N] a) {
        shape = Shape(x)
        count = ReduceProd(shape)
        flat = Reshape(x, count)
        a = Neg(b)
        unused = Exp(x)
    }""")
    graph = graph_of(model, {"b": np.zeros(2, np.int64)} | X)
    assert [node.op for node in graph.nodes] == ["Reshape", "Neg"]
    assert [spec.name for spec in graph.inputs] == ["x", "b"]
    assert [(spec.name, spec.shape) for spec in graph.outputs] == [("flat", (6,)), ("a", (2,))]


@pytest.mark.parametrize(
    ("blocks", "attrs"),
    [
        (12, {"strides": [2, 2]}),
        (35, {}),
        (18, {"strides": [2, 1], "dilations": [1, 3], "pads": [1, 0, 0, 1]}),
    ],
)
def test_folded_blocks_are_summed_where_they_overlap(blocks, attrs):
    net = Net()
    net.out("Col2Im", net.input(2, 3 * 4, blocks), [6, 8], [2, 2], **attrs)
    assert_traced_alike(net.model(), net.feeds)


def test_an_old_opset_is_upgraded():
    model = parsed(
        "g (float[2, 3] x) => (float[2, 3] y) { y = Clip <min = 0.0, max = 4.0> (x) }", 9
    )
    assert_traced_alike(model, X)


def test_a_scan_that_the_upgrade_would_change_is_refused():
    body = "body = b (float[3] row) => (float[3] new) { new = Neg(row) }"
    text = f'g (float[1, 2, 3] x) => (y) {{ y = Scan <num_scan_inputs = 1, {body}> ("", x) }}'
    with pytest.raises(UnsupportedError, match="Scan at opset 8"):
        graph_of(parsed(text, 8), {"x": X["x"][None]})


def test_a_pool_has_no_window_that_starts_in_the_padding():
    """ONNX's shape inference counts one before opset 22."""
    net = Net(opset=18)
    net.out("MaxPool", net.input(1, 1, 2), kernel_shape=[3], strides=[3], pads=[1, 1], ceil_mode=1)
    assert net.graph().outputs[0].shape == (1, 1, 1)


def test_flops_count_the_multiply_adds():
    net = Net()
    net.out("Conv", net.input(1, 4, 10, 10), net.normal(6, 2, 3, 3), group=2)
    assert net.graph().flops == 2 * (6 * 8 * 8) * (2 * 3 * 3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Unique(x)", "Unique.*depends on the input's values"),
        ("s = Cast <to = 7> (x) r = ReduceMax <keepdims = 0> (s) y = Range(r, r, r)", "Range"),
        ("y = RandomUniformLike(x)", "RandomUniformLike.*random"),
        ("y = vendor.Magic(x)", "Magic.*no kernel"),
        ("y = Cast <to = 8> (x)", "Output 'y' has the type string"),
        ("b = Cast <to = 16> (x) y = Cast <to = 1> (b)", "Cast.*bfloat16"),
        ("y = MatMul(x, x)", r"MatMul.*does not take float32\[2, 3\], float32\[2, 3\]"),
    ],
)
def test_what_cannot_be_compiled_is_refused_by_name(body, message):
    with pytest.raises(UnsupportedError, match=message):
        graph_of(parsed(f"g (float[2, 3] x) => (float y) {{ {body} }}"), X)


def test_an_operator_without_a_kernel_is_refused_by_name():
    net = Net()
    net.out("Det", net.input(3, 3))
    with pytest.raises(UnsupportedError, match=r"Det.*no kernel"):
        net.operations()


def test_every_operator_without_a_kernel_is_named_once():
    net = Net()
    x = net.input(2, 3, 3)
    for _ in range(2):
        net.out("Relu", net.op("Det", x))
    net.out("MaxRoiPool", net.input(1, 1, 4, 4), net.input(1, 5), pooled_shape=[2, 2])
    with pytest.raises(UnsupportedError) as raised:
        net.operations()
    assert [cause.what for cause in raised.value.causes] == [
        f"Cannot compile the operator {op}: there is no kernel for it"
        for op in ("Det", "MaxRoiPool")
    ]


def test_an_input_without_a_fixed_shape_is_refused(tmp_path):
    onnx.save(parsed("g (float[N] x) => (float[N] y) { y = Neg(x) }"), tmp_path / "model.onnx")
    with pytest.raises(UsageError, match="'x' has no fixed shape"):
        load_graph(tmp_path / "model.onnx", [TensorSpec(name="x", dtype="float32", shape=(-1,))])


def test_padding_with_values_that_are_cropped_away_is_refused():
    net = Net()
    net.out("Pad", net.input(2, 4), [0, 5, 0, -4], mode="edge")
    with pytest.raises(UnsupportedError, match=r"Pad.*crops away"):
        lower(net.graph(), host_cpu(), winograd=False)
