"""The tree kernels, on random ensembles, against a walk in NumPy.

Leaves are whole numbers, so every order of summing gives the same bits.
"""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from mlflow_export.compiler import android_cpu, compile_graph, load_graph
from mlflow_export.compiler.cpu import X86_LEVELS
from mlflow_export.compiler.fusion import fuse
from mlflow_export.compiler.lowering import lower
from mlflow_export.compiler.operations import Forest
from mlflow_export.graphs.onnx import to_tensor_graph
from mlflow_export.graphs.onnx.builder import PRODUCER
from mlflow_export.records.manifest import TensorSpec
from tests.compiler.nets import CPUS, HOST, run

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:overflow")]

MACHINES = {"host": HOST, "arm64-v8a": "arm64-v8a", "armeabi-v7a": "armeabi-v7a"}
if HOST in X86_LEVELS:
    MACHINES |= {"avx2": CPUS.get("avx2", HOST), "baseline": X86_LEVELS[-1]}
ORDERED = {"LEQ": np.less_equal, "LT": np.less, "GTE": np.greater_equal, "GT": np.greater}
TESTS = ORDERED | {"EQ": np.equal, "NEQ": np.not_equal}


@dataclass(frozen=True)
class Kind:
    trees: int
    leaves: int
    """The most; every third tree has fewer."""
    features: int
    rows: int
    kernel: str
    dtype: str = "float32"
    targets: int = 1
    boosted: bool = False
    """Each tree adds to one target."""
    chains: bool = False
    categories: bool = False


KINDS = {
    "small": Kind(41, 16, 5, 128, "scan"),
    "rows past a block": Kind(30, 63, 4, 257, "scan", "float64"),
    "thousands of thresholds": Kind(60, 64, 1, 250, "scan"),
    "256 leaves in a chain": Kind(9, 256, 2, 255, "scan", "float64", chains=True),
    "categories": Kind(40, 12, 3, 127, "scan", categories=True),
    "a tree for each class": Kind(45, 8, 3, 200, "scan", targets=4, boosted=True),
    "all classes in each leaf": Kind(22, 20, 3, 120, "scan", targets=5),
    "257 leaves": Kind(5, 257, 3, 300, "walk"),
    "deep": Kind(7, 900, 40, 261, "walk", "float64", targets=3, categories=True),
    "one row": Kind(37, 30, 6, 1, "walk", targets=3, boosted=True),
    "three rows": Kind(5, 9, 2, 3, "walk", "float64", categories=True),
}


def awkward(dtype):
    limits = np.finfo(dtype)
    return np.array([0.0, -0.0, 1, 2, 3, limits.max, limits.min, np.inf, -np.inf], dtype)


def random_tree(kind, leaves, random):
    """By node: mode, feature, threshold, both children, and where NaN goes."""
    nodes, open_nodes = [None], [0]
    for _ in range(leaves - 1):
        node = open_nodes.pop(-1 if kind.chains else random.integers(len(open_nodes)))
        mode, limit = random.choice(list(ORDERED)), random.standard_normal()
        if kind.categories and random.random() < 0.3:
            mode, limit = random.choice(["EQ", "NEQ"]), random.integers(4)
        elif random.random() < 0.1:
            limit = random.choice(awkward(kind.dtype)[:-2])
        children = random.permutation([len(nodes), len(nodes) + 1])
        is_true = mode == "NEQ" or random.random() < 0.5
        nodes[node] = (mode, random.integers(kind.features), limit, *children, is_true)
        open_nodes += [len(nodes), len(nodes) + 1]
        nodes += [None, None]
    columns = zip(*(node or ("LEAF", 0, 0, 0, 0, False) for node in nodes), strict=True)
    types = (str, int, kind.dtype, int, int, bool)
    return [np.array(column, dtype) for column, dtype in zip(columns, types, strict=True)]


def reached(tree, row):
    modes, features, limits, if_true, if_false, nan_is_true = tree
    node = 0
    while modes[node] != "LEAF":
        value = row[features[node]]
        holds = nan_is_true[node] if np.isnan(value) else TESTS[modes[node]](value, limits[node])
        node = if_true[node] if holds else if_false[node]
    return node


def rows_for(limits, shape, random):
    """Thresholds, their neighbours on both sides, and awkward values."""
    x = random.choice(limits, shape)
    with np.errstate(over="ignore"):
        nudged = np.nextafter(x, random.choice([-np.inf, np.inf], shape).astype(x.dtype))
    x = np.where(random.random(shape) < 0.5, x, nudged)
    if x.dtype == np.float32:  # `thresholds.without_denormals` takes these for zero on purpose
        x = np.where((x < 0) & (x > -np.finfo(x.dtype).tiny), -1e-37, x)
    others = np.append(awkward(x.dtype), np.full(3, np.nan, x.dtype))
    return np.where(random.random(shape) < 0.2, random.choice(others, shape), x)


