"""Views, fusion, tiles and the memory plan. Nothing is compiled here."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.compiler import android_cpu
from mlflow_export.compiler.cpu import X86_LEVELS
from mlflow_export.compiler.memory import ALIGNMENT, plan_arena
from mlflow_export.compiler.tiling import choose_tile
from mlflow_export.compiler.views import Buffer, View
from mlflow_export.compiler.winograd import transforms
from tests.compiler.nets import Net

ALL_CPUS = [*X86_LEVELS, android_cpu("arm64-v8a"), android_cpu("armeabi-v7a")]


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.data())
def test_a_view_reshapes_exactly_when_numpy_needs_no_copy(shape, data):
    order = data.draw(st.permutations(range(len(shape))))
    step = data.draw(st.integers(1, 2))
    whole = np.arange(np.prod(shape)).reshape(shape)
    array = whole.transpose(order)[::step]
    view = View.of(whole).permute(order).slice(0, 0, len(array), step)
    sizes = data.draw(st.permutations(array.shape))
    wanted = (int(np.prod(sizes[:2])), *sizes[2:])
    reshaped = view.reshape(wanted)
    assert (reshaped is not None) == np.shares_memory(array.reshape(wanted), array)
    if reshaped is not None:
        np.testing.assert_array_equal(reshaped.array, array.reshape(wanted))


@given(st.lists(st.tuples(st.integers(1, 500), st.integers(0, 9), st.integers(0, 9)), max_size=25))
def test_buffers_that_live_at_the_same_time_never_overlap(descriptions):
    lives = {Buffer("float32", size): sorted(steps) for size, *steps in descriptions}
    arena = plan_arena([[b for b, life in lives.items() if step in life] for step in range(10)])
    spans = {b: (arena.offsets[b], arena.offsets[b] + 4 * b.size) for b in lives}
    assert all(start % ALIGNMENT == 0 and end <= arena.size for start, end in spans.values())
    for a, b in itertools.combinations(lives, 2):
        if lives[a][0] <= lives[b][1] and lives[b][0] <= lives[a][1]:
            assert spans[a][1] <= spans[b][0] or spans[b][1] <= spans[a][0]


def test_a_chain_of_layers_takes_the_memory_of_two():
    buffers = [Buffer("float32", 1024) for _ in range(30)]
    assert plan_arena(list(itertools.pairwise(buffers))).size == 2 * 4096


@given(st.sampled_from(ALL_CPUS), st.integers(1, 60), st.integers(1, 9), st.integers(1, 600))
def test_a_tile_fits_the_registers_and_the_matrix(cpu, line, lines, columns):
    tile = choose_tile(cpu, "float32", line * lines, line, columns)
    assert (tile.rows + 1) * tile.vectors < cpu.registers
    assert tile.rows <= tile.line and tile.line in (line, line * lines)
    assert (tile.vectors - 1) * cpu.lanes() < columns


@pytest.mark.parametrize("size", [2, 4])
def test_winograds_matrices_convolve(size):
    random, matrices = np.random.default_rng(0), transforms(size)
    signal, taps = random.standard_normal(size + 2), random.standard_normal(3)
    got = matrices.outputs @ ((matrices.weights @ taps) * (matrices.inputs @ signal))
    np.testing.assert_allclose(got, np.correlate(signal, taps))


def test_winograd_is_used_for_wide_3x3_layers_unless_turned_off():
    def kinds(channels, **options):
        net = Net()
        net.out("Conv", net.input(1, channels, 56, 56), net.normal(64, channels, 3, 3))
        return net.kinds(**options)

    assert "Winograd" in kinds(64)
    assert "Winograd" not in kinds(3) + kinds(64, winograd=False)


def test_a_keras_style_block_is_one_kernel_a_convolution():
    """Transposes vanish; bias, activation and the residual join the convolutions."""
    net = Net()
    x = net.input(1, 14, 14, 32)

    def conv(x, w, **attrs):
        y = net.op(
            "Conv", net.op("Transpose", x, perm=[0, 3, 1, 2]), w, net.normal(len(w)), **attrs
        )
        return net.op("Transpose", y, perm=[0, 2, 3, 1])

    y = conv(x, net.normal(96, 32, 1, 1))
    y = conv(
        net.op("Mul", y, net.op("Sigmoid", y)), net.normal(96, 1, 3, 3), group=96, pads=[1] * 4
    )
    net.out("Add", conv(net.op("Relu", y), net.normal(32, 96, 1, 1)), x)
    assert net.kinds() == ["Product", "Window", "Product"]


def test_attention_needs_no_kernel_for_its_transposes_scale_or_mask():
    net = Net()
    x = net.input(1, 24, 64)

    def heads(order):
        projected = net.op("Add", net.op("MatMul", x, net.normal(64, 64)), net.normal(64))
        return net.op("Transpose", net.op("Reshape", projected, [1, 24, 2, 32]), perm=order)

    scores = net.op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
    scores = net.op("Add", net.op("Div", scores, np.float32(6)), net.input(1, 1, 1, 24))
    mixed = net.op("MatMul", net.op("Softmax", scores), heads([0, 2, 1, 3]))
    net.out("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), [1, 24, 64])
    assert sorted(net.kinds()) == ["Loops"] + ["Product"] * 5


def test_the_levels_of_a_forest_and_its_sum_are_one_kernel():
    net = Net()
    x, node = net.input(2, 10), np.zeros((2, 50), np.int64)
    features, children = net.random.integers(0, 10, 99), net.random.integers(0, 99, (2, 99))
    for _ in range(8):
        value = net.op("GatherElements", x, net.op("Gather", features, node), axis=1)
        left = net.op("Less", value, net.op("Gather", net.normal(99), node))
        node = net.op("Where", left, *(net.op("Gather", table, node) for table in children))
    net.out("ReduceSum", net.op("Gather", net.normal(99), node), [1])
    assert net.kinds() == ["Loops"]
