"""Edge rows, end to end: a source is a small ONNX model, and its "translation" is another."""

import json

import mlflow
import numpy as np
import onnx_ir as ir
import pytest

import mlflow_export
from mlflow_export.graphs.onnx.versions import use_lowest_ir_version
from mlflow_export.sources.onnx import OnnxAdapter
from tests.support.graphs import save_graph

pytestmark = pytest.mark.usefixtures("store", "inline")

FLOATS = "(float[N,3] x) => (float[N,3] y)"
WHOLES = "(int64[N,2] x) => (int64[N,2] y)"
CONSTANTS = {
    **{"zero": 0.0, "one": 1.0, "eps": 1e-8, "limit": 0.37, "half": 0.5, "top": 250.0},
    "sizes": np.array([650.0, 650.0, 0.1]),
    **{"seven": np.int64(7), "axis": np.array([1]), "table": np.arange(20.0).reshape(10, 2)},
}
POSITIVE = np.random.default_rng(0).uniform(1, 9, (40, 3)).astype(np.float32)
COUNTS = np.random.default_rng(0).integers(1, 9, (40, 2))


def graph(path, interface, body):
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    return save_graph(path, f"g {interface} {{ {body} }}", **used)


@pytest.fixture
def export(tmp_path, monkeypatch):
    def run(interface, source, translated=None, to="onnx", **keywords):
        if translated is not None:
            wrong = graph(tmp_path / "translated.onnx", interface, translated)
            monkeypatch.setattr(OnnxAdapter, "to_onnx", lambda *_: ir.load(wrong))
        keywords.setdefault("samples", COUNTS if interface.startswith("(int") else POSITIVE)
        model = graph(tmp_path / "source.onnx", interface, source)
        return mlflow_export.export(model, to, output_dir=tmp_path / "out", **keywords).exports[0]

    return run


def manifest_of(tmp_path, label="onnx"):
    return json.loads((tmp_path / "out" / label / "export.json").read_text())


