"""Operators on tensors whose sizes depend on values. Padding must never reach an answer."""

import itertools
import random

import numpy as np
import onnx
import pytest
from onnx import helper

from mlflow_export.compiler import compile_graph
from mlflow_export.compiler.graph import Tensor
from mlflow_export.compiler.reading.bounded import counts
from mlflow_export.errors import UnsupportedError
from tests.compiler.counted import bounded_graph, compared
from tests.compiler.nets import HOST, Net

pytestmark = pytest.mark.slow

LAST, FIRST = np.iinfo(np.int64).max, np.iinfo(np.int64).min
f32, i64 = np.float32, np.int64


class Masked(Net):
    """`rows` is some rows of a 6x4 matrix, `others` some others, and `both` lacks columns too."""

    def __init__(self, opset=21):
        super().__init__(opset)
        self.x = self.input(6, 4)
        flags = [self.given(np.ones(size, bool)) for size in (6, 6, 4)]
        self.places = self.op("Transpose", self.op("NonZero", flags[0]))
        self.rows = self.op("GatherND", self.x, self.places)
        self.others = self.op("Compress", self.x, flags[1], axis=0)
        self.both = self.op("Compress", self.rows, flags[2], axis=1)
        self.shape = self.op("Shape", self.rows)
        self.n = self.op("Gather", self.shape, [0])

    def list(self, *parts):
        return self.op("Concat", *parts, axis=0)

    def samples(self, fewest):
        """Each number of rows; NaN lies wherever no mask is set, and so in the padding."""
        for n, turn in itertools.product(range(fewest, 7), range(4)):
            sizes = n, self.random.integers(fewest, 7), self.random.integers(fewest, 5)
            flags = [self.random.permutation(k) < m for k, m in zip((6, 6, 4), sizes, strict=True)]
            x = f32(self.random.integers(-3, 0, (6, 4))) if turn % 2 else self.normal(6, 4)
            x[~flags[0] & ~flags[1]] = np.nan
            yield dict(zip(self.feeds, (x, *flags), strict=True))

    def check(self, fewest=0):
        with compared(self.model(), self.feeds) as library:
            for feeds in self.samples(fewest):
                library.check(feeds)


def test_elements_are_moved_as_if_there_were_no_padding():
    net = Masked()
    rows, both, n = net.rows, net.both, net.n
    net.out("NonZero", net.op("Less", both, f32(0)))
    net.out("Compress", both, net.op("Reshape", net.op("Less", both, f32(0)), [-1]))
    net.out("Size", both)
    net.out("Reshape", net.op("Transpose", rows), [-1])
    net.out("Reshape", rows, net.list(n, [2, 2]), allowzero=1)
    net.out("Reshape", rows, net.list([4], n), allowzero=1)
    net.out("Flatten", net.op("Unsqueeze", both, [0, -1]), axis=3)
    net.out("Concat", rows, net.normal(2, 4), net.others, rows, axis=0)
    net.out("Concat", both, rows, axis=1)
    net.out("Tile", rows, [2, 3])
    net.out("Tile", f32([[1, 2]]), net.list(n, [1]))
    net.out("Expand", net.op("Range", i64(3), net.op("Squeeze", n), i64(2)), [2, 1])
    net.out("ConstantOfShape", net.op("Shape", both), value=helper.make_tensor("", 7, [1], [5]))
    net.out("Pad", both, [1, 2, 3, 0], f32(7))
    net.out("Split", rows, [1, 3], axis=1, outputs=2)
    whole = net.op("Concat", rows, net.others, axis=0)
    net.out("Split", whole, net.list(n, net.op("Shape", net.others, end=1)), outputs=2)
    net.check()


def test_slices_count_from_the_real_end():
    net = Masked()
    start, end = net.given([0]), net.given([0])
    for step in (1, 2, -1, -3):
        net.out("Slice", net.rows, start, end, [0], [step])
    for ends in ((1, -1, 1), (-2, LAST, 1), (0, 3, 1), (9, 12, 1), (-1, FIRST, -1)):
        net.out("Slice", net.rows, *([own] for own in (*ends[:2], 0, ends[2])))
    net.out("Slice", net.x, start, net.n)
    places = [FIRST, *range(-8, 8), LAST - 1]
    with compared(net.model(), net.feeds) as library:
        for n, first, last in itertools.product((0, 1, 4, 6), places, places):
            feeds = {"x1": np.arange(6) >= 6 - n, start: i64([first]), end: i64([last])}
            library.check(net.feeds | feeds)


