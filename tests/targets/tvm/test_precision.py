"""fp16 and int8 libraries, from the call to their answers on fresh rows."""

import mlflow
import numpy as np
import pandas as pd
import pytest

import mlflow_export
from mlflow_export.pipeline.request import make_request
from tests.support import graphs
from tests.support.graphs import export_to, read_json, run_onnx, save_graph

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


@pytest.mark.parametrize(
    ("target", "options", "label"),
    [
        ("tvm", {"platform": "host", "precision": "fp32"}, "tvm"),
        ("tvm", {"platform": "linux-x86_64"}, "tvm_linux_x86_64"),
        ("tvm", {"platform": "linux-aarch64", "precision": "int8"}, "tvm_linux_aarch64_int8"),
        ("tvm", {"platform": "linux-aarch64", "variant": "pi"}, "tvm_pi"),
        ("android", {"precision": "fp16"}, "android_fp16"),
    ],
)
def test_platform_and_precision_make_the_label(tmp_path, target, options, label):
    (tmp_path / "rows.csv").write_text("x\n1\n")
    request = make_request(tmp_path, target, tmp_path / "rows.csv", options={target: options})
    assert request.targets[0].label == label


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """A classifier of scikit-learn's digits, trained on random filters, and other rows."""
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression

    rows, classes = load_digits(return_X_y=True)
    rows, rng = (rows / 16).astype(np.float32).reshape(-1, 1, 8, 8), np.random.default_rng(0)
    text = """g (float[N,1,8,8] x) => (float[N,K] logits) {
        a = Conv<pads=[1,1,1,1]>(x, w0)  b = Relu(a)
        c = Conv<pads=[1,1,1,1]>(b, w1)  d = Add(b, c)  e = Relu(d)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(e)  f = Flatten(p)
        %s
    }"""
    weights = {"w0": rng.normal(0, 0.4, (32, 1, 3, 3)), "w1": rng.normal(0, 0.05, (32, 32, 3, 3))}
    path = tmp_path_factory.mktemp("digits") / "digits.onnx"
    features = run_onnx(save_graph(path, text % "logits = Identity(f)", **weights), x=rows[:900])
    head = LogisticRegression(max_iter=200).fit(features["logits"], classes[:900])
    last = "logits = Gemm<transB=1>(f, w2, b2)"
    save_graph(path, text.replace("K", "10") % last, w2=head.coef_, b2=head.intercept_, **weights)
    return path, rows[900:], classes[900:]


@pytest.mark.parametrize(("precision", "most"), [("fp16", 0.65), ("int8", 0.4)])
def test_a_smaller_library_gives_the_same_classes(tmp_path, digits, precision, most):
    source, rows, _ = digits
    options = {"tvm.precision": precision, "tvm.batch": 2, "android.precision": precision}

    out = export_to(tmp_path, source, ["tvm", "android"], samples=rows[:400], options=options)

    got = mlflow.pyfunc.load_model(str(out / f"tvm_{precision}")).predict({"x": rows[400:]})
    want = run_onnx(source, x=rows[400:])
    assert np.mean(got["logits"].argmax(1) == want["logits"].argmax(1)) >= 0.99
    for target, place in (("tvm", "host"), ("android", "qemu")):
        manifest = read_json(out / f"{target}_{precision}/export.json")
        assert manifest["details"]["kept_in_float"] == []
        assert manifest["details"]["weight_bytes"] < most * source.stat().st_size
        assert manifest["check"]["executed_on"] == place
        assert mlflow_export.verify(out / f"{target}_{precision}").ok


def test_a_library_is_judged_by_the_accuracy_that_it_loses(tmp_path, digits):
    source, rows, classes = digits
    options = {"tvm.precision": "int8", "check.truth": "digit", "check.max_drop": 0.02}
    samples = {"x": rows[:400], "digit": classes[:400]}

    folder = export_to(tmp_path, source, "tvm", samples=samples, options=options) / "tvm_int8"

    held_out = np.random.default_rng(8).permutation(400)[200:]
    got = mlflow.pyfunc.load_model(str(folder)).predict({"x": rows[held_out]})["logits"]
    accuracy = read_json(folder / "export.json")["check"]["accuracy"]
    assert accuracy["rows"] == 200
    assert accuracy["export"] == np.mean(got.argmax(1) == classes[held_out]) > 0.9