SHARES = "s = ReduceSum(x, axis) d = Add(s, eps) y = Div(x, d)"
UNGUARDED = "s = ReduceSum(x, axis) y = Div(x, s)"
FAULTS = {
    "epsilon": (FLOATS, SHARES, UNGUARDED, "zeros", "Div"),
    "select": (
        FLOATS,
        "c = Greater(x, zero) r = Div(one, x) y = Where(c, r, zero)",
        "c = Greater(x, zero) r = Div(one, x) m = Cast<to=1>(c) y = Mul(m, r)",
        "single_zero",
        "Div",
    ),
    "comparison": (
        FLOATS,
        "c = GreaterOrEqual(x, limit) y = Where(c, x, zero)",
        "c = Greater(x, limit) y = Where(c, x, zero)",
        "boundary",
        "Greater",
    ),
    "overflow": (
        FLOATS,
        "y = Softplus(x)",
        "e = Exp(x) p = Add(e, one) y = Log(p)",
        "large",
        "Exp",
    ),
    "clip": (FLOATS, "y = Min(x, top)", "y = Identity(x)", "large", "Identity"),
    "guard": (FLOATS, "m = IsNaN(x) y = Where(m, zero, x)", "y = Identity(x)", "nan", "Identity"),
    "remainder": (WHOLES, "y = Mod(x, seven)", "y = Mod<fmod=1>(x, seven)", "negative", "Mod"),
    "narrowing": (
        WHOLES,
        "y = Mod(x, seven)",
        "f = Cast<to=1>(x) w = Cast<to=7>(f) y = Mod(w, seven)",
        "large_integer",
        "Cast",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_that_ordinary_rows_miss_is_refused_with_its_kind_and_operator(export, fault):
    interface, source, translated, kind, operator = FAULTS[fault]
    assert export(interface, source).ok
    entry = export(interface, source, translated, force=True)
    assert entry.status == "mismatch"
    assert kind in {edge.kind for edge in entry.check.edges if edge.differing}
    assert "edge rows of the kind" in entry.error and f"{operator} (node" in entry.error
    assert "check.atol" not in entry.error


def test_nan_guard_of_an_onnx_source_that_a_target_loses_before_a_relu_is_seen(export, monkeypatch):
    def lose_guard(model):
        use_lowest_ir_version(model)
        (guard,) = (node for node in model.graph if node.op_type == "Where")
        guard.replace_input_with(1, guard.inputs[2])

    monkeypatch.setattr("mlflow_export.targets.onnx.convert.use_lowest_ir_version", lose_guard)
    entry = export(FLOATS, "m = IsNaN(x) g = Where(m, half, x) y = Relu(g)")
    with pytest.raises(ValueError, match="does not compute with NaN"):
        mlflow.pyfunc.load_model(entry.model_uri).predict(np.float32([[1, np.nan, 2]]))


def test_skipped_kinds_are_on_the_record(export, tmp_path):
    interface, source, translated, *_ = FAULTS["guard"]
    entry = export(interface, source, translated, options={"check.skip": "nan,large"})
    assert entry.ok and any("large, nan" in warning for warning in entry.warnings)
    check = manifest_of(tmp_path)["check"]
    assert check["skipped"] == ["large", "nan"]
    assert "zeros" in (tried := {edge["kind"] for edge in check["edges"]}) and "nan" not in tried
    with pytest.raises(mlflow_export.UsageError, match="Did you mean 'zeros'"):
        export(interface, source, options={"check.skip": "zero"})


def test_in_fp16_an_edge_row_that_differs_is_a_warning(export):
    entry = export(FLOATS, SHARES, UNGUARDED, options={"onnx.precision": "fp16"})
    assert entry.ok, entry.error
    assert any("edge rows of these kinds: zeros" in warning for warning in entry.warnings)


def test_order_of_ties_is_left_out_and_counted(export):
    interface = "(float[N,3] x) => (int64[N,1] y)"
    entry = export(interface, "y = ArgMax<axis=1>(x)", "y = ArgMax<axis=1, select_last_index=1>(x)")
    assert entry.ok, entry.error
    assert {edge.kind: edge for edge in entry.check.edges}["zeros"].left_out == 1
    assert any("could be checked: zeros, constant" in warning for warning in entry.warnings)


def test_nan_that_is_cast_to_an_integer_is_left_out(export):
    interface = "(float[N,3] x) => (int32[N,3] y)"
    cleaned = (
        "m = IsNaN(x) c = Where(m, zero, x) u = Cast<to=6>(x) v = Cast<to=6>(c) y = Where(m, v, u)"
    )
    assert export(interface, "y = Cast<to=6>(x)", cleaned).ok


@pytest.mark.parametrize(
    "target", ["onnx", *(pytest.param(own, marks=pytest.mark.slow) for own in ("openvino", "tvm"))]
)
def test_loader_raises_where_the_source_does(export, tmp_path, target):
    entry = export("(int64[N,2] x) => (float[N,2,2] y)", "y = Gather(table, x)", to=target)
    assert entry.ok and not entry.warnings, entry.error
    (rejected,) = manifest_of(tmp_path, target)["rejected"]
    assert (rejected["low"], rejected["high"]) == (-10, 9)
    model = mlflow.pyfunc.load_model(entry.model_uri)
    assert model.predict(np.array([[9, -10]]))["y"].tolist() == [[[18, 19], [0, 1]]]
    for wrong in (10, -11, 2**32 + 1):
        with pytest.raises(ValueError, match=r"in row 1\. The source model raises"):
            model.predict(np.array([[1, 2], [3, wrong]]))


@pytest.mark.slow
def test_what_a_runtime_cannot_compute_is_a_limit(export, tmp_path):
    entry = export(WHOLES, "y = Mod(x, seven)", to="openvino")
    assert entry.ok and any("32 bits" in warning for warning in entry.warnings), entry.error
    (limit,) = manifest_of(tmp_path, "openvino")["limits"]
    assert (limit["low"], limit["high"]) == (-(2**31), 2**31 - 1)
    model, rows = mlflow.pyfunc.load_model(entry.model_uri), np.array([[2**31 - 1, -20_000_001]])
    assert (model.predict(rows)["y"] == rows % 7).all()
    with pytest.raises(ValueError, match="32 bits"):
        model.predict(rows + 1)
    assert mlflow_export.verify(entry.model_uri).ok


@pytest.mark.slow
def test_difference_that_passes_32_bits_is_a_limit(export):
    body = "a, b = Split<axis=1, num_outputs=2>(x) d = Sub(a, b) y = Max(d, seven)"
    times = 1_700_000_000 + 1000 * COUNTS
    entry = export("(int64[N,2] x) => (int64[N,1] y)", body, to="openvino", samples=times)
    assert entry.ok, entry.error
    model = mlflow.pyfunc.load_model(entry.model_uri)
    assert model.predict(np.array([[2_000_000_000, 0]]))["y"].item() == 2_000_000_000
    with pytest.raises(ValueError, match="32 bits"):
        model.predict(np.array([[2_000_000_000, -2_000_000_000]]))


@pytest.mark.slow
def test_sum_that_passes_32_bits_only_in_a_long_row_raises(export):
    interface = "(int64[N,L] x) => (int64[N,1] y)"
    entry = export(interface, "s = Mul(x, x) y = ReduceSum(s, axis)", to="openvino")
    assert entry.ok, entry.error
    model = mlflow.pyfunc.load_model(entry.model_uri)
    assert model.predict(np.full((1, 5000), 100))["y"].item() == 5000 * 100**2
    with pytest.raises(Exception, match="too large for this target"):
        model.predict(np.full((1, 5000), 1000))


@pytest.mark.slow
def test_cast_that_passes_32_bits_is_a_limit(export):
    interface, body = "(float[N,3] x) => (int64[N,3] y)", "w = Cast<to=7>(x) y = Min(w, seven)"
    entry = export(interface, body, to="openvino")
    assert entry.ok, entry.error
    model = mlflow.pyfunc.load_model(entry.model_uri)
    assert model.predict(np.float32([[2.5, 9, 500]]))["y"].tolist() == [[2, 7, 7]]
    with pytest.raises(ValueError, match="32 bits"):
        model.predict(np.float32([[2.5, 9, 3e9]]))


@pytest.mark.slow
def test_wrong_translation_is_no_limit(export):
    interface, source, translated, *_ = FAULTS["narrowing"]
    assert export(interface, source, translated, to="openvino").status == "mismatch"


def test_many_sizes_of_a_dynamic_axis_are_tried(export):
    interface = "(float[N,L] x) => (float[N,1] y)"
    shortened = (
        "s = Constant<value_ints=[0]>() e = Constant<value_ints=[200]>() c = Slice(x, s, e, axis)"
    )
    entry = export(interface, "y = ReduceMean(x, axis)", f"{shortened} y = ReduceMean(c, axis)")
    assert entry.status == "mismatch" and "of the kind 'sizes'" in entry.error
    assert "Slice (node 2)" in entry.error


HISTORY = "(float[N,L] x) => (float[N,1] y)"
NO_STEPS = np.zeros((2, 0), np.float32)


@pytest.mark.parametrize("target", ["onnx", pytest.param("openvino", marks=pytest.mark.slow)])
def test_empty_axis_that_the_source_answers_is_answered(export, target):
    entry = export(HISTORY, "s = ReduceSum(x, axis) y = Add(s, half)", to=target)
    assert entry.ok and not entry.warnings, entry.error
    assert mlflow.pyfunc.load_model(entry.model_uri).predict(NO_STEPS)["y"].tolist() == [[0.5]] * 2


def test_empty_axis_on_which_the_export_differs_is_a_limit(export):
    mean = "s = ReduceSum(x, axis) n = Shape<start=1>(x) c = Cast<to=1>(n)"
    entry = export(HISTORY, f"{mean} d = Max(c, one) y = Div(s, d)", f"{mean} y = Div(s, c)")
    assert entry.ok and any("axis of size 0" in warning for warning in entry.warnings), entry.error
    with pytest.raises(ValueError, match="axis of size 0"):
        mlflow.pyfunc.load_model(entry.model_uri).predict(NO_STEPS)
    assert mlflow_export.verify(entry.model_uri).ok


def test_output_that_was_always_empty_has_an_open_size(export, tmp_path):
    interface = "(float[1,3] x) => (float[K,3] y)"
    body = "m = ReduceMax<keepdims=0>(x, axis) c = Greater(m, top) y = Compress<axis=0>(x, c)"
    assert export(interface, body).ok
    assert manifest_of(tmp_path)["outputs"][0]["shape"] == [-1, 3]


def test_verify_holds_golden_rows_to_each_channels_scale(export, tmp_path):
    assert export(FLOATS, "y = Mul(x, sizes)").ok
    folder = tmp_path / "out" / "onnx"
    stored = dict(np.load(folder / "golden" / "outputs.npz"))
    np.savez(folder / "golden" / "outputs.npz", y=stored["y"] + np.float32([0, 0, 0.06]))
    manifest = manifest_of(tmp_path)
    del manifest["files"]["golden/outputs.npz"]
    (folder / "export.json").write_text(json.dumps(manifest))
    assert "column 2" in mlflow_export.verify(folder).error

    for name in ("scales", "noise"):  # as the first revision stored it
        (folder / "golden" / f"{name}.npz").unlink()
        del manifest["files"][f"golden/{name}.npz"]
    del manifest["check"]["revision"]
    (folder / "export.json").write_text(json.dumps(manifest))
    entry = mlflow_export.verify(folder)
    assert (entry.status, entry.check.revision) == ("verified", 1)


@pytest.mark.slow
@pytest.mark.parametrize("first", ["logarithm", "products"])
def test_forest_raises_for_what_overflows_on_the_way_to_it(first):
    from sklearn import ensemble, pipeline, preprocessing

    step = {
        "logarithm": preprocessing.FunctionTransformer(np.log),
        "products": preprocessing.PolynomialFeatures((3, 3), interaction_only=True),
    }[first]
    rows = 1e4 * POSITIVE.astype(float)
    forest = ensemble.RandomForestRegressor(3, random_state=0)
    source = pipeline.make_pipeline(step, forest).fit(rows, rows[:, 0])
    info = mlflow.sklearn.log_model(
        source,
        name="m",
        input_example=rows[:9],
        pip_requirements=[],
        serialization_format="cloudpickle",
    )
    entry = mlflow_export.export(info.model_uri)["onnx"]
    assert entry.ok, entry.error
    model = mlflow.pyfunc.load_model(entry.model_uri)
    np.testing.assert_allclose(model.predict(2 * rows), source.predict(2 * rows), rtol=1e-5)
    wrong = rows[:1] * ([1, 0, 1] if first == "logarithm" else 1e10)
    for own in (source, model):
        with pytest.raises(ValueError):
            own.predict(wrong)


@pytest.mark.slow
def test_android_library_that_rejects_an_id_itself_needs_no_warning(export):
    entry = export("(int64[N,2] x) => (float[N,2,2] y)", "y = Gather(table, x)", to="android")
    assert entry.ok and not entry.warnings, entry.error


@pytest.mark.slow
@pytest.mark.parametrize("is_enforced", [True, False])
def test_android_export_warns_only_if_its_library_answers_what_the_source_rejects(
    is_enforced, monkeypatch
):
    from sklearn.linear_model import LogisticRegression

    if not is_enforced:
        monkeypatch.setattr("mlflow_export.targets.tvm.front.Front.enforced", lambda _: iter(()))
    source = LogisticRegression().fit(POSITIVE, POSITIVE[:, 0] > 5)
    info = mlflow.sklearn.log_model(source, name="m", input_example=POSITIVE, pip_requirements=[])
    entry = mlflow_export.export(info.model_uri, "android")["android"]
    assert entry.ok, entry.error
    warns = any("for NaN" in text and "app must not pass" in text for text in entry.warnings)
    assert warns != is_enforced


def test_input_that_is_a_size_is_never_made_huge(export, monkeypatch):
    asked, predict = [], OnnxAdapter.predict

    def spy(self, inputs):
        asked.append(np.abs(inputs["x"]).max())
        assert asked[-1] < 1e6
        return predict(self, inputs)

    monkeypatch.setattr(OnnxAdapter, "predict", spy)
    steps = "n = ReduceMax<keepdims=0>(x) r = Range(seven, n, seven) s = ReduceSum(r) y = Add(x, s)"
    entry = export(WHOLES, steps)
    assert entry.ok, entry.error
    assert max(asked) <= 1024
    assert {edge.kind: edge.left_out for edge in entry.check.edges}["large_integer"] > 0


@pytest.mark.slow
def test_timestamps_in_float64_are_a_limit_where_the_runtime_has_float32(export):
    interface = "(double[N,3] x) => (double[N,3] y)"
    entry = export(interface, "y = Sin(x)", to="openvino", samples=POSITIVE.astype(float))
    assert entry.ok and any("float32" in warning for warning in entry.warnings), entry.error
    with pytest.raises(ValueError, match="float32"):
        mlflow.pyfunc.load_model(entry.model_uri).predict(np.full((1, 3), 1_700_006_399.0))


def test_first_of_equal_whole_numbers_is_specified(export):
    interface = "(int64[N,2] x) => (int64[N,1] y)"
    samples = np.column_stack([np.arange(40), np.arange(40)[::-1]])
    source = "y = ArgMax<axis=1>(x)"
    entry = export(interface, source, "y = ArgMax<axis=1, select_last_index=1>(x)", samples=samples)
    assert entry.status == "mismatch"


def test_edge_rows_are_also_run_one_by_one(export):
    """Its guard is lost only where the batch is a single row."""
    lone = "n = Shape<end=1>(x) m = Cast<to=1>(n) k = Sub(m, one) g = Mul(k, eps) e = Min(g, eps)"
    entry = export(
        FLOATS,
        SHARES,
        f"{lone} s = ReduceSum(x, axis) d = Add(s, e) y = Div(x, d)",
        options={"check.skip": "zeros"},
    )
    assert entry.status == "mismatch"
    assert "single_zero" in {edge.kind for edge in entry.check.edges if edge.differing}


@pytest.mark.slow
def test_difference_of_two_timestamps_is_exact_or_a_limit():
    from sklearn.linear_model import LinearRegression

    rng = np.random.default_rng(0)
    rows = rng.uniform(0, 1000, (99, 1)) + rng.uniform(0, 60, (99, 2))
    source = LinearRegression().fit(rows, rows[:, 1] - rows[:, 0])
    info = mlflow.sklearn.log_model(source, name="m", input_example=rows[:5], pip_requirements=[])
    exports = mlflow_export.export(info.model_uri, "onnx,openvino").exports
    exact, narrow = (mlflow.pyfunc.load_model(entry.model_uri) for entry in exports)
    late = np.array([[1_700_000_030.0, 1_700_000_100.0]])
    assert exact.predict(late) == pytest.approx(70, rel=1e-4)
    assert narrow.predict(2 * rows) == pytest.approx(source.predict(2 * rows), abs=1e-2)
    with pytest.raises(ValueError, match="float32"):
        narrow.predict(late)


@pytest.mark.parametrize(
    ("target", "status"),
    [("onnx", "verified"), pytest.param("tvm", "mismatch", marks=pytest.mark.slow)],
)
def test_rows_that_meet_only_when_one_is_large(export, target, status):
    """A library that takes one row at a time cannot give the answers of such a batch."""
    body = "m = ReduceMax<keepdims=0>(x) c = Greater(m, top) h = Mul(x, half) y = Where(c, h, x)"
    entry = export(FLOATS, body, to=target)
    assert entry.status == status, entry.error