def test_padding_takes_no_part_in_arithmetic():
    net = Masked()
    rows, both = net.rows, net.both
    for kind in ("Sum", "Max", "Min", "Prod", "L2"):
        net.out(f"Reduce{kind}", both, [0], keepdims=0)
    net.out("CumSum", rows, i64(0), reverse=1)
    net.out("MatMul", net.op("Transpose", rows), both)
    net.out("Gemm", rows, net.others, f32([2]), transB=1)
    net.out("Sub", net.op("Unsqueeze", rows, [1]), net.others)
    net.out("TopK", rows, net.op("Min", net.n, [3]), axis=0, outputs=2)
    net.check()


def test_operators_that_need_an_element_see_only_real_ones():
    net = Masked()
    rows, both = net.rows, net.both
    net.out("ReduceMean", both, keepdims=0)
    net.out("ReduceLogSumExp", rows, [0])
    net.out("Softmax", both, axis=0)
    net.out("ArgMax", rows, axis=0, select_last_index=1)
    net.out("ArgMin", both, axis=1, keepdims=0)
    net.out("Gather", rows, i64(-1))
    net.out("GatherElements", rows, net.op("ArgMax", both, axis=0), axis=0)
    net.out("GatherND", both, [[-1, -1], [0, 0]])
    net.out("LayerNormalization", rows, net.normal(4))
    rest, fewer = net.op("Slice", rows, [1], [LAST]), net.op("Sub", net.n, [1])
    net.out("Reshape", rest, net.list([4], fewer), allowzero=1)
    images = net.op("Reshape", rows, [0, 1, 2, 2])
    net.out("GlobalAveragePool", net.op("Conv", images, net.normal(3, 1, 1, 2)))
    net.check(fewest=1)


def test_padding_is_scattered_nowhere():
    net = Masked()
    net.out("ScatterND", net.normal(6, 4), net.places, net.rows)
    places = net.op("Expand", net.places, net.shape)
    net.out("ScatterElements", net.normal(6, 4), places, net.rows, reduction="add")
    negative = net.op("Transpose", net.op("NonZero", net.op("Less", net.both, f32(0))))
    net.out("ScatterND", net.both, negative, net.op("Neg", net.op("GatherND", net.both, negative)))
    net.check()


def branch(nodes, name):
    return helper.make_graph(nodes, name, [], [onnx.ValueInfoProto(name=name)])


def test_a_branch_on_a_size_may_change_the_size_and_fails_only_if_taken():
    net = Masked()
    two = net.constant([2])
    few = branch([helper.make_node("Identity", [net.constant(net.normal(1, 4))], ["few"])], "few")
    best = branch([helper.make_node("TopK", [net.rows, two], ["best", "at"], axis=0)], "best")
    net.out("If", net.op("Less", net.n, two), then_branch=few, else_branch=best)
    net.check()


def test_two_counts_meet_only_if_they_are_equal_or_one_is_1():
    net = Masked()
    net.out("Add", net.rows, net.others)
    with compared(net.model(), net.feeds) as library:
        for a, b in itertools.product(range(7), repeat=2):
            feeds = net.feeds | {"x1": np.arange(6) < a, "x2": np.arange(6) >= 6 - b}
            if a == b or 1 in (a, b):
                library.check(feeds)
            else:
                assert library.status(feeds) == 2


def test_an_index_is_checked_against_the_count_and_not_in_padding():
    net = Masked()
    place = net.given([0])
    net.out("Gather", net.rows, place)
    net.out("Gather", net.normal(5), net.op("Sub", net.places, [6]))  # In padding, that is -6.
    feeds = net.feeds | {"x1": np.arange(6) >= 3}
    with compared(net.model(), net.feeds) as library:
        library.check(feeds | {place: i64([-3])})
        assert {library.status(feeds | {place: i64([n])}) for n in (3, -4, FIRST, LAST)} == {2}


