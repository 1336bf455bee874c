import mlflow
import numpy as np
import pytest

from mlflow_export.graphs.onnx import to_tensor_graph
from mlflow_export.runtime.openvino_config import CONFIG
from mlflow_export.runtime.openvino_runner import OpenVinoRunner, import_openvino
from tests.support.graphs import classifier, export_to, read_json, run_onnx, save_graph

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


def repaired(path):
    model = import_openvino().Core().read_model(path)
    from mlflow_export.targets.openvino.repairs import repair

    before = [node.get_name() for node in model.get_ordered_ops()]
    repair(model)
    return model, before != [node.get_name() for node in model.get_ordered_ops()]


def run(model, **inputs):
    return import_openvino().Core().compile_model(model, "CPU", CONFIG)(inputs)[0]


def test_an_ordinary_network_is_left_as_it_is(tmp_path):
    first = "centred = Sub(image, mean)\ny = Div(centred, std)"
    last = "biased = Add(z, bias)\ngate = Sigmoid(biased)\nlogits = Mul(biased, gate)"
    constants = {"mean": [123.0], "std": [58.0], "bias": [0.1, 0.2, 0.3, 0.4]}

    assert not repaired(classifier(tmp_path / "m.onnx", first, last, **constants))[1]


def test_small_integers_and_ids_straight_from_an_input_need_no_repair(tmp_path):
    text = """g (int64[N,5] ids) => (float[N,5,2] y, int64[N,1] length) {
        y = Gather(table, ids)
        used = Greater(ids, zero)
        counted = Cast<to=7>(used)
        length = ReduceSum(counted, axes)
    }"""
    path = save_graph(tmp_path / "m.onnx", text, table=np.ones((9, 2)), zero=0, axes=[1])

    assert not repaired(path)[1]


def test_ids_are_hashed_rightly_for_all_of_int32(tmp_path):
    text = "g (int64[N,1] ids) => (float[N,1,2] y) { row = Mod(ids, n)\ny = Gather(table, row) }"
    table = np.random.default_rng(0).normal(size=(1009, 2)).astype(np.float32)
    out = export_to(
        tmp_path, save_graph(tmp_path / "m.onnx", text, n=1009, table=table), "openvino"
    )

    ids = np.random.default_rng(1).integers(-(2**31), 2**31, (5000, 1))
    got = mlflow.pyfunc.load_model(str(out / "openvino")).predict(ids)["y"]

    assert np.array_equal(got, table[ids % 1009])


@pytest.mark.parametrize("threads", [1, 2])
def test_a_computed_index_past_the_table_raises_each_time(tmp_path, threads):
    text = """g (float[N,1] x) => (float[N,1,2] y) {
        size = Tanh(x)
        scaled = Mul(size, three)
        wide = Mul(x, tiny)
        place = Add(scaled, wide)
        row = Cast<to=7>(place)
        y = Gather(table, row)
    }"""
    table = np.arange(10, dtype=np.float32).reshape(5, 2)
    path = save_graph(tmp_path / "m.onnx", text, three=3.0, tiny=1e-3, table=table)
    folder = export_to(tmp_path, path, "openvino") / "openvino"
    runner = OpenVinoRunner(folder, read_json(folder / "export.json"), threads)

    first = runner.run({"x": np.float32([[0.5]])})["y"]
    for _ in range(2):
        with pytest.raises(RuntimeError, match="an index is out of range"):
            runner.run({"x": np.float32([[1e4]])})
    assert runner.run({"x": np.float32([[0]])})["y"].tolist() == [[[0, 1]]]
    assert first.tolist() == [[[2, 3]]]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_call_that_raised_leaves_no_shape_behind(tmp_path, threads):
    text = """g (int64[N,1] ids) => (float[N,1,2] y) {
        row = Add(ids, one)
        found = Gather(table, row)
        y = Tanh(found)
    }"""
    table = np.arange(10, dtype=np.float32).reshape(5, 2)
    model, _ = repaired(save_graph(tmp_path / "m.onnx", text, one=1, table=table))
    import_openvino().save_model(model, tmp_path / "model.xml", compress_to_fp16=False)
    manifest = {"inputs": [{"name": "ids"}], "outputs": [{"name": "y"}]}
    runner = OpenVinoRunner(tmp_path, manifest, threads)

    for good in range(4):
        got = runner.run({"ids": np.array([[good]])})["y"]
        np.testing.assert_allclose(got, np.tanh(table[None, [good + 1]]), rtol=1e-5, strict=True)
        for bad in ([0, 1, 9], [0, 1, 9], [9], [9, 2])[: good + 1]:
            with pytest.raises(RuntimeError, match="an index is out of range"):
                runner.run({"ids": np.array(bad)[:, None]})


