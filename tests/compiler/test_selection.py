"""The kernels of driver/selection.c, against ONNX Runtime."""

import numpy as np
import pytest

from mlflow_export.compiler import compile_graph
from tests.compiler.counted import bounded_graph, compared, trimmed
from tests.compiler.nets import HOST, Net, assert_close, reference, run
from tests.compiler.sanitized import run_sanitized

pytestmark = pytest.mark.slow

LAST = np.iinfo(np.int64).max
f32 = np.float32


def random_boxes(random, *shape):
    """On a coarse grid, so that overlaps tie with thresholds; some are flipped or have no area."""
    corners = random.integers(0, random.choice([4, 12, 200]), (*shape, 2))
    return f32(np.concatenate([corners, corners + random.integers(-1, 5, (*shape, 2))], -1))


@pytest.mark.parametrize("centered", [0, 1])
def test_suppression_keeps_the_same_boxes_in_the_same_order(centered):
    net = Net()
    inputs = [net.input(2, 37, 4), net.input(2, 3, 37), net.given([5])]
    inputs += [net.given([0.5], f32), net.given([0.5], f32)]
    net.out("NonMaxSuppression", *inputs, center_point_box=centered)
    net.out("NonMaxSuppression", *inputs[:4], center_point_box=centered)
    counts, random = set(), net.random
    with compared(net.model(), net.feeds) as library:
        for _ in range(300):
            scores = f32(random.integers(-2, 5, (2, 3, 37)) / 4)
            limit = random.choice([0, 1, 9, LAST, LAST], 1)
            ends = f32(random.choice([0, 0.25, 1 / 3, 0.5, 1], (2, 1)))
            feeds = dict(
                zip(inputs, (random_boxes(random, 2, 37), scores, limit, *ends), strict=True)
            )
            counts |= {len(rows) for rows in library.check(feeds)}
    assert {0, 2 * 3 * 37} < counts


def test_suppression_stops_at_the_boxes_that_are_read():
    net = Net()
    rows = net.op(
        "NonMaxSuppression", net.input(1, 500, 4), net.input(1, 1, 500), [LAST], f32([0.3])
    )
    kept = net.op("Reshape", net.op("Slice", rows, [2], [3], [1]), [-1])
    first = net.op("Slice", kept, [0], [20])
    count = net.out("Shape", first)
    net.out("Pad", first, net.op("Concat", [0], net.op("Sub", [20], count), axis=0), np.int64(-1))
    net.out("Slice", net.op("Concat", first, np.full(20, -1), axis=0), [0], [20])
    with compared(net.model(), net.feeds) as library:
        (node,) = (own for own in library.graph.nodes if own.op == "NonMaxSuppression")
        assert node.outputs[0].shape == (20, 3) and not library.graph.counts
        for _ in range(30):
            boxes = np.abs(random_boxes(net.random, 1, 500))
            library.check({"x0": boxes, "x1": net.normal(1, 1, 500)})
        same = np.tile(f32([0, 0, 1, 1]), (1, 500, 1))
        assert library.check(net.feeds | {"x0": same})[0] == 1


def test_top_k_takes_a_k_that_is_computed():
    net = Net()
    k, types = net.given([3]), ("float32", "float64", "int32", "int64")
    for n, dtype in enumerate(types):
        net.out("TopK", net.input(3, 70, 2, dtype=dtype), k, axis=1, largest=n % 2, outputs=2)
    net.out("TopK", "x1", [70], axis=1, outputs=2)
    with compared(net.model(), net.feeds) as library:
        for wanted in (0, 1, 2, 33, 69, 70):
            x = net.random.integers(-9, 9, (3, 70, 2))
            feeds = {f"x{n}": x.astype(dtype) for n, dtype in enumerate(types, 1)}
            feeds["x1"][0, :4, 0] = np.inf, -np.inf, -0.0, 1e-45
            library.check(feeds | {k: np.array([wanted])}, tolerance=0)
        assert [library.status(feeds | {k: np.array([n])}) for n in (-1, 71, LAST)] == [2, 2, 2]
        feeds["x1"][0, 5, 0] = np.nan
        assert list(library.run(feeds | {k: np.array([1])}).values())[-1][0, 0, 0] == 5


def random_regions(random, count):
    corners = random.uniform(-8, 30, (count, 2))
    return f32(np.hstack([corners, corners + random.uniform(0.5, 40, (count, 2))]))


def test_regions_are_aligned_in_every_mode():
    net = Net()
    inputs = net.input(2, 5, 9, 12), net.input(7, 4), net.given(np.zeros(7, np.int64))
    for mode in ("avg", "max"):
        for shift in ("half_pixel", "output_half_pixel"):
            for samples in (0, 2):
                attrs = {"sampling_ratio": samples, "coordinate_transformation_mode": shift}
                attrs |= {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
                net.out("RoiAlign", *inputs, mode=mode, **attrs)
    with compared(net.model(), net.feeds) as library:
        for _ in range(40):
            regions = random_regions(net.random, 7)
            regions[0, 2:], regions[1, 2:] = regions[0, :2], regions[1, :2] - 3
            values = net.normal(2, 5, 9, 12), regions, net.random.integers(0, 2, 7)
            library.check(feeds := dict(zip(inputs, values, strict=True)))
        assert [library.status(feeds | {"x2": np.full(7, n)}) for n in (-1, 2)] == [2, 2]


def two_stages():
    """Every kernel, on what the one before it has selected."""
    net = Net()
    x = net.op("Mul", net.input(400), f32(20))
    boxes = net.op("Reshape", net.op("Slice", x, [0], [160]), [40, 4])
    scores = net.op("Slice", x, [160], [200])
    image = net.op("Reshape", net.op("Slice", x, [200], [400]), [1, 5, 5, 8])
    passed = net.op("Reshape", net.op("NonZero", net.op("Greater", scores, f32(0))), [-1])
    k = net.op("Min", net.op("Shape", passed), [25])
    best, order = net.op("TopK", net.op("Gather", scores, passed), k, outputs=2)
    boxes = net.op("Gather", boxes, net.op("Gather", passed, order))
    lists = net.op("Unsqueeze", boxes, [0]), net.op("Unsqueeze", best, [0, 1])
    rows = net.op("NonMaxSuppression", *lists, [LAST], f32([0.4]))
    kept, images = (net.op("Gather", rows, np.int64(n), axis=1) for n in (2, 0))
    attrs = {"output_height": 2, "coordinate_transformation_mode": "output_half_pixel"}
    net.out("RoiAlign", image, net.op("Gather", boxes, kept), images, **attrs)
    return net


@pytest.mark.parametrize("abi", ["arm64-v8a", "armeabi-v7a"])
def test_the_kernels_give_the_same_under_qemu(abi):
    net = two_stages()
    graph = net.graph()
    (got,) = trimmed(graph, run(graph, net.feeds, abi)).values()
    assert 3 < len(got) < 25
    assert_close(got, reference(net.model(), net.feeds)[0], 2e-5)


def test_the_kernels_are_clean_under_the_sanitizers_and_allocate_nothing(tmp_path):
    net = two_stages()
    graph = bounded_graph(net.model(), net.feeds, bound=39)
    program = compile_graph(graph, HOST, "net", tmp_path)
    flags = ["-DINPUT_COUNT=400", f"-DOUTPUT_COUNT={graph.results[0].size}"]
    flags += ["-Wl,--wrap=posix_memalign"]
    sanitizers = "address,undefined,float-cast-overflow"
    done = run_sanitized(program, "counts.c", sanitizers, tmp_path, *flags)
    assert done == (0, "empty, full, past the bound\n", "")