def test_a_size_without_a_limit_needs_a_bound():
    net = Net()
    net.out("Range", i64(0), net.given(3), i64(1))
    with pytest.raises(UnsupportedError, match=r"Range.*the option `bound`"):
        net.graph()
    with compared(net.model(), net.feeds, bound=5) as library:
        for end in (FIRST, -1, 0, 5):
            assert len(library.run({"x0": i64(end)})["Range_0_0"]) == max(end, 0)
        assert [library.status({"x0": i64(end)}) for end in (6, LAST)] == [7, 7]


def test_a_bound_makes_room_for_pairs_of_what_a_large_mask_selects(tmp_path):
    net = Net()
    places = net.op("NonZero", net.input(30_000))
    net.out("Sub", places, net.op("Transpose", places))
    with pytest.raises(UnsupportedError, match=r"2 GiB.*`bound`"):
        compile_graph(net.graph(), HOST, "net", tmp_path)
    assert bounded_graph(net.model(), net.feeds, bound=100).outputs[0].shape == (100, 100)


def test_old_opsets_have_their_axes_in_attributes():
    net = Masked(opset=11)
    column = net.op("Squeeze", net.op("Slice", net.rows, [1], [2], [1]), axes=[1])
    net.out("ReduceSum", net.op("Unsqueeze", column, axes=[0]), axes=[1])
    net.out("Softmax", net.rows, axis=0)
    net.out("Split", net.rows, split=[3, 1], axis=1, outputs=2)
    net.check(fewest=1)


@pytest.mark.parametrize(
    ("op", "make"),
    [
        ("Conv", lambda net: [net.op("Unsqueeze", net.rows, [0, 1]), net.normal(1, 1, 1, 2)]),
        ("LayerNormalization", lambda net: [net.both, net.normal(4)]),
        ("Squeeze", lambda net: [net.rows]),
        ("Unique", lambda net: [net.rows]),
        ("EyeLike", lambda net: [net.rows]),
        ("Reshape", lambda net: [net.x, net.op("Reshape", net.places, [-1])]),
    ],
)
def test_what_would_take_padding_for_data_is_refused_by_name(op, make):
    net = Masked()
    net.out(op, *make(net))
    with pytest.raises(UnsupportedError, match=f"operator {op}.*depends on the input's values"):
        bounded_graph(net.model(), net.feeds)


def test_what_is_known_of_a_count_is_true():
    meanings = {
        "Min": min,
        "Max": max,
        "Mul": lambda a, b: a * b,
        "Div": lambda a, b: a // b,
        "LessOrEqual": lambda a, b: int(a <= b),
        "Where": lambda truth, yes, no: yes if truth else no,
    }
    steps = [
        (counts.least, min),
        (counts.most, max),
        (counts.equal, lambda a, b: int(a == b)),
        (lambda a, b: a + b,) * 2,
        (lambda a, b: a - b,) * 2,
        (lambda a, b: a * b,) * 2,
        (lambda a, b: counts.most(a, 0) // counts.most(b, 1), lambda a, b: max(a, 0) // max(b, 1)),
        (lambda a, b: counts.either(counts.at_most(a, 2), b, a), lambda a, b: b if a <= 2 else a),
    ]

    def value(count, given):
        def of(atom):
            args = (value(arg, given) for arg in atom.args)
            return meanings[atom.op](*args) if atom.op else given[atom.place]

        return count.constant + sum(of(atom) * times for atom, times in count.terms.items())

    choose, tensor = random.Random(0), Tensor("int64", (2,))
    atoms = [counts.Count.of(counts.Atom(0, 5, tensor=tensor, place=n)) for n in range(2)]
    for _ in range(1000):
        given = [choose.randint(0, 5) for _ in atoms]
        made = [*zip(atoms, given, strict=True), *((counts.Count(n), n) for n in (-1, 2, 4))]
        for _ in range(6):
            (a, x), (b, y), (step, meaning) = *choose.choices(made, k=2), choose.choice(steps)
            made.append((count := step(a, b), want := meaning(x, y)))
            assert count.low <= value(count, given) == want <= count.high
