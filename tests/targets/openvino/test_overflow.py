"""int64 arithmetic, which OpenVINO does in int32, is exact or raises."""

import mlflow
import numpy as np
import pytest

from mlflow_export.errors import UnsupportedError
from mlflow_export.runtime.openvino_config import CONFIG
from mlflow_export.runtime.openvino_runner import import_openvino
from tests.support.graphs import export_to, save_graph

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

WEIGHTS = np.array([[70_001, -3], [-70_000, 5]])
CONSTANTS = {
    "weights": WEIGHTS,
    "five": 5,
    "one": 1,
    "mask": 0xFFFF,
    "factor": 1_000_003,
    "prime": 2**31 - 1,
}
# The operators, NumPy's answer, a row that fits int32 all the way, and one that does not.
SUMS = {
    "product": ("y = Mul(x, x)", lambda x: x * x, [46_340, -7], [46_341, 1]),
    "sum": ("y = Add(x, x)", lambda x: x + x, [2**30 - 1, -(2**30)], [2**30, 0]),
    "power": ("y = Pow(x, five)", lambda x: x**5, [73, -73], [2, -74]),
    "scan": ("y = CumSum(x, one)", lambda x: x.cumsum(1), [2**30 + 1, 2**29], [2**30] * 2),
    "matrix": ("y = MatMul(x, weights)", lambda x: x @ WEIGHTS, [2**24 + 1] * 2, [2**15, 0]),
}


def runner(tmp_path, nodes, interface="(int64[N,2] x) => (int64[N,2] y)"):
    from mlflow_export.targets.openvino.repairs import repair

    core = import_openvino().Core()
    path = save_graph(tmp_path / "m.onnx", f"g {interface} {{ {nodes} }}", **CONSTANTS)
    repair(model := core.read_model(path))
    request = core.compile_model(model, "CPU", CONFIG).create_infer_request()

    def run(x):
        request.start_async([np.array(x)])
        request.wait()
        return request.results[0]

    return run


@pytest.mark.parametrize("name", SUMS)
def test_a_result_is_exact_within_int32_and_raises_past_it(tmp_path, name):
    nodes, formula, fits, overflows = SUMS[name]
    run = runner(tmp_path, nodes)

    assert run([fits]).tolist() == formula(np.array([fits])).tolist()
    with pytest.raises(RuntimeError, match="a whole number is too large"):
        run([fits, overflows])


@pytest.mark.parametrize(
    ("last", "formula"), [("BitwiseAnd", np.bitwise_and), ("Mod", np.remainder)]
)
def test_a_hash_may_wrap_around(tmp_path, last, formula):
    run = runner(tmp_path, f"wide = Mul(x, factor)\ny = {last}(wide, mask)")
    x = np.array([[2**31 - 1, -123_456_789]])

    assert run(x).tolist() == formula(x * 1_000_003, 0xFFFF).tolist()


def test_so_may_a_product_that_the_source_casts_to_int32(tmp_path):
    run = runner(tmp_path, "wide = Mul(x, factor)\nlow = Cast<to=6>(wide)\ny = Cast<to=7>(low)")
    x = np.array([[2**31 - 1, -123_456_789]])

    assert run(x).tolist() == (x * 1_000_003).astype(np.int32).tolist()


@pytest.mark.parametrize(
    "last",
    ["mixed = BitwiseXor(wide, x)\ny = Mod(mixed, factor)", "y = Mod(wide, prime)"],
)
def test_a_hash_that_needs_the_lost_bits_raises(tmp_path, last):
    run = runner(tmp_path, f"wide = Mul(x, factor)\n{last}")

    assert run([[0, 0]]).tolist() == [[0, 0]]
    with pytest.raises(RuntimeError, match="a whole number is too large"):
        run([[5000, 1]])


def test_the_loader_raises_for_an_overflow_between_the_rows_that_were_tried(tmp_path):
    text = "g (int64[N,1] x) => (int64[N,1] y) { y = Pow(x, five) }"
    path = save_graph(tmp_path / "m.onnx", text, five=5)
    x = np.arange(71)[:, None]
    loaded = mlflow.pyfunc.load_model(
        str(export_to(tmp_path, path, "openvino", samples=x) / "openvino")
    )

    assert np.array_equal(loaded.predict(x)["y"], x**5)
    with pytest.raises(ValueError, match="a whole number is too large"):
        loaded.predict(np.array([[100]]))


def test_pooling_of_whole_numbers_is_exact_or_says_why_not(tmp_path):
    interface = "(int64[N,1,2] x) => (int64[N,1,1] y)"
    run = runner(tmp_path, "y = MaxPool<kernel_shape=[2]>(x)", interface)

    assert run([[[2**24 - 1, 3]]]).item() == 2**24 - 1
    with pytest.raises(RuntimeError, match="a whole number is too large"):
        run([[[2**24 + 1, 3]]])
    with pytest.raises(UnsupportedError, match="AveragePool on whole numbers"):
        runner(tmp_path, "y = AveragePool<kernel_shape=[2]>(x)", interface)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_crossed_ids_are_looked_up_at_any_precision(tmp_path, precision):
    text = """g (int64[N,1] ids) => (float[N,1,3] y) {
        crossed = Mul(ids, ids)
        found = Gather(table, crossed)
        y = MatMul(found, dense)
    }"""
    rng = np.random.default_rng(0)
    table, dense = rng.normal(size=(400, 64)), rng.normal(size=(64, 3))
    path = save_graph(tmp_path / "m.onnx", text, table=table, dense=dense)
    ids = rng.integers(0, 20, (400, 1))
    out = export_to(
        tmp_path, path, "openvino", samples=ids, options={"openvino.precision": precision}
    )

    got = mlflow.pyfunc.load_model(str(out / f"openvino_{precision}")).predict(ids)["y"]

    assert np.corrcoef(got.ravel(), (table[ids * ids] @ dense).ravel())[0, 1] > 0.999