def test_the_branches_of_an_if_are_repaired_too(tmp_path):
    text = """g (int64[N] x, bool which) => (int64[N] y) {
        y = If(which) <
            then_branch = a () => (int64[N] rest) { rest = Mod(x, n) },
            else_branch = b () => (int64[N] whole) { whole = Div(x, n) }
        >
    }"""
    model, _ = repaired(save_graph(tmp_path / "m.onnx", text, n=7))

    x = np.array([1_500_000_007])
    assert run(model, x=x, which=np.array(True)) == x % 7
    assert run(model, x=x, which=np.array(False)) == x // 7


def test_a_box_whose_overlap_equals_the_threshold_is_kept(tmp_path):
    text = """g (float[1,2,4] boxes, float[1,1,2] scores) => (int64[K,3] kept) {
        kept = NonMaxSuppression(boxes, scores, most, overlap)
    }"""
    path = save_graph(tmp_path / "m.onnx", text, most=[5], overlap=[0.5])
    inputs = {
        "boxes": np.float32([[[0, 0, 1, 1], [0, 0, 1, 0.5]]]),
        "scores": np.float32([[[2, 1]]]),
    }

    assert run(repaired(path)[0], **inputs).tolist() == run_onnx(path, **inputs)["kept"].tolist()


def test_attention_with_a_mask_on_both_sides_of_its_last_product_compiles(tmp_path):
    text = """g (float[N,5,4] x, bool[N,5,1] queries, bool[N,1,5] hidden) => (float[N,5,4] y) {
        keys = Transpose<perm=[0,2,1]>(x)
        scores = MatMul(x, keys)
        masked = Where(hidden, low, scores)
        shares = Softmax(masked)
        kept = Where(hidden, zero, shares)
        mixed = MatMul(kept, x)
        y = Where(queries, mixed, zero)
    }"""
    path = save_graph(tmp_path / "m.onnx", text, low=-1e9, zero=0.0)
    x = np.random.default_rng(0).normal(size=(3, 5, 4)).astype(np.float32)
    inputs = {"x": x, "queries": x[:, :, :1] > 0, "hidden": (x[:, None, :, 0] < 0)}

    got = run(repaired(path)[0], **inputs)

    np.testing.assert_allclose(got, run_onnx(path, **inputs)["y"], atol=1e-5)


def test_unique_values_keep_the_order_in_which_they_came(tmp_path):
    text = """g (float[N] x) => (float[K] y, int64[K] counts) {
        y, first, places, counts = Unique<sorted=0>(x)
    }"""
    path = to_tensor_graph(save_graph(tmp_path / "m.onnx", text), tmp_path, float64=False).path

    compiled = import_openvino().Core().compile_model(repaired(path)[0], "CPU", CONFIG)
    got = compiled(np.float32([3, 1, -2, 3, 1, 3]))

    assert (got["y"].tolist(), got["counts"].tolist()) == ([3, 1, -2], [3, 2, 1])


@pytest.mark.parametrize("operator", ["Greater", "GreaterOrEqual"])
def test_nan_is_not_greater_than_anything(tmp_path, operator):
    text = f"g (float[N] x) => (bool[N] y) {{ y = {operator}(x, limit) }}"
    model, _ = repaired(save_graph(tmp_path / "m.onnx", text, limit=[2.0]))

    assert run(model, x=np.array([np.nan, 1, 3], np.float32)).tolist() == [False, False, True]