def test_a_layer_that_int8_would_ruin_stays_in_float(tmp_path):
    rng, gain = np.random.default_rng(0), np.reshape([3000, 1, 1, 1], (4, 1, 1))
    text = """g (float[N,4,4,4] x) => (float[N,8,4,4] y) {
        [first] a = Conv(x, w0)  b = Relu(a)  [second] c = Conv(b, w1)  [third] y = Conv(c, w2)
    }"""
    weights = {name: rng.normal(size=(8, 8, 1, 1)) for name in ("w1", "w2")}
    source = save_graph(
        tmp_path / "m.onnx", text, w0=rng.normal(size=(8, 4, 1, 1)) / gain, **weights
    )
    samples, options = rng.random((60, 4, 4, 4)) * gain, {"tvm.precision": "int8"}

    out = export_to(tmp_path, source, "tvm", samples=samples, options=options)

    manifest = read_json(out / "tvm_int8/export.json")
    assert manifest["details"]["kept_in_float"] == ["first"]
    assert any("far off on rows unlike the samples" in own for own in manifest["warnings"])


def test_int8_goes_with_built_in_normalization(tmp_path):
    source, rows = graphs.detector(tmp_path / "m.onnx"), graphs.images(40)
    options = {"precision": "int8", "embed": "preprocess", "shapes": "image:1x16x16x3"}

    out = export_to(
        tmp_path,
        source,
        "tvm",
        samples=rows,
        normalization={"preprocess": graphs.IMAGENET},
        options={"tvm": options},
    )

    rows = graphs.images(5, seed=2)
    got = mlflow.pyfunc.load_model(str(out / "tvm_int8")).predict(rows)["heat"]
    want = run_onnx(source, image=graphs.standardized(rows))["heat"]
    np.testing.assert_allclose(got, want, atol=0.06)


def logged_table_model(last_step):
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(500, 3)) * [1, 100, 1e4], columns=["a", "b", "c"])
    rows["plan"] = rng.choice(["gold", "free", "basic"], len(rows))
    truth = rows["a"] + rows["b"] / 100 + 2 * (rows["plan"] == "gold")
    columns = make_column_transformer((OneHotEncoder(), ["plan"]), remainder=StandardScaler())
    model = make_pipeline(columns, last_step).fit(rows, truth)
    logged = mlflow.sklearn.log_model(
        model,
        name="table",
        input_example=rows[:2],
        serialization_format="cloudpickle",
        pip_requirements=[],
    )
    mlflow.end_run()
    return logged.model_uri, model, rows


def test_int8_goes_with_strings_guards_and_packed_inputs(tmp_path):
    from sklearn.neural_network import MLPRegressor

    network = MLPRegressor(hidden_layer_sizes=64, random_state=0, learning_rate_init=0.02, tol=0.01)
    uri, model, rows = logged_table_model(network)
    options = {"tvm.precision": "int8", "tvm.inputs": "packed"}

    out = export_to(tmp_path, uri, "tvm", samples=rows[:300], options=options)

    exported = mlflow.pyfunc.load_model(str(out / "tvm_int8"))
    np.testing.assert_allclose(exported.predict(rows[300:]), model.predict(rows[300:]), atol=0.1)
    with pytest.raises(Exception, match="plan"):
        exported.predict(rows[:1].assign(plan="unseen"))


def test_trees_have_no_int8():
    from sklearn.ensemble import RandomForestRegressor

    uri, _, rows = logged_table_model(RandomForestRegressor(3, max_depth=3))

    entry = mlflow_export.export(uri, "tvm", samples=rows, options={"tvm.precision": "int8"})["tvm"]

    assert entry.status == "unsupported"
    assert "Leave `precision` at fp32" in entry.error