def ensemble(kind, seed):
    """An ONNX model, its input, and its answer."""
    random = np.random.default_rng(seed)
    sizes = [kind.leaves if n % 3 < 2 else random.integers(1, 4) for n in range(kind.trees)]
    trees = [random_tree(kind, size, random) for size in sizes]
    modes, features, limits, if_true, if_false, nan_is_true = map(
        np.concatenate, zip(*trees, strict=True)
    )
    x = rows_for(limits[modes != "LEAF"], (kind.rows, kind.features), random)
    want, weights = np.zeros((kind.rows, kind.targets), np.float32), []
    for number, tree in enumerate(trees):
        values = (
            random.integers(1, 10_000, (len(tree[0]), kind.targets)) * (tree[0] == "LEAF")[:, None]
        )
        if kind.boosted:
            values *= np.arange(kind.targets) == random.integers(kind.targets)
        want += values[[reached(tree, row) for row in x]]
        weights += [(number, *place, values[tuple(place)]) for place in np.argwhere(values)]
    tree_ids, node_ids, target_ids, amounts = np.array(weights).T
    node = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=kind.targets,
        nodes_treeids=[number for number, tree in enumerate(trees) for _ in tree[0]],
        nodes_nodeids=[node for tree in trees for node in range(len(tree[0]))],
        nodes_modes=[mode if mode == "LEAF" else f"BRANCH_{mode}" for mode in modes],
        nodes_featureids=features,
        nodes_values_as_tensor=numpy_helper.from_array(limits),
        nodes_truenodeids=if_true,
        nodes_falsenodeids=if_false,
        nodes_missing_value_tracks_true=nan_is_true.astype(int),
        target_treeids=tree_ids,
        target_nodeids=node_ids,
        target_ids=target_ids,
        target_weights=amounts.astype(np.float32),
    )
    return model_of([node], [], x, want), x, want


def model_of(nodes, weights, x, y):
    taken, given = (
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(a.dtype), [None, a.shape[1]]
        )
        for name, a in (("x", x), ("y", y))
    )
    return helper.make_model(
        helper.make_graph(nodes, "trees", [taken], [given], weights),
        opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)],
        ir_version=10,
        producer_name=PRODUCER,
    )


def read(model, x):
    with tempfile.TemporaryDirectory() as name:
        onnx.save(model, path := Path(name, "model.onnx"))
        lowered = to_tensor_graph(path, Path(name), whole_trees=True)
        return load_graph(lowered.path, [TensorSpec(name="x", dtype=x.dtype.name, shape=x.shape)])


def assert_exact(model, x, want, machine, kernel):
    graph = read(model, x)
    cpu = android_cpu(machine) if isinstance(machine, str) else machine
    (forest,) = (o for o in fuse(lower(graph, cpu, winograd=False)) if isinstance(o, Forest))
    assert forest.kernel == f"mlx_{kernel}_{x.dtype}"
    (got,) = run(graph, {"x": x}, machine)
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", KINDS)
def test_every_row_reaches_the_leaves_that_a_plain_walk_does(name, machine):
    seed = [list(KINDS).index(name), list(MACHINES).index(machine)]
    assert_exact(*ensemble(KINDS[name], seed), MACHINES[machine], KINDS[name].kernel)


@pytest.mark.parametrize("name", ["thousands of thresholds", "257 leaves"])
def test_the_kernels_are_clean_under_the_sanitizers(name, tmp_path):
    model, x, want = ensemble(KINDS[name], seed=0)
    program = compile_graph(read(model, x), HOST, "net", tmp_path)
    command = ["gcc", "-O1", "-pthread", "-Wall", "-Wextra", "-Werror"]
    command += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    command += [f"-DINPUT_COUNT={x.size}", f"-DOUTPUT_COUNT={want.size}"]
    command += [f"-I{folder}" for folder in program.include_dirs]
    command += [Path(__file__).parent / "native" / "handles.c", *program.sources, *program.objects]
    command += ["-Wl,--wrap=posix_memalign,--wrap=pthread_create", "-lm", "-o", tmp_path / "app"]
    subprocess.run(command, check=True, timeout=300)
    assert subprocess.check_output([tmp_path / "app"], text=True, timeout=600) == "done\n"


def symmetric(trees, depth, rows, targets, random):
    """As CatBoost's rule writes them."""
    columns, limits = random.integers(0, 3, 900), random.standard_normal(900).astype(np.float32)
    depths = np.append([depth, 0], random.integers(depth // 2, depth + 1, trees - 2))
    asked, levels = random.integers(0, 900, (depth, trees)), np.arange(depth)[:, None]
    bits, starts = (levels < depths) << levels, np.cumsum(1 << depths) - (1 << depths)
    values = random.integers(0, 10**12, ((1 << depths).sum(), targets)).astype(np.float64)
    x = rows_for(limits, (rows, 3), random)
    want = values[((x[:, columns] > limits)[:, asked] * bits).sum(axis=1) + starts].sum(axis=1)
    nodes = onnx.parser.parse_graph(
        """g (x) => (y) {
            taken = Gather<axis = 1>(x, columns)
            above = Greater(taken, limits)
            passed = Cast<to = 1>(above)
            answers = Gather<axis = 1>(passed, asked)
            parts = Mul(answers, bits)
            numbers = ReduceSum<keepdims = 0>(parts, one)
            whole = Cast<to = 6>(numbers)
            leaves = Add(whole, starts)
            found = Gather<axis = 0>(values, leaves)
            y = ReduceSum<keepdims = 0>(found, one)
        }"""
    ).node
    arrays = {"columns": columns, "limits": limits, "asked": asked, "values": values}
    arrays |= {"bits": np.float32(bits), "starts": np.int32(starts), "one": np.array([1])}
    weights = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    return model_of(nodes, weights, x, want), x, want


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    ("depth", "rows", "targets", "kernel"), [(8, 150, 1, "scan"), (9, 130, 3, "walk")]
)
def test_symmetric_trees_give_what_their_gathers_do(depth, rows, targets, kernel, machine):
    random = np.random.default_rng([depth, list(MACHINES).index(machine)])
    assert_exact(*symmetric(70, depth, rows, targets, random), MACHINES[machine], kernel)
